"""Lowers a GPU's ceiling before its hotspot reaches `max_temperature`."""

import math

from dynapower.models.thermal import ThermalModel
from dynapower.models.thermal_draw import CAPPED
from dynapower.models.thermal_watch import HeatWatch

# The longest that a limit takes to take hold.
DELAY_S = 2.0
# It binds when the maximum would be passed within the first, and steers by the second.
WARNING_S, HORIZON_S = 4.5, 6.0
# How far below the maximum it holds the hotspot, beyond its doubt. A reading may be rounded down.
MARGIN_K = 0.5
# Heat that the model did not foresee is taken to go on for this many readings more.
LAG_READINGS = 3.0
# For a release, the work must stay this far below the maximum with all the power that it wants,
RELEASE_K = 1.5
# and for this long. The wait doubles each time that a release proves too early.
LEAST_CALM_S, MOST_CALM_S = 30.0, 240.0
# Asked after a pause this long, it has a new job, which may leap from idle to full power as long.
STARTING_S, IDLE_SHARE = 30.0, 0.25
# The least time since the last change before a cut, and before a raise, which must see its effect.
CUT_EVERY_S, RAISE_EVERY_S = 1.0, 4.0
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
        self._watch = HeatWatch(highest_w)
        self._terms: tuple[float, float] | None = None
        self._asked_s = -math.inf
        self._start_job()

    @property
    def predicted_c(self) -> float | None:
        """The peak that it expects at the present draw, as far ahead as it steers."""
        model = self._watch.model
        if model is None:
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
        self._watch.see(now_s, power_w, temperature_c, limit_w)

    def ceiling_w(self, max_temperature_c: float, ceiling_w: float) -> float | None:
        """In whole watts, or at the floor. None if it does not bind below `ceiling_w`."""
        watch, terms = self._watch, (max_temperature_c, ceiling_w)
        if not -CUT_EVERY_S <= watch.now_s - self._asked_s <= STARTING_S:
            self._start_job()
        self._asked_s = watch.now_s
        is_due = watch.has_news or terms != self._terms
        if is_due and watch.now_s - self._changed_s >= CUT_EVERY_S:
            watch.has_news, self._terms = False, terms
            model, top_w = watch.model, min(ceiling_w, self._highest_w)
            # With no temperature to go by, the ceiling stays where it is.
            if model and math.isfinite(max_temperature_c + top_w):
                self._decide(model, max_temperature_c, top_w)
        held_w = self._held_w
        return held_w if held_w is not None and held_w < ceiling_w else None

    def _start_job(self) -> None:
        self._held_w: float | None = None
        self._is_backstop, self._calm_s, self._job_s = False, LEAST_CALM_S, self._watch.now_s
        self._changed_s = self._released_s = self._warm_s = -math.inf

    def _decide(self, model: ThermalModel, max_c: float, top_w: float) -> None:
        watch, held_w, highest_w = self._watch, self._held_w, self._highest_w
        now_s, likely_w, over_k = watch.now_s, watch.likely_w(), watch.reading_c - max_c
        if now_s - self._job_s < STARTING_S and likely_w < IDLE_SHARE * highest_w:
            likely_w = top_w
        # Work that its ceiling holds down may want all that it can get.
        is_held_down = held_w is not None and likely_w > CAPPED * held_w
        wanted_w = top_w if is_held_down else min(likely_w, top_w)
        unforeseen_k = LAG_READINGS * model.lag_k
        peak_c = model.forecast_c(WARNING_S, wanted_w / highest_w) + unforeseen_k
        if not self._binds(math.inf if over_k > 0 else peak_c - max_c):
            return
        in_force_w = min(held_w or top_w, top_w)
        target_c = max_c - MARGIN_K - unforeseen_k
        allowed_w = highest_w * _allowed(model, target_c, min(likely_w, in_force_w) / highest_w)
        # It goes by the draw, so that a cut that has yet to take hold is not made twice.
        plain_w = min(in_force_w, threshold_w(over_k, watch.power_w)) if over_k > 0 else math.inf
        self._move(min(allowed_w, plain_w), top_w, is_backstop=plain_w < allowed_w)

    def _binds(self, excess_k: float) -> bool:
        """Binds at once, and lets go only after a calm."""
        now_s = self._watch.now_s
        if excess_k > -RELEASE_K:
            self._warm_s = now_s
        if self._held_w is None:
            if excess_k > 0:
                is_relapse = now_s - self._released_s < MOST_CALM_S
                self._calm_s = min(2 * self._calm_s, MOST_CALM_S) if is_relapse else LEAST_CALM_S
            return excess_k > 0
        if now_s - self._warm_s <= self._calm_s:
            return True
        self._held_w, self._is_backstop = None, False
        self._changed_s = self._released_s = now_s
        return False

    def _move(self, allowed_w: float, top_w: float, is_backstop: bool) -> None:
        now_s, held_w = self._watch.now_s, self._held_w
        if held_w is not None and allowed_w > held_w:
            if now_s - self._changed_s < RAISE_EVERY_S or self._watch.missed_reading:
                return
            allowed_w = held_w + RAISE_SHARE * (allowed_w - held_w)
        # It stays just under the top until the release, or the governor would start and stop.
        next_w = max(self._floor_w, min(allowed_w, top_w - 1) // 1)
        is_at_end = next_w <= self._floor_w or allowed_w >= top_w
        if held_w is None or abs(next_w - held_w) > (0 if is_at_end else DEAD_BAND * held_w):
            self._held_w, self._changed_s, self._is_backstop = next_w, now_s, is_backstop


def _allowed(model: ThermalModel, target_c: float, draw: float) -> float:
    """The power that brings the hotspot to its target. A cut may act late, and a raise at once."""
    room_k = target_c - model.forecast_c(HORIZON_S, draw) - model.doubt_k(WARNING_S, draw)
    return draw + room_k / model.response_k(HORIZON_S if room_k > 0 else HORIZON_S - DELAY_S)
