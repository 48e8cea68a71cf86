"""Makes one GPU's share of an energy budget last to the horizon, going by measured energy.

It adds up how far the job is over its pace, or under it, and moves the limit when that comes to
enough to matter. So work that comes in bursts is paced by its mean, and changes are few.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from dynapower.control.decision import Observation
from dynapower.control.timetable import Horizon
from dynapower.models.priors import SENSITIVITY

# Energy is looked at, and the limit changed, at most once in this long.
WINDOW_S = 10.0
# A change that undoes the last may be chasing bursts. Windows and the tolerance then grow by this
# factor, up to the second.
PATIENCE_GROWTH, MOST_PATIENCE = 1.5, 5.0
# The share of the budget that is aimed at.
AIM = 0.99
# A gap matters once it is this share of what is left, or of a fifth of the budget if that is more.
TOLERANCE = 0.005
# Pacing only begins at a gap of this share of the whole budget.
FIRST_TOLERANCE = 0.01
# The bounds of a step, as a ratio.
LEAST_STEP, LONGEST_STEP = 1.02, 1.12
# A lower limit also stretches the work, which undoes part of what it saves.
WORK_GAIN = 2.0
# A limit is wasteful if the same work seems to cost this much more than at a higher one.
WASTEFUL = 1.02
# That may have been a change of phase, so it is tried again after this share of the job's age.
RETRY_SHARE, SOONEST_RETRY_S = 0.5, 120.0
# A governor may meet the budget by itself. It is given this share of the horizon to show that.
GOVERNORS_SHARE = 0.1


@dataclass(frozen=True)
class Pace:
    """What a pacer needs to carry on after a restart."""

    # None leaves the limit to the policy.
    limit_w: float | None = None
    # The draw when pacing began, and the highest clock that the job has kept up.
    free_w: float = 0.0
    top_mhz: float = 0.0
    # The most time lost, against that clock.
    lost_s: float = 0.0
    # It is over its pace, and nothing more can be done.
    is_short: bool = False


class Brief(NamedTuple):
    budget_j: float
    horizon: Horizon
    floor_w: float
    # A floor that is no lower than this leaves the pacer only to watch.
    ceiling_w: float
    has_governor: bool = False


class Gauge(NamedTuple):
    """The job as of one tick."""

    age_s: float
    # Its age, less the time for which it was suspended.
    active_s: float
    used_j: float
    limit_w: float
    # The GPU's highest clock, if the policy itself keeps the job from showing its own.
    top_mhz: float = 0.0


class _Level(NamedTuple):
    limit_w: float
    power_w: float
    cost: float
    is_paced: bool


class _Window:
    def __init__(self, gauge: Gauge) -> None:
        self.start, self.peak_w, self._limit_sum_w = gauge, 0.0, 0.0
        self.ticks, self.busy_ticks, self.clock_sum_mhz = 0, 0, 0.0

    def add(self, seen: Observation, limit_w: float) -> None:
        self.ticks += 1
        self._limit_sum_w += limit_w
        self.peak_w = max(self.peak_w, seen.power_w or 0.0)
        if seen.clock_mhz:
            self.busy_ticks += 1
            self.clock_sum_mhz += seen.clock_mhz

    @property
    def limit_w(self) -> float:
        return round(self._limit_sum_w / self.ticks)

    @property
    def clock_mhz(self) -> float:
        return self.clock_sum_mhz / max(self.busy_ticks, 1)

    def stretch(self, top_mhz: float, sensitivity: float = 1.0) -> float:
        """How many times as long work takes at its clock as at `top_mhz`: by default, at most."""
        if not self.busy_ticks:
            return 1.0
        loss = 1 - math.pow(self.clock_mhz / top_mhz, sensitivity)
        return 1 / (1 - loss * self.busy_ticks / self.ticks)


class _Gap:
    """The energy by which the job has been on one side of its pace, since it last was not."""

    def __init__(self) -> None:
        self.joules = self.seconds = self._used_j = 0.0

    def add(self, excess_w: float, power_w: float, seconds: float) -> None:
        self.joules += excess_w * seconds
        self.seconds += seconds
        self._used_j += power_w * seconds
        if self.joules <= 0:
            self.joules = self.seconds = self._used_j = 0.0

    @property
    def power_w(self) -> float:
        return self._used_j / self.seconds


class Pacer:
    def __init__(self, brief: Brief, pace: Pace) -> None:
        self.brief, self.pace = brief, pace
        self._window: _Window | None = None
        self._over, self._under = _Gap(), _Gap()
        self._cheapest: _Level | None = None
        self._thrifty_w, self._thrifty_until_s = 0.0, 0.0
        self._patience, self._was_lowered = 1.0, True

    def rest(self) -> None:
        """Something else decides the limit for now."""
        self._window = None

    def see(self, seen: Observation, gauge: Gauge) -> None:
        window = self._window = self._window or _Window(gauge)
        window.add(seen, gauge.limit_w)
        if gauge.age_s - window.start.age_s >= self._patience * WINDOW_S:
            self._window = _Window(gauge)
            self._review(window, gauge)

    def _review(self, window: _Window, gauge: Gauge) -> None:
        seconds, budget_j = gauge.age_s - window.start.age_s, self.brief.budget_j
        power_w = max(1.0, (gauge.used_j - window.start.used_j) / seconds)
        top_mhz = max(self.pace.top_mhz, gauge.top_mhz, window.clock_mhz)
        is_slowed = self.pace.limit_w or gauge.top_mhz
        stretch = window.stretch(top_mhz) if is_slowed else 1.0
        lost_s = self.pace.lost_s + seconds * (1 - 1 / stretch)
        self.pace = replace(self.pace, top_mhz=top_mhz, lost_s=lost_s)
        left_j = AIM * budget_j - gauge.used_j
        pace_w, gain = self._allowed(gauge, left_j, stretch, power_w)
        self._over.add(power_w - pace_w, power_w, seconds)
        self._under.add(pace_w - power_w, power_w, seconds)
        tolerance_j = FIRST_TOLERANCE * budget_j
        if self.pace.limit_w:
            tolerance_j = self._patience * TOLERANCE * max(left_j, budget_j / 5)
        cost = power_w * window.stretch(top_mhz, SENSITIVITY)
        level = _Level(window.limit_w, power_w, cost, self.pace.limit_w is not None)
        if better := self._cheaper_than(level):
            self._thrifty_w = better.limit_w
            self._thrifty_until_s = gauge.age_s + max(SOONEST_RETRY_S, RETRY_SHARE * gauge.age_s)
            self._go(better.limit_w if better.is_paced else math.inf)
        elif self._over.joules > tolerance_j and power_w > pace_w:
            self._lower(_step(self._over.power_w / max(pace_w, 1.0), gain), window, gauge)
        elif self._under.joules > tolerance_j and power_w < pace_w:
            self._raise(_step(pace_w / self._under.power_w, gain), pace_w)

    def _allowed(
        self, gauge: Gauge, left_j: float, stretch: float, power_w: float
    ) -> tuple[float, float]:
        """The mean draw that would use up the budget at the horizon, and the gain of a step."""
        ends_s, work_s, lets_go_s = self.brief.horizon
        left_s, gain = ends_s - gauge.age_s, 1.0
        if work_s:
            to_do_s = work_s - (gauge.active_s - self.pace.lost_s)
            if to_do_s <= 0:  # it may end at any moment, or go on for as long again
                to_do_s = RETRY_SHARE * -to_do_s
            if to_do_s * stretch < left_s:
                left_s, gain = to_do_s * stretch, WORK_GAIN
        if left_s == math.inf:
            return power_w, gain
        unpaced_s = min(left_s, max(0.0, gauge.age_s + left_s - lets_go_s))
        left_j -= unpaced_s * (self.pace.free_w if self.pace.limit_w else power_w)
        return max(0.0, left_j) / max(left_s - unpaced_s, WINDOW_S), gain

    def _cheaper_than(self, level: _Level) -> _Level | None:
        """A higher limit at which the same work cost less energy, if there was one."""
        best = self._cheapest
        # Work that draws more under a lower limit is other work.
        is_lower = best and level.limit_w < best.limit_w and level.power_w < best.power_w
        if not (best and is_lower) or level.cost < best.cost:
            self._cheapest = level
        elif level.cost > WASTEFUL * best.cost and level.is_paced:
            return best
        return None

    def _lower(self, step: float, window: _Window, gauge: Gauge) -> None:
        brief, pace = self.brief, self.pace
        if brief.has_governor and gauge.age_s < GOVERNORS_SHARE * brief.horizon.length_s:
            return
        floor_w = max(brief.floor_w, self._thrifty_w * (gauge.age_s < self._thrifty_until_s))
        # A limit above the draw does nothing.
        from_w = min(window.limit_w, window.peak_w or math.inf)
        if from_w <= floor_w or floor_w >= brief.ceiling_w:
            self.pace, self._over = replace(pace, is_short=True), _Gap()
        else:
            free_w = pace.free_w if pace.limit_w else self._over.power_w
            self.pace = replace(pace, free_w=free_w)
            self._go(max(floor_w, round(from_w / step)))

    def _raise(self, step: float, pace_w: float) -> None:
        pace = self.pace = replace(self.pace, is_short=False)
        if pace.limit_w:
            self._go(math.inf if pace_w >= pace.free_w else round(pace.limit_w * step))

    def _go(self, limit_w: float) -> None:
        is_lowered = limit_w < (self.pace.limit_w or math.inf)
        if is_lowered != self._was_lowered:
            self._patience = min(PATIENCE_GROWTH * self._patience, MOST_PATIENCE)
        self._was_lowered = is_lowered
        self.pace = replace(self.pace, limit_w=limit_w if limit_w < self.brief.ceiling_w else None)
        self._over, self._under = _Gap(), _Gap()


def _step(ratio: float, gain: float) -> float:
    return min(LONGEST_STEP, max(LEAST_STEP, math.pow(max(ratio, 1.0), gain)))
