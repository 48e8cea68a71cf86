"""Joins the batches that one GPU's processes send into one series of mixes."""

import math
import threading

from dynapower.kernels.catalog import Catalog
from dynapower.kernels.mix import Mix
from dynapower.kernels.packed import PackedUsage
from dynapower.kernels.rows import Rows

# A process that has sent nothing for this long is not waited for.
QUIET_S = 1.5
# These bound the time and the memory that a job can make its governor use.
SHORTEST_MIX_S, MOST_WAITING = 0.1, 32
# No GPU launches this many kernels a second, or runs this many at once.
MOST_LAUNCHES_PER_S, MOST_AT_ONCE = 1e8, 1024


class Inbox:
    """Thread-safe. A mix is released once every active process has reported."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._catalog = Catalog()
        # When each process was last heard: those that have reported for this mix, and the rest.
        self._heard_s: dict[int, float] = {}
        self._awaited_s: dict[int, float] = {}
        self._usage: PackedUsage | None = None
        self._ends_s: dict[int, float] = {}
        self._has_holes = False
        self._ready: list[Mix] = []
        self._start_s = math.inf
        self._has_released = False
        # In all the batches that were believed, whether or not their time was known.
        self.launches = 0.0

    def add(self, sender: int, mix: Mix, is_complete: bool, now_s: float) -> bool:
        """True if this has made a mix ready."""
        with self._lock:
            self._awaited_s.pop(sender, None)
            self._heard_s[sender], self._ends_s[sender] = now_s, mix.end_s
            if not self._has_released:
                self._start_s = min(self._start_s, mix.start_s)
            usage = self._catalog.pack(Rows.of(mix.usage))
            if _is_possible(usage, mix.end_s - mix.start_s):
                self.launches += usage.launch_count
                self._usage = usage if self._usage is None else self._usage.plus([usage])
                self._has_holes |= not is_complete
            else:
                self._has_holes = True
            return self._release(now_s)

    def take(self, now_s: float) -> list[Mix]:
        with self._lock:
            self._release(now_s)
            ready, self._ready = self._ready, []
            return ready

    def _release(self, now_s: float) -> bool:
        if not self._ends_s or any(now_s - at_s < QUIET_S for at_s in self._awaited_s.values()):
            return False
        end_s = sum(self._ends_s.values()) / len(self._ends_s)
        if end_s < self._start_s + SHORTEST_MIX_S:
            # Records come unordered: late ones wait for a batch that moves time on.
            self._heard_s = {who: at for who, at in self._heard_s.items() if now_s - at < QUIET_S}
            self._ends_s = {who: self._ends_s[who] for who in self._heard_s}
            return False
        start_s, usage, self._start_s = self._start_s, self._usage, end_s
        # With records missing the job would look slower than it is. That time is unknown.
        is_ready = not self._has_holes and len(self._ready) < MOST_WAITING
        if is_ready and usage is not None:
            self._ready.append(Mix(start_s, end_s, usage))
        self._awaited_s, self._heard_s, self._ends_s = self._heard_s, {}, {}
        self._usage, self._has_holes, self._has_released = None, False, True
        return is_ready


def _is_possible(usage: PackedUsage, span_s: float) -> bool:
    span_s = max(span_s, 1.0)
    is_countable = usage.launch_count <= MOST_LAUNCHES_PER_S * span_s
    return is_countable and usage.busy_s <= MOST_AT_ONCE * span_s
