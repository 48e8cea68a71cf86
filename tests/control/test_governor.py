"""The governor against simulated jobs. `make bench` does the same at full size."""

import math
from itertools import pairwise

import pytest

from dynapower.control.governor import Conditions, Governor
from dynapower.control.planner import Goal
from dynapower.models.ladder import Ladder, Setting
from dynapower.records.store import ModelStore
from dynapower.sim.machine import Device, Machine, drive
from dynapower.sim.replay import CurveJob, replay
from dynapower.sim.score import is_over_budget
from dynapower.sim.work import Activity, Stretch, in_turn, modelled_physics, nameless_kernels
from tests.support.curves import SHAPES

BALANCED = Goal(0.05)


def outcome(*shapes, goal=BALANCED, work_s=600, seed=0, turn_s=60):
    job = CurveJob([SHAPES[shape] for shape in shapes], work_s, turn_s)
    return replay(job, goal, "governor", seed, 1)[0], job.oracle_saving(goal)


def mean_limit_w(timeline, since_s=0, until_s=math.inf, activity=None):
    spans = [
        (min(end_s, until_s) - max(start_s, since_s), limit_w)
        for (start_s, limit_w, name), (end_s, *_) in pairwise(timeline)
        if activity in (None, name) and end_s > since_s and start_s < until_s
    ]
    return sum(seconds * limit_w for seconds, limit_w in spans) / sum(s for s, _ in spans)


def governed(stretches, work_s, library=None, delay_s=(0.2, 2.0), job_id="job"):
    device = Device(Setting(700), job_id, delay_s=delay_s)
    machine = Machine(in_turn(stretches, work_s), [device])
    governor = Governor(0, BALANCED, Ladder(200, 700), Conditions(job_id), library)
    drive(machine, [governor], 700)
    return machine, governor


def activity(sensitivity, kernels):
    return Activity("work", modelled_physics(640, 80, sensitivity), kernels)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("budget", "work_s"), [(0.02, 600), (0.05, 60), (0.1, 600)])
def test_the_budget_is_kept_and_no_energy_is_wasted(shape, budget, work_s):
    for seed in range(3):
        result, _ = outcome(shape, goal=Goal(budget), work_s=work_s, seed=seed)
        assert not is_over_budget(result.elapsed_s, work_s, budget)
        assert result.saving > -0.02


@pytest.mark.parametrize("shape", ["smooth", "gentle", "flat", "cliff"])
def test_an_unknown_job_comes_close_to_hindsight_and_knows_it(shape):
    result, oracle_saving = outcome(shape, work_s=3600)
    assert result.saving > 0.88 * oracle_saving
    assert result.reported_saving == pytest.approx(result.saving, abs=0.015)


def test_a_short_jobs_report_covers_its_last_seconds():
    results = [outcome("smooth", goal=Goal(math.inf), work_s=40, seed=s)[0] for s in range(20)]
    assert abs(sum(each.reported_slowdown - each.slowdown for each in results)) / 20 < 0.007


def test_a_job_below_the_lowest_limit_is_never_capped():
    assert outcome("low-draw")[0].timeline == [(0, 700, "low-draw")]


def test_with_no_bound_it_stops_where_energy_rises_again():
    assert outcome("cliff", goal=Goal(math.inf), work_s=1200)[0].slowdown < 0.03


def test_the_objective_and_the_host_change_the_limit():
    goals = Goal(math.inf), Goal(math.inf, "ed2p"), Goal(math.inf, host_power_w=2000)
    energy, ed2p, hosted = (outcome("smooth", goal=goal)[0].slowdown for goal in goals)
    assert energy > 1.5 * max(ed2p, hosted)


def test_each_phase_gets_its_own_limit_and_together_they_beat_any_single_one():
    result, oracle_saving = outcome("smooth", "gentle", work_s=1800)
    smooth_w, gentle_w = (
        mean_limit_w(result.timeline, 600, activity=n) for n in ("smooth", "gentle")
    )
    assert gentle_w < 0.75 * smooth_w
    assert result.saving > oracle_saving


def test_phases_too_short_to_follow_are_one():
    result, _ = outcome("smooth", "gentle", turn_s=0.7)
    limits_w = [limit_w for _, limit_w, _ in result.timeline]
    assert sum(before != after for before, after in pairwise(limits_w)) < 150
    assert result.saving > 0.08
    assert not is_over_budget(result.elapsed_s, 600, 0.05)


def test_the_limit_changes_at_most_twice_a_second_unless_it_rolls_back():
    turns = [Stretch(activity(0.2 * n, nameless_kernels(str(n))), 4 + n) for n in (1, 2, 4)]
    changes_s = governed(turns, 600)[0].devices[0].changes_s
    assert len(changes_s) > 50
    assert min(third - first for first, third in zip(changes_s, changes_s[2:], strict=False)) >= 0.5


def test_a_limit_that_is_slower_to_settle_than_assumed_breaks_no_budget():
    machine, _ = governed([Stretch(activity(0.8, nameless_kernels("a")), 900)], 900, delay_s=(3, 4))
    assert not is_over_budget(machine.elapsed_s, 900, 0.05)


@pytest.mark.parametrize("is_the_same_program", [True, False])
def test_known_kernels_start_near_their_best(is_the_same_program):
    first, second = nameless_kernels("a"), nameless_kernels("b")
    halves = [each._replace(busy_share=each.busy_share / 2) for each in first + second]
    later = [Stretch(activity(0.1, first if is_the_same_program else halves), 60)]
    with ModelStore.in_memory() as store:
        for kernels in (first, second):
            store.learn("gpu", governed([Stretch(activity(0.1, kernels), 300)], 300)[1].lessons())
        cold, warm = (governed(later, 60, each)[0] for each in (None, store.library("gpu")))
    assert warm.devices[0].energy_j < 0.95 * cold.devices[0].energy_j
