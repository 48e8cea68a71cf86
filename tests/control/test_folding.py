"""The governor behind an inbox, as in the daemon, on jobs with more kernels than it has slots."""

import random
from types import SimpleNamespace

import pytest

from dynapower.control.governor import Conditions, Governor
from dynapower.control.planner import Goal
from dynapower.kernels.inbox import Inbox
from dynapower.kernels.mix import Kernel
from dynapower.models.ladder import Ladder, Setting
from dynapower.sim.machine import Device, Machine, drive
from dynapower.sim.score import is_over_budget
from dynapower.sim.work import Activity, Stretch, in_turn, modelled_physics, nameless_kernels

WORK_S, BUDGET, PARTS = 300, 0.05, 4


def outcome(disguise):
    """The seconds and the joules that the job took, each kernel being reported as several."""
    governor, inbox = Governor(0, Goal(BUDGET), Ladder(200, 700), Conditions("job")), Inbox()

    def step(seen):
        for mix in seen.mixes:
            usage = {
                disguise(kernel, part): (launches / PARTS, seconds / PARTS)
                for kernel, (launches, seconds) in mix.usage.items()
                for part in range(PARTS)
            }
            inbox.add(0, mix._replace(usage=usage), True, seen.now_s)
        return governor.step(seen._replace(mixes=inbox.take(seen.now_s)))

    work = Activity("work", modelled_physics(640, 80, 0.6), nameless_kernels("job"))
    machine = Machine(in_turn([Stretch(work, WORK_S)], WORK_S), [Device(Setting(700), "job")])
    drive(machine, [SimpleNamespace(step=step)], 700)
    return machine.elapsed_s, machine.devices[0].energy_j


@pytest.mark.parametrize("what_varies", ["sizes", "names"])
def test_kernels_that_never_recur_cost_neither_the_budget_nor_much_saving(what_varies):
    draw = random.Random(0)

    def disguise(kernel, _):
        number = draw.getrandbits(31)
        return kernel._replace(blocks=number) if what_varies == "sizes" else Kernel(str(number))

    _, plain_j = outcome(lambda kernel, part: kernel._replace(blocks=part + 1))
    elapsed_s, energy_j = outcome(disguise)
    assert not is_over_budget(elapsed_s, WORK_S, BUDGET)
    assert 640 * WORK_S - energy_j > 0.6 * (640 * WORK_S - plain_j) > 0
