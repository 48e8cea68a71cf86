"""Lowers a GPU's ceiling before its hotspot reaches `max_temperature`."""

import math

from dynapower.models.thermal import ThermalModel
from dynapower.models.thermal_draw import CAPPED, DISTINCT, Draw

# The temperature is read this often. A change sooner than half of it waits its turn.
REFRESH_S = 1.0
# After a gap this long, what went before says nothing of how fast the GPU is warming.
STALE_S = 8.0
# Readings outside these are faults of the sensor.
COLDEST_C, HOTTEST_C, MOST_POWER = 1.0, 150.0, 2.0
# The longest that a limit takes to take hold.
DELAY_S = 2.0
# It binds when the maximum would be passed within the first, and steers by the second.
WARNING_S, HORIZON_S = 4.5, 6.0
# How far below the maximum it holds the hotspot, and how far below it must stay for a release.
MARGIN_K, RELEASE_K = 0.8, 1.5
# How long it must stay there. This doubles each time that a release proves too early.
LEAST_CALM_S, MOST_CALM_S = 30.0, 240.0
# The least time since the last change before a cut, and before a raise.
CUT_EVERY_S, RAISE_EVERY_S = 1.0, 3.0
# A raise takes this share of the room that the model sees, in case the model is wrong.
RAISE_SHARE = 0.5
# Changes smaller than this share of the ceiling are not made.
DEAD_BAND = 0.015
# The threshold's cut for each K over the maximum, as a share of the draw.
THRESHOLD_CUT = 0.08


def threshold_w(over_k: float, draw_w: float) -> float:
    """The plain threshold's ceiling for a GPU that reads `over_k` too hot."""
    return draw_w * max(0.0, 1 - THRESHOLD_CUT * over_k)


class ThermalGuard:
    """One for each GPU. It learns from every tick, with a job or without."""

    def __init__(self, floor_w: float, highest_w: float) -> None:
        self._floor_w, self._highest_w = floor_w, highest_w
        self._draw = Draw()
        self._model: ThermalModel | None = None
        self._now_s = self._stepped_s = self._read_s = self._powered_s = -math.inf
        self._reading_c: float | None = None
        self._limit_w: float | None = None
        self._sum_w = self._latest_w = self._surge_w = 0.0
        self._count = 0
        self._has_news = False
        self._asked: tuple[float, float] | None = None
        self._asked_s = self._changed_s = self._released_s = self._warm_s = -math.inf
        self._held_w: float | None = None
        self._calm_s = LEAST_CALM_S
        self._is_backstop = False

    @property
    def predicted_c(self) -> float | None:
        """The peak that it expects at the present draw, as far ahead as it steers."""
        model = self._model
        if model is None or self._now_s - self._read_s > STALE_S:
            return None
        return max(model.forecast_c(s, model.power) for s in (0.0, DELAY_S, HORIZON_S))

    @property
    def is_backstop(self) -> bool:
        """Whether the plain threshold, not the model, set the last ceiling."""
        return self._is_backstop

    def see(
        self,
        now_s: float,
        power_w: float | None,
        temperature_c: float | None,
        limit_w: float | None,
    ) -> None:
        if not math.isfinite(now_s):
            return
        if now_s < self._now_s:
            self._forget_times()
        self._now_s = now_s
        most_w = MOST_POWER * self._highest_w
        if limit_w != self._limit_w and limit_w is not None and 0 < limit_w < most_w:
            self._limit_w, self._has_news = limit_w, True
            self._draw.limited(now_s, limit_w / self._highest_w)
        if power_w is not None and 0 < power_w < most_w:
            self._sum_w += power_w
            self._count += 1
            self._latest_w = power_w
            self._has_news |= power_w > self._surge_w
        if temperature_c is not None and not COLDEST_C <= temperature_c <= HOTTEST_C:
            temperature_c = None
        # A reading that has changed is fresh, which keeps the steps in time with the reader.
        is_fresh = temperature_c != self._reading_c and temperature_c is not None
        if now_s - self._stepped_s >= (REFRESH_S / 2 if is_fresh else REFRESH_S):
            self._step(temperature_c)

    def ceiling_w(self, max_temperature_c: float, ceiling_w: float) -> float | None:
        """In whole watts, or at the floor. None if it does not bind below `ceiling_w`."""
        now_s, asked = self._now_s, (max_temperature_c, ceiling_w)
        if now_s - self._asked_s > LEAST_CALM_S:
            self._held_w, self._is_backstop, self._calm_s = None, False, LEAST_CALM_S
        self._asked_s = now_s
        is_due = self._has_news or asked != self._asked
        if is_due and now_s - self._changed_s >= CUT_EVERY_S:
            self._has_news, self._asked = False, asked
            if self._model and now_s - self._read_s <= STALE_S and math.isfinite(sum(asked)):
                self._decide(self._model, max_temperature_c, min(ceiling_w, self._highest_w))
        held_w = self._held_w
        return held_w if held_w is not None and held_w < ceiling_w else None

    def _forget_times(self) -> None:
        self._draw, self._limit_w = Draw(), None
        self._stepped_s = self._read_s = self._powered_s = -math.inf
        self._changed_s = self._released_s = self._warm_s = -math.inf

    def _step(self, temperature_c: float | None) -> None:
        now_s, draw, highest_w = self._now_s, self._draw, self._highest_w
        seconds, self._stepped_s = now_s - self._stepped_s, now_s
        if self._count:
            draw.add(now_s, self._sum_w / self._count / highest_w, self._latest_w / highest_w)
            self._sum_w, self._count, self._powered_s = 0.0, 0, now_s
        elif now_s - self._powered_s > DELAY_S:
            self._latest_w = self._limit_w or highest_w
            draw.add(now_s, self._latest_w / highest_w, self._latest_w / highest_w)
        self._surge_w = DISTINCT * draw.likely(now_s) * highest_w
        model, is_stale = self._model, now_s - self._read_s > STALE_S
        if model and not is_stale:
            model.advance(seconds, draw.level, draw.variance)
        if temperature_c is not None:
            if model is None:
                self._model = ThermalModel(temperature_c, draw.level)
            elif is_stale:
                model.restart(temperature_c, draw.level)
            else:
                model.correct(temperature_c)
            self._reading_c, self._read_s = temperature_c, now_s
        self._has_news = True

    def _decide(self, model: ThermalModel, max_c: float, top_w: float) -> None:
        now_s, held_w, highest_w = self._now_s, self._held_w, self._highest_w
        likely = self._draw.likely(now_s)
        if self._latest_w > self._surge_w:
            likely = max(likely, self._latest_w / highest_w)
        # Work that its ceiling holds down may want all that it can get.
        is_held_down = held_w is not None and likely * highest_w > CAPPED * held_w
        wanted = top_w / highest_w if is_held_down else min(likely, top_w / highest_w)
        peak_c = model.forecast_c(WARNING_S, wanted)
        over_k = (self._reading_c or 0.0) - max_c
        if over_k > 0 or peak_c > max_c - RELEASE_K:
            self._warm_s = now_s
        if held_w is None:
            if over_k <= 0 and peak_c <= max_c:
                return
            is_relapse = now_s - self._released_s < MOST_CALM_S
            self._calm_s = min(2 * self._calm_s, MOST_CALM_S) if is_relapse else LEAST_CALM_S
        elif now_s - self._warm_s > self._calm_s:
            self._held_w, self._is_backstop = None, False
            self._changed_s = self._released_s = now_s
            return
        in_force_w = min(held_w or top_w, top_w)
        allowed_w = highest_w * _allowed(
            model, max_c - MARGIN_K, min(likely, in_force_w / highest_w)
        )
        is_backstop = False
        if over_k > 0:
            # It goes by the draw, so that a cut that has yet to take hold is not made twice.
            plain_w = min(in_force_w, threshold_w(over_k, self._latest_w))
            is_backstop, allowed_w = plain_w < allowed_w, min(plain_w, allowed_w)
        self._move(allowed_w, top_w, is_backstop)

    def _move(self, allowed_w: float, top_w: float, is_backstop: bool) -> None:
        now_s, held_w = self._now_s, self._held_w
        if held_w is not None and allowed_w > held_w:
            if now_s - self._changed_s < RAISE_EVERY_S or self._read_s < self._stepped_s:
                return
            allowed_w = held_w + RAISE_SHARE * (allowed_w - held_w)
        # It stays just under the top until the release, or the governor would start and stop.
        next_w = max(self._floor_w, float(math.floor(min(allowed_w, top_w - 1))))
        is_at_end = next_w <= self._floor_w or allowed_w >= top_w
        if held_w is None or abs(next_w - held_w) > (0 if is_at_end else DEAD_BAND * held_w):
            self._held_w, self._changed_s, self._is_backstop = next_w, now_s, is_backstop


def _allowed(model: ThermalModel, target_c: float, draw: float) -> float:
    """The power that brings the hotspot to its target. A cut may act late, and a raise at once."""
    room_k = target_c - model.forecast_c(HORIZON_S, draw)
    return draw + room_k / model.response_k(HORIZON_S if room_k > 0 else HORIZON_S - DELAY_S)
