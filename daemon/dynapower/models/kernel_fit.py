"""Fits how each kernel's duration follows the SM clock."""

from dynapower.kernels.mix import AnyUsage, Shares, scaled, summed
from dynapower.models.entries import KernelModel

# What a ratio of two mean durations is good to, drift included.
DURATION_ERROR = 0.01


class KernelFit:
    """duration = duration at full power * (1 + sensitivity * (full clock / clock - 1))"""

    def __init__(self) -> None:
        self._full: AnyUsage = {}
        self._slowed: AnyUsage = {}
        # The slowed launches, each weighted by its clock's stretch.
        self._stretched: AnyUsage = {}

    def add(self, usage: AnyUsage, clock_stretch: float | None) -> None:
        """`clock_stretch` is full clock / clock - 1, and None at full power."""
        if clock_stretch is None:
            self._full = summed((self._full, usage))
        else:
            self._slowed = summed((self._slowed, usage))
            self._stretched = summed((self._stretched, scaled(usage, clock_stretch)))

    def models(self, shares: Shares, draw_w: float) -> tuple[KernelModel, ...]:
        """NVML cannot time one kernel's power, so each is given the draw of its phase."""
        models = []
        for kernel in shares:
            (full_launches, full_s), (slowed_launches, slowed_s), (stretched, _) = (
                sums.get(kernel, (0.0, 0.0)) for sums in (self._full, self._slowed, self._stretched)
            )
            if not full_s or stretched <= 0.01 * slowed_launches:
                continue
            stretch = stretched / slowed_launches
            growth = slowed_s / slowed_launches / (full_s / full_launches) - 1
            sensitivity = min(1.0, max(0.0, growth / stretch))
            spread, observed_s = min(0.5, DURATION_ERROR / stretch), full_s + slowed_s
            models.append(KernelModel(kernel, sensitivity, spread, draw_w, "learned", observed_s))
        return tuple(models)
