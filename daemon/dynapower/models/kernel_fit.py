"""Fits how each kernel's duration follows the SM clock."""

from dataclasses import dataclass

from dynapower.kernels.mix import Kernel, Shares, Usage
from dynapower.models.entries import KernelModel

MOST_KERNELS = 2048
# What a ratio of two mean durations is good to, drift included.
DURATION_ERROR = 0.01


@dataclass(slots=True)
class _Sums:
    full_launches: float = 0.0
    full_s: float = 0.0
    slowed_launches: float = 0.0
    slowed_s: float = 0.0
    stretch: float = 0.0


class KernelFit:
    """duration = duration at full power * (1 + sensitivity * (full clock / clock - 1))"""

    def __init__(self) -> None:
        self._sums: dict[Kernel, _Sums] = {}

    def add(self, usage: Usage, clock_stretch: float | None) -> None:
        """`clock_stretch` is full clock / clock - 1, and None at full power."""
        for kernel, (launches, seconds) in usage.items():
            sums = self._sums.get(kernel)
            if sums is None:
                if len(self._sums) >= MOST_KERNELS:
                    continue
                sums = self._sums[kernel] = _Sums()
            if clock_stretch is None:
                sums.full_launches += launches
                sums.full_s += seconds
            else:
                sums.slowed_launches += launches
                sums.slowed_s += seconds
                sums.stretch += launches * clock_stretch

    def models(self, shares: Shares, draw_w: float) -> tuple[KernelModel, ...]:
        """NVML cannot time one kernel's power, so each is given the draw of its phase."""
        models = []
        for kernel in shares:
            sums = self._sums.get(kernel)
            if not sums or not sums.full_s or sums.stretch <= 0.01 * sums.slowed_launches:
                continue
            stretch = sums.stretch / sums.slowed_launches
            growth = sums.slowed_s / sums.slowed_launches / (sums.full_s / sums.full_launches) - 1
            sensitivity = min(1.0, max(0.0, growth / stretch))
            spread, observed_s = min(0.5, DURATION_ERROR / stretch), sums.full_s + sums.slowed_s
            models.append(KernelModel(kernel, sensitivity, spread, draw_w, "learned", observed_s))
        return tuple(models)
