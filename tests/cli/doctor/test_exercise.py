"""The measuring itself, on a modelled GPU in virtual time."""

import math
import random

import pytest

from dynapower.cli.doctor.exercise import Exercise, longest_of
from dynapower.errors import DynaPowerError
from dynapower.node.controls import Controls
from dynapower.records.journal import Journal
from tests.support.fake_gpu import FakeGpu


class LaggingGpu(FakeGpu):
    """Its clock rings and jitters, and its power is a noisy average over a second."""

    def __init__(self, delay_s, draw_w=480, has_clock=True):
        super().__init__()
        self._delay_s, self._draw_w, self._has_clock = delay_s, draw_w, has_clock
        self.now_s, self.asked = 0.0, [(-math.inf, self.limit_w)]
        self._noise = random.Random(0)

    def set_limit(self, watts):
        self.now_s += 0.03
        self.asked.append((self.now_s, watts))
        super().set_limit(watts)

    def read(self):
        power_w = sum(self._acting(self.now_s - n / 10)[1] for n in range(10)) / 10
        age_s, now_w = self._acting(self.now_s)
        ringing = 150 * math.exp(-age_s / 0.1) * math.cos(40 * min(age_s, 9))
        stray = -400 * (self._noise.random() < 0.02)
        clock_mhz = 700 + 2.5 * now_w + ringing + stray + self._noise.choice((-15, 0, 15))
        return self.reading._replace(
            power_w=power_w * self._noise.gauss(1, 0.02),
            sm_clock_mhz=clock_mhz if self._has_clock else None,
        )

    def wait(self, seconds):
        self.now_s += seconds
        return True

    def _acting(self, at_s):
        set_s, limit_w = [each for each in self.asked if each[0] + self._delay_s <= at_s][-1]
        return at_s - set_s - self._delay_s, min(limit_w, self._draw_w)


def measure(gpu, wait=None):
    with Journal.in_memory() as journal:
        controls = Controls(gpu, journal)
        return longest_of(Exercise(gpu, controls, 600, wait or gpu.wait, lambda: gpu.now_s).run())


@pytest.mark.parametrize("delay_s", [0.05, 0.7, 4.0])
def test_the_delay_is_recovered_and_no_limit_passes_the_one_found(delay_s):
    gpu = LaggingGpu(delay_s)
    timing = measure(gpu)
    assert timing.call_s == pytest.approx(0.03)
    assert delay_s <= timing.clock_settle_s <= delay_s + 0.25
    assert delay_s + 0.5 <= timing.power_settle_s <= delay_s + 1.1
    assert timing.settle_s > delay_s + 0.2
    assert (timing.changes, gpu.limit_w, max(watts for _, watts in gpu.asked)) == (6, 600, 600)


def test_with_no_clock_the_power_decides():
    timing = measure(LaggingGpu(0.5, has_clock=False))
    assert timing.clock_settle_s is None and timing.longest_s == timing.power_settle_s > 1


@pytest.mark.parametrize(
    ("gpu", "text"),
    [(LaggingGpu(0.1, draw_w=210), "too near the lowest limit"), (LaggingGpu(60), "not settled")],
)
def test_a_limit_that_shows_no_effect_gives_no_figure(gpu, text):
    with pytest.raises(DynaPowerError, match=text):
        measure(gpu)


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"pids": (1, 2)}, "another process"),
        ({"limit_w": 555.0}, "someone else"),
        ({"throttle_reasons": ("power_cap", "hardware_thermal")}, "hardware_thermal"),
    ],
)
def test_it_gives_up_at_the_first_reading_that_shows_trouble(change, text):
    gpu = LaggingGpu(0.1)

    def wait(seconds):
        if gpu.limit_w < 600:
            gpu.change(**change)
        return gpu.wait(seconds)

    with pytest.raises(DynaPowerError, match=text):
        measure(gpu, wait)
    assert gpu.now_s - gpu.asked[1][0] < 0.05
