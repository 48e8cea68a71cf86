"""Watches the SM clock for a rung that turns out far worse than planned."""

import math
from collections import deque
from statistics import fmean

from dynapower.control.study import Study

# How much further than expected the clock may fall, as a log ratio: at least, and at most.
LEAST_LEEWAY, MOST_LEEWAY = 0.04, 0.15


class ClockGuard:
    """Kernel records need seconds to show a collapse. The clock shows it in two readings."""

    def __init__(self) -> None:
        self._recent_mhz: deque[float] = deque(maxlen=2)
        self._floor_mhz = math.inf
        # Until a change has taken hold, the clock is still that of an earlier rung.
        self._floor_now_mhz = 0.0

    def see(self, clock_mhz: float | None, is_settled: bool) -> None:
        if clock_mhz:
            self._recent_mhz.append(clock_mhz)
        if is_settled:
            self._floor_now_mhz = self._floor_mhz

    def collapsed_to_mhz(self) -> float | None:
        recent = self._recent_mhz
        if len(recent) < 2 or recent[1] >= self._floor_now_mhz or recent[0] >= self._floor_now_mhz:
            return None
        return fmean(recent)

    def arm(self, study: Study, rung: int, affordable: float) -> None:
        self._floor_mhz = 0.0
        if study.clock_mhz:
            leeway = 3 * study.clock_jitter + min(MOST_LEEWAY, max(LEAST_LEEWAY, affordable))
            self._floor_mhz = study.clock_mhz * math.exp(-study.likely_clock_fall(rung) - leeway)
        self._floor_now_mhz = min(self._floor_now_mhz, self._floor_mhz)

    def rest(self) -> None:
        self._floor_mhz = math.inf

    def forget(self) -> None:
        """For when the clock to expect is unknown, as after a collapse or a change of phase."""
        self._floor_mhz = self._floor_now_mhz = 0.0

    def expected_change(self, study: Study, rung: int) -> tuple[float, float] | None:
        """The clock now and on `rung`, if the readings can tell the two apart."""
        if not (study.clock_mhz and study.knows(rung) and self._recent_mhz):
            return None
        before_mhz = fmean(self._recent_mhz)
        after_mhz = study.clock_mhz * math.exp(-study.likely_clock_fall(rung))
        is_distinct = abs(after_mhz / before_mhz - 1) > 4 * study.clock_jitter + 0.005
        return (before_mhz, after_mhz) if is_distinct else None
