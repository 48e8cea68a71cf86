"""One job's stay on one GPU."""

import heapq
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from dynapower.control.decision import Cause, Controller, Decision, Estimate, Observation
from dynapower.gpu.interface import Reading
from dynapower.kernels.inbox import Inbox
from dynapower.kernels.mix import Kernel, Mix, time_shares, total_usage
from dynapower.node.meter import Meter
from dynapower.node.steering import Bounds, Terms

# The kernels on show are the heaviest this many of the last this many seconds.
SHOWN_KERNELS, SHOWN_S = 10, 2.0
REVIEW_EVERY_S = 1.0


class KernelShare(NamedTuple):
    kernel: Kernel
    share: float
    mean_s: float


@dataclass(frozen=True)
class Stay:
    """A tenancy as of its last tick, for other threads to read."""

    seconds: float = 0.0
    energy_j: float | None = None
    peak_temperature_c: float | None = None
    launches: int = 0
    kernel_count: int = 0
    kernels: tuple[KernelShare, ...] = ()
    estimate: Estimate | None = None
    # The lowest limit that was in force, if it was below the one found.
    lowest_limit_w: float | None = None
    # Why the GPU is no longer steered.
    stand_down: str | None = None


class Tenancy:
    """Only `inbox` and `stay` are for other threads than the GPU's own."""

    def __init__(self, terms: Terms, now_s: float) -> None:
        self.terms, self.inbox, self.stay = terms, Inbox(), Stay()
        self.controller: Controller | None = None
        self.bounds: Bounds | None = None
        self.stood_down: Decision | None = None
        self._started_s = self._review_at_s = now_s
        self._meter = Meter()
        self._recent: deque[Mix] = deque(maxlen=64)
        self._launches = 0.0
        self._peak_c: float | None = None
        self._lowest_w: float | None = None

    def stand_down(self, cause: Cause, why: str) -> None:
        """Stops steering for the rest of the job."""
        self.stood_down = self.stood_down or Decision(None, cause, why)
        self._review_at_s = 0.0

    def observe(self, now_s: float, reading: Reading) -> Observation:
        self._meter.add(now_s, reading)
        if reading.temperature_c is not None:
            self._peak_c = max(self._peak_c or reading.temperature_c, reading.temperature_c)
        limit_w = reading.limit_w
        if self.bounds and limit_w and not self.stood_down and limit_w < self.bounds.found_w:
            self._lowest_w = min(self._lowest_w or limit_w, limit_w)
        mixes = self.inbox.take(now_s)
        self._recent.extend(mixes)
        self._launches += sum(used[0] for mix in mixes for used in mix.usage.values())
        # An idle GPU's clock and power say nothing of what a limit does to the job.
        if "idle" in (reading.throttle_reasons or ()):
            return Observation(now_s, reading.power_w if mixes else None, None, mixes)
        return Observation(now_s, reading.power_w, reading.sm_clock_mhz, mixes)

    def publish(self, now_s: float, is_final: bool = False) -> None:
        stay = self.stay
        count, kernels, estimate = stay.kernel_count, stay.kernels, stay.estimate
        if is_final or now_s >= self._review_at_s:
            self._review_at_s = now_s + REVIEW_EVERY_S
            count, kernels = self._heaviest(now_s)
            if self.controller and not self.stood_down:
                estimate = self.controller.estimate()
        self.stay = Stay(
            now_s - self._started_s,
            self._meter.energy_j,
            self._peak_c,
            round(self._launches),
            count,
            kernels,
            estimate,
            self._lowest_w,
            self.stood_down.reason if self.stood_down else None,
        )

    def _heaviest(self, now_s: float) -> tuple[int, tuple[KernelShare, ...]]:
        usage = total_usage(mix for mix in self._recent if mix.end_s > now_s - SHOWN_S)
        heaviest = heapq.nlargest(SHOWN_KERNELS, time_shares(usage).items(), lambda item: item[1])
        shown = (KernelShare(k, share, usage[k][1] / usage[k][0]) for k, share in heaviest)
        return len(usage), tuple(shown)
