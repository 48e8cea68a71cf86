import math
import random

import pytest

from dynapower.models.thermal_draw import Draw
from dynapower.models.thermal_watch import HeatWatch
from dynapower.sim.heat import Cooling, Failure, HeatedGpu


def watch_over(gpu, power_w_at, seconds):
    watch, draw = HeatWatch(700), random.Random(1)
    for second in range(seconds):
        for _ in range(10):
            gpu.run(0.1, power_w_at(second))
        watch.see(second, power_w_at(second) * draw.gauss(1, 0.03), round(gpu.hotspot_c), 700)
    return watch


@pytest.mark.parametrize(("rise_k", "hotspot_s"), [(28, 1.2), (12, 3), (25, 8)])
def test_steps_in_power_teach_it_to_forecast_the_next(rise_k, hotspot_s):
    gpu = HeatedGpu(Cooling(200, 700, 25, rise_k, hotspot_s, 25, 60), Failure(), 300)
    model = watch_over(gpu, lambda second: 600 if second // 20 % 2 else 300, 300).model
    forecast_c = model.forecast_c(5, 1.0)
    for _ in range(50):
        gpu.run(0.1, 700)
    assert forecast_c == pytest.approx(gpu.hotspot_c, abs=1)
    assert -1 / math.log(1 - model.constants.hotspot_fade) == pytest.approx(hotspot_s, rel=0.35)


def test_an_hour_of_steady_work_does_not_teach_it_that_power_is_harmless():
    gpu = HeatedGpu(Cooling(200, 700, 25, 20, 2, 25, 60), Failure(), 600)
    early, late = (watch_over(gpu, lambda _: 600, seconds).model for seconds in (120, 3600))
    assert late.response_k(4) == pytest.approx(early.response_k(4), rel=0.1)
    assert late.response_k(4) > 10


def test_a_failure_shows_as_a_rise_that_no_power_explains():
    failure = Failure(start_s=100, resistance_factor=4)
    gpu = HeatedGpu(Cooling(200, 700, 25, 20, 2, 25, 40), failure, 600)
    model = watch_over(gpu, lambda _: 600, 115).model
    assert 1 < model.forecast_c(6, model.power) - gpu.hotspot_c < 4


def test_one_wild_reading_is_ignored_and_two_are_believed():
    watch = HeatWatch(700)
    for second, temperature_c in enumerate([60] * 30 + [95]):
        watch.see(second, 400, temperature_c, 700)
    assert watch.model.temperature_c == pytest.approx(60)
    watch.see(31, 400, 95, 700)
    assert watch.model.temperature_c == 95


def test_a_burst_is_remembered_for_minutes_and_then_forgotten():
    draw = Draw()
    for second in range(700):
        power = 0.9 if second < 5 else 0.4
        draw.add(second, power, power)
        if second == 250:
            assert draw.likely(second) == pytest.approx(0.9, abs=0.01)
    assert draw.likely(700) == pytest.approx(0.4)


@pytest.mark.parametrize(("first_limit", "likely"), [(0.5, 1.0), (1.0, 0.7)])
def test_freed_work_may_draw_the_new_limit_unless_it_has_shown_what_it_wants(first_limit, likely):
    draw = Draw()
    for second in range(60):
        if second in (0, 30):
            draw.limited(second, limit := 0.5 if second else first_limit)
        draw.add(second, min(0.7, limit), min(0.7, limit))
    draw.limited(60, 1.0)
    assert draw.likely(60) == pytest.approx(likely, abs=0.01)
