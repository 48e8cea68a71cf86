"""A job's energy on one GPU."""

from dynapower.gpu.interface import Reading


class Meter:
    """Goes by the GPU's energy counter, and by its power where that is missing, stale or reset."""

    def __init__(self) -> None:
        self._counted_j = self._since_count_j = 0.0
        self._last: tuple[float, Reading] | None = None
        # The counter's value is only known to be fresh once it has been seen to move.
        self._fresh_j: float | None = None
        self._has_data = False

    @property
    def energy_j(self) -> float | None:
        return self._counted_j + self._since_count_j if self._has_data else None

    def add(self, now_s: float, reading: Reading) -> None:
        self._has_data |= reading.power_w is not None or reading.energy_j is not None
        last, self._last = self._last, (now_s, reading)
        if last is None:
            return
        self._since_count_j += (reading.power_w or 0.0) * (now_s - last[0])
        counter_j = reading.energy_j
        if counter_j is None or counter_j == last[1].energy_j:
            return
        if self._fresh_j is not None and counter_j >= self._fresh_j:
            self._counted_j += counter_j - self._fresh_j
        else:
            self._counted_j += self._since_count_j
        self._fresh_j, self._since_count_j = counter_j, 0.0
