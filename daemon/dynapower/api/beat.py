"""Reads the probes' batches and ticks the GPUs, all in one burst five times a second.

Each wake-up costs CPU of its own, so batches wait for the beat unless one may confirm a phase.
"""

import time

from dynapower.kernels.listener import Listener
from dynapower.node.node import Node
from dynapower.node.station import BUSY_TICK_S

# The ticks wait this long at most for the last batches to be read.
READ_WITHIN_S = 0.02


class Beat:
    def __init__(self, node: Node, listener: Listener) -> None:
        self._node, self._listener = node, listener
        self._due_s, self._may_have_more = 0.0, False

    def poll(self, timeout_s: float) -> None:
        fleet = self._node.fleet
        hands = fleet.busy() if fleet else []
        if hands:
            timeout_s = max(0.0, min(timeout_s, self._due_s - time.monotonic()))
        # The others tick when their batches come.
        calm = [hand for hand in hands if not any(t.is_expectant for t in hand.station.tenancies)]
        if self._may_have_more:
            timeout_s = 0.0
        elif hands and len(calm) == len(hands):
            time.sleep(timeout_s)
            timeout_s = 0.0
        self._may_have_more = self._listener.poll(timeout_s)
        late_s = time.monotonic() - self._due_s
        if late_s >= (READ_WITHIN_S if self._may_have_more else 0.0):
            every_s = BUSY_TICK_S / self._node.clock.speed
            self._due_s += every_s * (1 + late_s // every_s)
            if calm:  # in turn, or their threads would fight over the interpreter
                calm[0].nudge(calm[1:])
