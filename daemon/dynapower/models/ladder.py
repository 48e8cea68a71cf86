"""The settings that a governor chooses among."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dynapower.models.response import Knob, Vector

# The ratio between neighbouring limits. Time shared between two rungs gives what lies between.
POWER_STEP = 1.025
MOST_POWER_RUNGS = 40
# Clock ceilings, as fractions of the highest clock.
CLOCK_FRACTIONS = tuple(0.95**step for step in range(1, 17))


class Setting(NamedTuple):
    limit_w: float
    clock_mhz: int | None = None


class Ladder:
    """Rung 0 is the reference: full power. Then come limits, falling, then clock ceilings.

    A GPU with peers gets a second rung at full power, `rest`. Its peers may be slowed while it
    stands there, so what it measures there is no reference.
    """

    def __init__(
        self,
        floor_w: float,
        ceiling_w: float,
        clocks_mhz: Sequence[int] = (),
        has_peers: bool = False,
    ) -> None:
        self.floor_w, self.ceiling_w = min(floor_w, ceiling_w), ceiling_w
        self.rest = int(has_peers)
        steps = math.ceil(math.log(ceiling_w / self.floor_w) / math.log(POWER_STEP))
        spaced = np.geomspace(ceiling_w, self.floor_w, min(steps, MOST_POWER_RUNGS) + 1)[1:]
        limits = {max(self.floor_w, float(round(limit))) for limit in spaced}
        self.top_mhz = max(clocks_mhz, default=0)
        ceilings = {
            min(clocks_mhz, key=lambda mhz: abs(mhz - fraction * self.top_mhz))
            for fraction in (CLOCK_FRACTIONS if clocks_mhz else ())
        }
        self.settings = [Setting(ceiling_w)] * (1 + self.rest)
        self.settings += [Setting(w) for w in sorted(limits, reverse=True) if w < ceiling_w]
        self.settings += [
            Setting(ceiling_w, mhz) for mhz in sorted(ceilings, reverse=True) if mhz < self.top_mhz
        ]
        self.limits_w = np.array([setting.limit_w for setting in self.settings], dtype=float)
        self.clocks_mhz = np.array([s.clock_mhz or self.top_mhz for s in self.settings], float)
        self.is_clock = np.array([setting.clock_mhz is not None for setting in self.settings])
        self.is_power = self.limits_w < ceiling_w
        self.same_knob = self.is_clock[:, None] == self.is_clock[None, :]

    def __len__(self) -> int:
        return len(self.settings)

    def values(self, knob: Knob) -> Vector:
        return self.limits_w if knob == "power" else self.clocks_mhz

    def bite(self, draw_w: float, sharpness: float) -> Vector:
        """How hard each rung squeezes work that draws `draw_w`, as a log ratio.

        The corner is rounded because a limit above the mean draw still clips the peaks.
        """
        squeeze = np.log1p((draw_w / self.limits_w) ** sharpness) / sharpness
        if self.top_mhz:
            squeeze = squeeze + np.log(self.top_mhz / self.clocks_mhz)
        return np.asarray(squeeze - squeeze[0], dtype=float)
