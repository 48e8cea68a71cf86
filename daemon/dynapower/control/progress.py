"""Measures how fast a phase advances, from the kernels that it completes."""

import math
from typing import Literal

import numpy as np

from dynapower.control.sampler import Sample
from dynapower.kernels.mix import AnyUsage, Kernel, is_packed
from dynapower.kernels.packed import Layout, PackedUsage, Vector, aligned
from dynapower.models.evidence import Evidence

Judge = Literal["auto", "throughput", "latency"]

# A GPU that is busy for less than this share of the time may be waiting for requests.
ROOMY = 0.8
# Above this share, requests queue, and any slowdown is magnified.
SATURATED = 0.85
# A rush is over once it has not been seen for this long.
RUSH_LASTS_S = 20.0
# After this many slow samples in a row, it is no pause: the job has changed pace.
LONGEST_PAUSE = 3
# A job's pace wanders by itself, so only samples within about ten seconds are compared.
PACE_DRIFT = 0.01


class Work:
    """Work is launches, each weighted by the duration that its kernel had when first seen."""

    def __init__(self) -> None:
        self._weights: dict[Kernel, float] = {}
        self._layout: Layout | None = None
        self._slot_weights: Vector = np.zeros(0)

    def measure(self, usage: AnyUsage) -> tuple[float, float]:
        """The work, and the seconds of kernel time that it took."""
        if is_packed(usage):
            return self._of_slots(usage), usage.busy_s
        weights = self._weights
        work = busy_s = 0.0
        for kernel, (launches, seconds) in usage.items():
            weight = weights.get(kernel)
            if weight is None:
                weight = weights[kernel] = seconds / launches
            work += launches * weight
            busy_s += seconds
        return work, busy_s

    def _of_slots(self, usage: PackedUsage) -> float:
        if usage.layout is not self._layout:
            self._layout, self._slot_weights = usage.layout, np.zeros(0)
        weights, launches = aligned(self._slot_weights, usage.launches)
        new = np.logical_and(launches, weights == 0).nonzero()[0]
        if len(new):
            weights[new] = usage.seconds[new] / launches[new]
        self._slot_weights = weights
        return float(weights.dot(launches))


class Progress:
    """How long a phase's work takes on each rung.

    Two things are tracked: wall time per work, which is what a batch job's owner waits for, and
    kernel time per work, which is what a server's clients wait for.
    """

    def __init__(self, rungs: int, judge: Judge) -> None:
        self._judge, self._work = judge, Work()
        self._throughput = Evidence(rungs, first_noise=0.03, least_noise=0.004, drift=PACE_DRIFT)
        self.durations = Evidence(rungs, first_noise=0.03, least_noise=0.004, drift=PACE_DRIFT)
        self._usual: tuple[float, float] | None = None
        self._paused = 0
        self._busy = self._usual_busy = 0.0
        self._samples = 0
        self._calm_s = math.inf
        self.follows_demand = judge == "latency"

    @property
    def evidence(self) -> Evidence:
        is_erratic = self._judge == "auto" and self._is_noisier_by(3)
        return self.durations if self.follows_demand or is_erratic else self._throughput

    @property
    def is_saturated(self) -> bool:
        return self.follows_demand and self._calm_s < RUSH_LASTS_S

    def add(self, sample: Sample) -> None:
        work, busy_s = self._work.measure(sample.usage)
        if work <= 0 or busy_s <= 0:
            return
        pace, stretch = math.log(sample.seconds / work), math.log(busy_s / work)
        self.durations.add(sample.rung, stretch, sample.seconds, sample.end_s)
        if not self._is_pause(pace, pace - stretch, sample.seconds):
            self._throughput.add(sample.rung, pace, sample.seconds, sample.end_s)
        busy = min(1.0, busy_s / sample.seconds)
        self._samples += 1
        self._busy += (busy - self._busy) / min(self._samples, 3)
        self._calm_s = 0.0 if self._busy > SATURATED else self._calm_s + sample.seconds
        self._usual_busy += (busy - self._usual_busy) / min(self._samples, 30)
        if self._judge == "auto" and self._usual_busy < ROOMY and not sample.phase.rhythm:
            # Short iterations cut in half look like demand at first, and even out later.
            is_disproved = self._samples > 30 and not self._is_noisier_by(1.45)
            self.follows_demand = self._is_noisier_by(1.7) or (
                self.follows_demand and not is_disproved
            )

    def _is_noisier_by(self, factor: float) -> bool:
        throughput = self._throughput
        return throughput.noise_samples >= 10 and throughput.noise > factor * self.durations.noise

    def _is_pause(self, pace: float, idleness: float, seconds: float) -> bool:
        """A checkpoint, say: slow, and slow because no kernel ran. A limit cannot cause that."""
        usual_pace, usual_idleness = self._usual or (pace, idleness)
        tolerance = max(0.08, 4 * self._throughput.noise / math.sqrt(seconds))
        is_slow = min(pace - usual_pace, idleness - usual_idleness) > tolerance
        self._paused = self._paused + 1 if is_slow else 0
        if 0 < self._paused <= LONGEST_PAUSE:
            return True
        self._usual = (0.7 * usual_pace + 0.3 * pace, 0.7 * usual_idleness + 0.3 * idleness)
        return False
