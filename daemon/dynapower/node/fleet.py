"""The node's GPUs, from when the driver is opened until it is let go of."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import partial

from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import Driver
from dynapower.node.clock import Clock
from dynapower.node.orders import Orders
from dynapower.node.station import GpuStatus, Station
from dynapower.node.worker import Crew, GpuHand
from dynapower.records.folder import Records

log = logging.getLogger(__name__)

# How long a caller waits for GPUs to be put back. At a job's end, the work goes on regardless.
RESTORE_WAIT_S, CLOSE_WAIT_S = 2.0, 10.0
STRANDED = "it was left changed, and the driver does not list it. It is put back once it does"


class Fleet:
    """Opening it puts back whatever the journal lists, and so does closing it."""

    def __init__(
        self,
        open_driver: Callable[[], Driver],
        records: Records,
        clock: Clock,
        crew: Crew,
        orders: Orders,
    ) -> None:
        self._records, self._clock, self._crew, self._orders = records, clock, crew, orders
        self._lock, self._is_closed = threading.Lock(), False
        # Replaced whole, so that any thread may read them.
        self.hands: dict[str, GpuHand] = {}
        self.stranded: list[str] = []
        with ExitStack() as stack:
            stack.enter_context(records.right_to_change())
            self._driver = open_driver()
            stack.callback(self._driver.close)
            if not self._driver.gpus:
                raise DynaPowerError("the NVIDIA driver lists no usable GPU. Check `nvidia-smi`")
            wait(self._staff(), RESTORE_WAIT_S)
            self._held = stack.pop_all()
        for uuid in self.stranded:
            log.error("%s: %s", uuid, STRANDED)

    def statuses(self) -> list[GpuStatus]:
        return sorted((h.station.status for h in self.hands.values()), key=lambda s: s.info.index)

    def refreshed(self, uuid: str) -> GpuStatus:
        """After a tick that began later than this call."""
        hand = self.hands[uuid]
        ticked = hand.submit(hand.station.tick)
        wait([ticked], RESTORE_WAIT_S)
        status = hand.station.status
        return status if ticked.done() else status._replace(problem="no answer")

    def busy(self) -> list[GpuHand]:
        return [hand for hand in self.hands.values() if hand.station.tenancies]

    @property
    def missing(self) -> int:
        """The GPUs that the driver counts, and that have not answered."""
        counts = (hand.station.info.driver_count or 0 for hand in self.hands.values())
        return max(0, max(counts, default=0) - len(self.hands))

    @property
    def needs_mending(self) -> bool:
        is_failing = any(hand.station.status.problem for hand in self.hands.values())
        return bool(is_failing or self.stranded or self.missing)

    def mend(self) -> bool:
        """Whether a GPU has been added."""
        self._driver.mend(is_one_missed=bool(self.stranded or self.missing))
        return bool(self._staff())

    def stand_down(self, why: str) -> list[GpuStatus]:
        return self._everywhere(lambda station: station.stand_down("yielded", why), RESTORE_WAIT_S)

    def close(self) -> dict[str, str]:
        """Gives the GPUs that could not be put back, each with the reason."""
        with self._lock:
            self._is_closed = True
        statuses = self._everywhere(Station.close, CLOSE_WAIT_S)
        with self._held:
            self._driver.close()  # which ends any call that is still waiting
            deadline_s = time.monotonic() + RESTORE_WAIT_S
            for hand in self.hands.values():
                hand.stop(max(0.0, deadline_s - time.monotonic()))
        left = {s.info.uuid: s.problem or "no answer" for s in statuses if s.is_changed}
        return left | dict.fromkeys(self.stranded, STRANDED)

    def _everywhere(self, act: Callable[[Station], None], within_s: float) -> list[GpuStatus]:
        orders = {h.station: h.submit(partial(act, h.station)) for h in self.hands.values()}
        wait(orders.values(), within_s)
        return [
            station.status
            if done.done()
            else station.status._replace(problem="no answer", is_changed=True)
            for station, done in orders.items()
        ]

    def _staff(self) -> list[Future[None]]:
        with self._lock:
            new = [g for g in self._driver.gpus if g.info.uuid not in self.hands]
            if self._is_closed or not new:
                return []
            stations = [Station(gpu, self._records, self._clock, self._orders) for gpu in new]
            hands = {s.info.uuid: self._crew.gpu_hand(s, self._clock) for s in stations}
            self.hands = self.hands | hands
            self.stranded = sorted(self._records.journal.entries().keys() - self.hands.keys())
            return [hand.submit(hand.station.tick) for hand in hands.values()]
