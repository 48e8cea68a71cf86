"""A job's energy on one GPU."""

from dynapower.gpu.interface import Reading

# No GPU draws this much. A counter that says so has been reset since.
MOST_POWER_W = 5000.0


class Meter:
    """Goes by the GPU's energy counter, and by its power where that is missing, stale or reset."""

    def __init__(
        self, energy_j: float | None = None, counter_j: float | None = None, absent_s: float = 0.0
    ) -> None:
        """A meter may carry on from one that stopped `absent_s` ago."""
        self.energy_j, self.counter_j, self._absent_s = energy_j, counter_j, absent_s
        self._total_j = energy_j or 0.0
        self._since_count_j = 0.0
        self._last: tuple[float, Reading] | None = None
        # The counter's value is only known to be fresh once it has been seen to move.
        self._fresh_j: float | None = None

    def add(self, now_s: float, reading: Reading, share: float = 1.0) -> None:
        self._total_j += share * self._used_j(now_s, reading)
        self._last = (now_s, reading)
        if reading.energy_j is not None:
            # With what it has yet to show, so that a later meter does not count that again.
            self.counter_j = reading.energy_j + self._since_count_j
        if reading.power_w is not None or reading.energy_j is not None:
            # The counter may correct the total downwards, and a total must never fall.
            self.energy_j = max(self.energy_j or 0.0, self._total_j)

    def _used_j(self, now_s: float, reading: Reading) -> float:
        counter_j = reading.energy_j
        if self._last is None:
            missed_j = counter_j - self.counter_j if counter_j and self.counter_j else 0.0
            return missed_j if 0 < missed_j < MOST_POWER_W * self._absent_s else 0.0
        last_s, last = self._last
        used_j = (reading.power_w or 0.0) * (now_s - last_s)
        self._since_count_j += used_j
        if counter_j is None or counter_j == last.energy_j:
            return used_j
        if self._fresh_j is not None and counter_j >= self._fresh_j:
            used_j += counter_j - self._fresh_j - self._since_count_j
        self._fresh_j, self._since_count_j = counter_j, 0.0
        return used_j
