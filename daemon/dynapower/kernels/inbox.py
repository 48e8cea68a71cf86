"""Joins the batches that one GPU's processes send into one series of mixes."""

import math
import threading

from dynapower.kernels.mix import Mix, total_usage

# A process that has sent nothing for this long is not waited for.
QUIET_S = 1.5
MOST_WAITING = 256


class Inbox:
    """Thread-safe. A mix is released once every active process has reported."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heard_s: dict[int, float] = {}
        self._pending: list[Mix] = []
        self._ends_s: dict[int, float] = {}
        self._has_holes = False
        self._ready: list[Mix] = []
        self._released_s = -math.inf

    def add(self, sender: int, mix: Mix, is_complete: bool, now_s: float) -> None:
        with self._lock:
            self._heard_s[sender] = now_s
            self._pending.append(mix)
            self._ends_s[sender] = mix.end_s
            self._has_holes |= not is_complete
            self._release(now_s)

    def take(self, now_s: float) -> list[Mix]:
        with self._lock:
            self._release(now_s)
            ready, self._ready = self._ready, []
            return ready

    def _release(self, now_s: float) -> None:
        self._heard_s = {who: at for who, at in self._heard_s.items() if now_s - at < QUIET_S}
        if not self._pending:
            return
        is_full = len(self._pending) >= MOST_WAITING
        end_s = sum(self._ends_s.values()) / len(self._ends_s)
        # Records come unordered: late ones wait for a batch that moves time on.
        if not is_full and (
            self._heard_s.keys() - self._ends_s.keys() or end_s <= self._released_s
        ):
            return
        start_s = self._released_s
        if start_s == -math.inf:
            start_s = min(mix.start_s for mix in self._pending)
        # With records missing the job would look slower than it is. That time is unknown.
        if not self._has_holes and end_s > start_s and len(self._ready) < MOST_WAITING:
            self._ready.append(Mix(start_s, end_s, total_usage(self._pending)))
        self._released_s = max(self._released_s, end_s)
        self._pending, self._ends_s, self._has_holes = [], {}, False
