"""How a piece of work responds to a knob, and the best setting that follows."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Knob = Literal["power", "clock"]
Objective = Literal["energy", "edp", "ed2p"]

# Each objective is power times this power of the run time.
TIME_EXPONENT: dict[Objective, int] = {"energy": 1, "edp": 2, "ed2p": 3}


class Point(NamedTuple):
    """The work at one setting: a limit in watts, or a clock ceiling in MHz."""

    setting: float
    slowdown: float
    slowdown_sd: float
    power_w: float
    clock_fraction: float | None = None


@dataclass(frozen=True)
class Response:
    """Points in rising order of setting. The last is the reference; between them, lines."""

    points: tuple[Point, ...]
    knob: Knob = "power"

    @property
    def draw_w(self) -> float:
        return self.points[-1].power_w

    @property
    def settings(self) -> Vector:
        return np.array([point.setting for point in self.points], dtype=float)

    def slowdown(self, at: Vector) -> Vector:
        return self._interpolate(at, [point.slowdown for point in self.points])

    def slowdown_sd(self, at: Vector) -> Vector:
        return self._interpolate(at, [point.slowdown_sd for point in self.points])

    def power_w(self, at: Vector) -> Vector:
        return self._interpolate(at, [point.power_w for point in self.points])

    def clock_fraction(self, at: Vector) -> Vector | None:
        known = [p.clock_fraction for p in self.points if p.clock_fraction is not None]
        return self._interpolate(at, known) if len(known) == len(self.points) else None

    def saving(self, point: Point) -> float:
        return 1 - point.power_w * (1 + point.slowdown) / self.draw_w

    def best(
        self, max_slowdown: float, objective: Objective = "energy", host_power_w: float = 0.0
    ) -> Point:
        """The highest setting with the least cost among those within `max_slowdown`."""
        knots = self.settings
        at = np.union1d(knots, np.linspace(knots[0], knots[-1], 4001))[::-1]
        slowdown, power_w = self.slowdown(at), self.power_w(at)
        cost = (power_w + host_power_w) * (1 + slowdown) ** TIME_EXPONENT[objective]
        i = int(np.argmin(np.where(slowdown <= max_slowdown, cost.round(9), np.inf)))
        spread = self.slowdown_sd(at)
        return Point(float(at[i]), float(slowdown[i]), float(spread[i]), float(power_w[i]))

    def _interpolate(self, at: Vector, values: list[float]) -> Vector:
        return np.asarray(np.interp(at, self.settings, values), dtype=float)
