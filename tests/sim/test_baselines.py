"""With no noise and no delay, each baseline must do just what its method says."""

import pytest

from dynapower.control.decision import Observation
from dynapower.kernels.mix import Kernel, Mix
from dynapower.models.ladder import Setting
from dynapower.sim.baselines import Depo, Zeus
from dynapower.sim.work import measured_physics
from tests.support.curves import SHAPES


def limits_tried(controller):
    physics, limits_w = measured_physics(SHAPES["cliff"].response(), ""), [700]
    for tick in range(5000):
        pace = physics(Setting(limits_w[-1]))
        mix = Mix(tick / 5, (tick + 1) / 5, {Kernel("k"): (200 * pace.speed, 0.2)})
        limit_w = controller.step(Observation(mix.end_s, pace.power_w, None, [mix])).limit_w or 700
        limits_w += [limit_w] * (limit_w != limits_w[-1])
    return limits_w


def test_zeus_sweeps_every_25_w_and_takes_the_lowest_within_the_budget():
    assert limits_tried(Zeus(200, 700, 0.05)) == [*range(700, 199, -25), 450]


def test_depo_narrows_by_the_golden_section_to_the_least_energy():
    _, *trials_w, last_w = limits_tried(Depo(200, 700))
    assert trials_w[:2] == pytest.approx([391, 509], abs=1)
    assert len(trials_w) == 8
    assert last_w == pytest.approx(460, abs=20)
