"""Joins the batches that one GPU's processes send into one series of mixes."""

import math
import threading

from dynapower.kernels.mix import Mix, Usage, add_usage

# A process that has sent nothing for this long is not waited for.
QUIET_S = 1.5
# These bound the memory that a job can make its governor use.
SHORTEST_MIX_S, MOST_KERNELS, MOST_WAITING = 0.05, 4096, 64


class Inbox:
    """Thread-safe. A mix is released once every active process has reported."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heard_s: dict[int, float] = {}
        self._usage: Usage = {}
        self._ends_s: dict[int, float] = {}
        self._has_holes = False
        self._ready: list[Mix] = []
        self._start_s = math.inf
        self._has_released = False

    def add(self, sender: int, mix: Mix, is_complete: bool, now_s: float) -> None:
        with self._lock:
            self._heard_s[sender] = now_s
            self._ends_s[sender] = mix.end_s
            if not self._has_released:
                self._start_s = min(self._start_s, mix.start_s)
            add_usage(self._usage, mix.usage)
            if not is_complete or len(self._usage) > MOST_KERNELS:
                self._usage, self._has_holes = {}, True
            self._release(now_s)

    def take(self, now_s: float) -> list[Mix]:
        with self._lock:
            self._release(now_s)
            ready, self._ready = self._ready, []
            return ready

    def _release(self, now_s: float) -> None:
        self._heard_s = {who: at for who, at in self._heard_s.items() if now_s - at < QUIET_S}
        if not self._ends_s or self._heard_s.keys() - self._ends_s.keys():
            return
        end_s = sum(self._ends_s.values()) / len(self._ends_s)
        if end_s < self._start_s + SHORTEST_MIX_S:
            # Records come unordered: late ones wait for a batch that moves time on.
            self._ends_s = {who: at for who, at in self._ends_s.items() if who in self._heard_s}
            return
        # With records missing the job would look slower than it is. That time is unknown.
        if not self._has_holes and len(self._ready) < MOST_WAITING:
            self._ready.append(Mix(self._start_s, end_s, self._usage))
        self._start_s, self._has_released = end_s, True
        self._usage, self._ends_s, self._has_holes = {}, {}, False
