"""The simulator must not flatter the governor."""

import numpy as np
import pytest

from dynapower.kernels.mix import Kernel
from dynapower.models.ladder import Setting
from dynapower.sim.machine import Device, Machine
from dynapower.sim.work import Activity, Launches, Stretch, in_turn, measured_physics
from tests.support.curves import SHAPES

PHYSICS = measured_physics(SHAPES["smooth"].response(), "seed")


def test_what_is_seen_is_as_noisy_and_late_as_documented():
    work = Activity("work", PHYSICS, [Launches(Kernel("k"), 1000, 1.0)])
    machine = Machine(in_turn([Stretch(work, 1e5)], 1e5), [Device(Setting(700), "seed")])
    seen = [machine.tick()[0] for _ in range(50_000)]
    rates = np.array([mix.usage[Kernel("k")][0] / 200 for each in seen for mix in each.mixes])[::5]
    white = np.diff(rates).std() / 2**0.5
    assert white == pytest.approx(0.02, rel=0.05)
    assert (rates.var() - white**2) ** 0.5 == pytest.approx(0.01, rel=0.2)
    assert 0.02 < np.std([each.power_w for each in seen]) / 680 <= 0.03
    assert 0.7 < max(each.now_s - mix.end_s for each in seen for mix in each.mixes) <= 1
    clocks_mhz = {each.clock_mhz for each in seen}
    assert len(clocks_mhz) > 2
    assert all(mhz % 15 == 0 for mhz in clocks_mhz)


def test_the_clock_falls_one_to_four_times_as_fast_as_progress():
    paces = [PHYSICS(Setting(limit_w)) for limit_w in range(250, 651, 50)]
    factors = [np.log(pace.clock_mhz / 1530) / np.log(pace.speed) for pace in paces]
    assert 1 <= min(factors) < 0.9 * max(factors) <= 3.6
