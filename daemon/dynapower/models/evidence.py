"""What a job's own measurements say about each rung, with drift set apart."""

import math
from typing import NamedTuple

import numpy as np

from dynapower.models.noise import Noise
from dynapower.models.response import Vector

# Samples from one rung are pooled for up to this long before they touch the matrices.
POOL_S = 5.5
# A rung counts as known after this long.
KNOWN_AFTER_S = 3.0
# Samples this many standard deviations, and this log ratio, from the forecast are other work.
SURPRISING = 5.0
LEAST_SURPRISE = 0.02


class Belief(NamedTuple):
    """A normal distribution over every rung's log ratio to rung 0."""

    mean: Vector
    covariance: Vector

    @property
    def sd(self) -> Vector:
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0))


class Evidence:
    """A Kalman filter in information form for: sample = base + offset of the rung + noise.

    The base is a random walk, so only samples close in time are compared. The filter holds no
    prior, which lets one body of evidence be read under several. It counts in units of the noise
    variance, which lets a better estimate of the noise reweigh all that came before.
    """

    def __init__(self, rungs: int, first_noise: float, least_noise: float, drift: float) -> None:
        """`drift` is the variance that the base gains each second, over a one-second sample's."""
        self.drift = drift
        # Index 0 is the base, since rung 0 has no offset.
        self._information = np.zeros((rungs, rungs))
        self._pull = np.zeros(rungs)
        self._folded_at_s = 0.0
        self._folded_rung = 0
        self._origin: float | None = None
        self.seconds = [0.0] * rungs
        self._least_noise = least_noise
        # Neighbouring samples may share their noise, which hides it. Pools show what they hide.
        self._sample_noise, self._pool_noise = Noise(first_noise, drift), Noise(least_noise, drift)
        # The standard deviation of a one-second sample.
        self.noise = self._sample_noise.sd
        self._rung = -1
        self._pool_s = self._pool_sum = self._last_s = 0.0
        self._expected: Belief | None = None
        self._known: list[float] = []
        # Whether samples have contradicted the forecast, and the time that they show as lost.
        self.surprised = False
        self.unexplained_s = 0.0

    @property
    def noise_samples(self) -> int:
        return self._sample_noise.samples

    def add(self, rung: int, value: float, seconds: float, end_s: float) -> None:
        if self._origin is None:
            self._origin = value
        value -= self._origin
        if rung != self._rung or end_s - self._last_s > 2 * seconds + 1:
            self._fold()
            self._rung = rung
            self._sample_noise.break_run()
            self._pool_noise.break_run()
        self._sample_noise.add(value, seconds, self.noise)
        self._pool_s += seconds
        self._pool_sum += value * seconds
        self._last_s = end_s
        self.seconds[rung] += seconds
        if self._pool_s >= POOL_S:
            self._fold()

    def infer(self, prior: Belief) -> Belief:
        self._fold()
        information, pull = self._information, self._pull
        if information[0, 0] == 0:
            return prior
        base = information[0] / information[0, 0]
        precision = 1 / self.noise**2
        offsets = (information - base[:, None] * information[0]) * precision
        residual = (pull - base * pull[0]) * precision - offsets @ prior.mean
        system = prior.covariance @ offsets
        system.flat[:: len(pull) + 1] += 1
        covariance = np.linalg.solve(system, prior.covariance).astype(float, copy=False)
        return Belief(prior.mean + covariance @ residual, covariance)

    def expect(self, belief: Belief) -> None:
        """Sets the forecast against which samples are tested."""
        self._expected, self._known = belief, self.seconds.copy()

    def _fold(self) -> None:
        if not self._pool_s:
            return
        rung, seconds, total = self._rung, self._pool_s, self._pool_sum
        self._pool_s = self._pool_sum = 0.0
        self._pool_noise.add(total / seconds, seconds, self.noise)
        self.noise = max(self._sample_noise.sd, self._pool_noise.sd, self._least_noise)
        information, pull = self._information, self._pull
        middle_s = self._last_s - seconds / 2
        if information[0, 0] > 0:
            drift = self.drift * max(middle_s - self._folded_at_s, 1e-3)
            lost = information[0] / (information[0, 0] + 1 / drift)
            pull -= lost * pull[0]
            information -= lost[:, None] * information[0]
            if self._compare(rung, total / seconds, seconds):
                return
        self._folded_at_s, self._folded_rung = middle_s, rung
        information[0, 0] += seconds
        pull[0] += total
        if rung:
            information[rung, rung] += seconds
            information[0, rung] += seconds
            information[rung, 0] += seconds
            pull[rung] += total

    def _compare(self, rung: int, value: float, seconds: float) -> bool:
        """Tests a pool against the forecast. True if it is too far off to be the same work."""
        if self._expected is None or self.noise_samples < 8:
            return False
        if min(self._known[rung], self._known[self._folded_rung]) < KNOWN_AFTER_S:
            return False
        weight = self._information[0, 0]
        contrast = self._information[0] / -weight
        contrast[rung] += 1
        error = value - self._pull[0] / weight - contrast @ self._expected.mean
        variance = self.noise**2 * (1 / seconds + 1 / weight)
        if error**2 < SURPRISING**2 * variance:
            return False
        variance += contrast @ self._expected.covariance @ contrast
        if error**2 < SURPRISING**2 * variance or abs(error) < LEAST_SURPRISE:
            return False
        self.surprised = True
        self.unexplained_s += max(0.0, 1 - math.exp(-error)) * seconds
        return True
