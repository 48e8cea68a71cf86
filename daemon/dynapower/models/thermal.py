"""A GPU's heat as two RC nodes, hotspot and sink, fitted as it runs by an extended Kalman filter.

Such a network answers a step in power with two rises that die away, one in seconds and one in
minutes. The filter follows the rate of each, so it needs no inlet temperature, and steady work,
which says nothing of the constants, leaves them alone. A cooling failure is a slow rise that no
step in power explains. Power is a share of the GPU's highest limit, so one prior suits every size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Constants(NamedTuple):
    """A node's gain is its first second's rise at full power, in K. Its fade is 1 / tau, nearly."""

    hotspot_gain: float
    hotspot_fade: float
    sink_gain: float
    sink_fade: float


PRIOR = Constants(6.0, 0.3, 0.5, 0.015)
PRIOR_SD = Constants(5.0, 0.2, 0.4, 0.01)
LEAST = Constants(0.6, 0.06, 0.05, 0.002)
MOST = Constants(30.0, 0.8, 3.0, 0.06)
# A hotspot with little mass both heats and settles quickly.
HOTSPOT_CORRELATION = 0.7
# How far the hotspot may stand above the sink at full power, in K.
LEAST_RISE_K, MOST_RISE_K = 5.0, 60.0
# The constants are about as uncertain as the prior after this long without a step in power.
MEMORY_S = 20_000.0
# Only a step of this share of the power teaches the constants, and for this long. Noise in the
# readings moves no temperature, so over hours it would teach that power does not heat.
TEACHING_STEP, TEACHING_S = 0.18, 40.0
# How fast either node may be warming when first seen, in K/s, even with no load.
FIRST_RATE_SD = 0.3
# Readings are whole degrees.
READING_VARIANCE = 0.12
# How the sink's rate wanders, in K/s over a second: always, and for each K of lasting error.
CALM_DRIFT, ALARMED_DRIFT = 0.025, 0.3
# The newest reading's share in the lasting error, and how much of that is put down to rounding.
ERROR_WEIGHT, ROUNDING_K = 0.4, 0.25
# A reading this far from the forecast is a glitch, unless the next agrees with it.
GLITCH_K, GLITCH_SDS = 6.0, 5.0


class ThermalModel:
    def __init__(self, temperature_c: float, power: float) -> None:
        self.constants = PRIOR
        self.restart(temperature_c, power)

    def restart(self, temperature_c: float, power: float) -> None:
        """For when the past is unknown: the work may have only just begun."""
        self.temperature_c, self.power = temperature_c, power
        self._hotspot_rate = self._sink_rate = self._lasting_error_k = 0.0
        self._was_glitch = False
        self._usual_power, self._teaching_s = power, TEACHING_S
        sds = (
            READING_VARIANCE**0.5,
            FIRST_RATE_SD + power * PRIOR.hotspot_gain / 2,
            FIRST_RATE_SD,
            *PRIOR_SD,
        )
        rows = [[sd * sd if i == j else 0.0 for j in range(len(sds))] for i, sd in enumerate(sds)]
        rows[3][4] = rows[4][3] = HOTSPOT_CORRELATION * sds[3] * sds[4]
        # Of the temperature, the hotspot's rate, the sink's rate, and then the constants.
        self._covariance = rows

    def forecast_c(self, seconds: float, power: float) -> float:
        """The temperature after `seconds` at a steady `power`."""
        hotspot_gain, hotspot_fade, sink_gain, sink_fade = self.constants
        step = power - self.power
        return (
            self.temperature_c
            + (self._hotspot_rate + hotspot_gain * step) * _span(hotspot_fade, seconds)
            + (self._sink_rate + sink_gain * step) * _span(sink_fade, seconds)
        )

    def response_k(self, seconds: float) -> float:
        """How much warmer a step of full power leaves the hotspot after `seconds`."""
        hotspot_gain, hotspot_fade, sink_gain, sink_fade = self.constants
        return hotspot_gain * _span(hotspot_fade, seconds) + sink_gain * _span(sink_fade, seconds)

    def doubt_k(self, seconds: float, power: float) -> float:
        """Roughly the forecast's standard deviation. Only a step up adds to it."""
        gain, fade, _, sink_fade = self.constants
        fast, slow = _span(fade, seconds), _span(sink_fade, seconds)
        by_gain = max(0.0, power - self.power) * fast
        by_fade = -by_gain * gain * fast / 2
        t, u, v, w, x, _, _ = [
            t + u * fast + v * slow + w * by_gain + x * by_fade
            for t, u, v, w, x, _, _ in self._covariance
        ]
        return math.sqrt(max(0.0, t + u * fast + v * slow + w * by_gain + x * by_fade))

    @property
    def lag_k(self) -> float:
        """How much hotter than forecast the last few readings were, beyond their rounding."""
        return max(0.0, self._lasting_error_k - ROUNDING_K)

    def advance(self, seconds: float, power: float, power_variance: float) -> None:
        """Moves on by about a second, in which the mean power was `power`."""
        hotspot_gain, hotspot_fade, sink_gain, sink_fade = self.constants
        step, self.power = power - self.power, power
        fast, slow = self._hotspot_rate + hotspot_gain * step, self._sink_rate + sink_gain * step
        fast_span, slow_span = _span(hotspot_fade, seconds), _span(sink_fade, seconds)
        fast_kept, slow_kept = 1 - hotspot_fade * fast_span, 1 - sink_fade * slow_span
        self.temperature_c += fast * fast_span + slow * slow_span
        self._hotspot_rate, self._sink_rate = fast * fast_kept, slow * slow_kept
        if not self._is_teaching(seconds, power):
            step = fast = slow = 0.0

        def moved(row: Sequence[float]) -> list[float]:
            level, d_fast, d_slow, d_gain, d_fade, d_sink_gain, d_sink_fade = row
            d_fast += step * d_gain
            d_slow += step * d_sink_gain
            return [
                level + d_fast * fast_span + d_slow * slow_span,
                d_fast * fast_kept - d_fade * fast * fast_span,
                d_slow * slow_kept - d_sink_fade * slow * slow_span,
                d_gain,
                d_fade,
                d_sink_gain,
                d_sink_fade,
            ]

        rows = self._covariance = list(map(moved, zip(*map(moved, self._covariance), strict=True)))
        # An error in the power is a bump in the temperature, which then fades.
        bump = power_variance * (hotspot_gain * fast_span) ** 2
        rows[0][0] += bump
        rows[0][1] -= bump * hotspot_fade
        rows[1][0] -= bump * hotspot_fade
        rows[1][1] += bump * hotspot_fade**2
        alarm_k = max(0.0, abs(self._lasting_error_k) - ROUNDING_K)
        rows[2][2] += seconds * (CALM_DRIFT**2 + (ALARMED_DRIFT * alarm_k) ** 2)
        for index, sd in enumerate(PRIOR_SD, 3):
            rows[index][index] += seconds * max(0.0, sd * sd - rows[index][index]) / MEMORY_S

    def correct(self, temperature_c: float) -> None:
        first = self._covariance[0]
        error_k, variance = temperature_c - self.temperature_c, first[0] + READING_VARIANCE
        if abs(error_k) > GLITCH_K and error_k**2 > GLITCH_SDS**2 * variance:
            if self._was_glitch:
                self.restart(temperature_c, self.power)
            else:
                self._was_glitch = True
            return
        self._was_glitch = False
        surprise_k = error_k * (READING_VARIANCE / variance) ** 0.5
        self._lasting_error_k += ERROR_WEIGHT * (surprise_k - self._lasting_error_k)
        weight = error_k / variance
        self.temperature_c += first[0] * weight
        self._hotspot_rate += first[1] * weight
        self._sink_rate += first[2] * weight
        self.constants = _plausible(
            [value + tie * weight for value, tie in zip(self.constants, first[3:], strict=True)]
        )
        # Written out, since loops here would cost more than all the rest of the guard.
        a, b, c, d, e, f, g = [tie / variance for tie in first]
        self._covariance = [
            [t - t * a, u - t * b, v - t * c, w - t * d, x - t * e, y - t * f, z - t * g]
            for t, u, v, w, x, y, z in self._covariance
        ]

    def _is_teaching(self, seconds: float, power: float) -> bool:
        usual = self._usual_power
        is_step = abs(power - usual) > TEACHING_STEP * max(power, usual)
        self._teaching_s = TEACHING_S if is_step else self._teaching_s - seconds
        self._usual_power += (power - usual) / 10
        return self._teaching_s > 0


def _span(fade: float, seconds: float) -> float:
    """How many first seconds' worth a fading rate adds up to."""
    kept: float = (1 - fade) ** seconds
    return (1 - kept) / fade


def _plausible(values: Sequence[float]) -> Constants:
    gain, fade, sink_gain, sink_fade = map(min, map(max, values, LEAST), MOST)
    gain = min(max(gain, LEAST_RISE_K * fade), MOST_RISE_K * fade)
    return Constants(gain, fade, sink_gain, sink_fade)
