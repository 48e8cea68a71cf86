"""Measures the noise in a series of samples from the series itself."""

import math

# The estimate follows about this many samples.
MEMORY = 400


class Noise:
    """Compares each sample with the level of those before it in the same run."""

    def __init__(self, first_guess: float, drift: float) -> None:
        self._drift = drift
        self._variance = first_guess**2
        # For a one-second sample, widened while it rests on few.
        self.sd = first_guess * math.sqrt(2)
        self.samples = 0
        self._level = self._weight = 0.0

    def break_run(self) -> None:
        self._weight = 0.0

    def add(self, value: float, seconds: float, usual_sd: float) -> None:
        if not self._weight:
            self._level, self._weight = value, seconds
            return
        weight = 1 / (1 / self._weight + self._drift * seconds)
        error = value - self._level
        # One wild sample must not pass for noise, or it would hide the change that caused it.
        squared = min(error**2 / (1 / seconds + 1 / weight), 25 * usual_sd**2)
        self.samples += 1
        self._variance += (squared - self._variance) / min(self.samples + 1, MEMORY)
        self.sd = math.sqrt(self._variance * (1 + 2 / (self.samples + 2)))
        self._weight = weight + seconds
        self._level += error * seconds / self._weight
