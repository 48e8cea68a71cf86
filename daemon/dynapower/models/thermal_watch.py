"""Turns a GPU's ticks, irregular and at times nonsense, into one step of its model a second."""

import math

from dynapower.models.thermal import ThermalModel
from dynapower.models.thermal_draw import DISTINCT, Draw

# The temperature is read this often. A change sooner than half of it waits its turn.
REFRESH_S = 1.0
# After a gap this long, what went before says nothing of how fast the GPU is warming.
STALE_S = 8.0
# With no power reading for this long, the GPU is taken to draw its limit.
UNMETERED_S = 20.0
# Readings outside these are faults of the sensor. Power is a share of the highest limit.
COLDEST_C, HOTTEST_C, MOST_POWER = 1.0, 150.0, 2.0


class HeatWatch:
    """Between steps it only adds up the power, so most ticks cost next to nothing."""

    def __init__(self, highest_w: float) -> None:
        self._highest_w = highest_w
        self._model: ThermalModel | None = None
        self._limit_w: float | None = None
        self._draw, self._is_metered = Draw(), True
        self.now_s = self._stepped_s = self._read_s = self._metered_s = -math.inf
        self.reading_c = self.power_w = self._sum_w = self._surge_w = 0.0
        self._count = 0
        # Set when there is something new to decide on. Whoever decides clears it.
        self.has_news = False

    @property
    def model(self) -> ThermalModel | None:
        """None without a recent temperature."""
        return self._model if self.now_s - self._read_s <= STALE_S else None

    @property
    def missed_reading(self) -> bool:
        return self._read_s < self._stepped_s

    def likely_w(self) -> float:
        """The most that the work may draw in the next seconds."""
        likely_w = self._draw.likely(self.now_s) * self._highest_w
        return max(likely_w, self.power_w) if self.power_w > self._surge_w else likely_w

    def see(
        self,
        now_s: float,
        power_w: float | None,
        temperature_c: float | None,
        limit_w: float | None,
    ) -> None:
        if not math.isfinite(now_s):
            return
        if now_s < self.now_s - REFRESH_S:
            self._stepped_s = self._read_s = self._metered_s = -math.inf
            self._forget_draw()
        self.now_s, most_w = now_s, MOST_POWER * self._highest_w
        if limit_w != self._limit_w and limit_w is not None and 0 < limit_w < most_w:
            self._limit_w, self.has_news = limit_w, True
            self._draw.limited(now_s, limit_w / self._highest_w)
        if power_w is not None and 0 < power_w < most_w:
            self._sum_w += power_w
            self._count += 1
            self.power_w = power_w
            self.has_news |= power_w > self._surge_w
        if temperature_c is not None and not COLDEST_C <= temperature_c <= HOTTEST_C:
            temperature_c = None
        # A reading that has changed is fresh, which keeps the steps in time with the reader.
        is_fresh = temperature_c != self.reading_c and temperature_c is not None
        if now_s - self._stepped_s >= (REFRESH_S / 2 if is_fresh else REFRESH_S):
            self._step_draw()
            self._step_model(temperature_c)
            self._stepped_s, self.has_news = now_s, True

    def _step_draw(self) -> None:
        now_s, highest_w = self.now_s, self._highest_w
        if self._count:
            self._metered_s = now_s
        is_metered = now_s - self._metered_s < UNMETERED_S
        if is_metered != self._is_metered:
            # The step between a guess and a reading is none that the GPU felt.
            self._is_metered, self._read_s = is_metered, -math.inf
            self._forget_draw()
        if self._count:
            self._draw.add(now_s, self._sum_w / self._count / highest_w, self.power_w / highest_w)
            self._sum_w, self._count = 0.0, 0
        elif is_metered:
            self._draw.follow_limit(now_s)
        else:
            self.power_w = self._limit_w or highest_w
            self._draw.add(now_s, self.power_w / highest_w, self.power_w / highest_w)
        self._surge_w = DISTINCT * self._draw.likely(now_s) * highest_w

    def _step_model(self, temperature_c: float | None) -> None:
        model, draw = self.model, self._draw
        if model:
            model.advance(self.now_s - self._stepped_s, draw.level, draw.variance)
        if temperature_c is None:
            return
        if model:
            model.correct(temperature_c)
        elif self._model:
            self._model.restart(temperature_c, draw.level)
        else:
            self._model = ThermalModel(temperature_c, draw.level)
        self.reading_c, self._read_s = temperature_c, self.now_s

    def _forget_draw(self) -> None:
        self._draw = Draw()
        if self._limit_w:
            self._draw.limited(self.now_s, self._limit_w / self._highest_w)
