from functools import partial

import pytest

from dynapower.control.planner import Goal
from dynapower.sim.scenarios import SCENARIOS, timeline
from dynapower.sim.timelines import read_timeline
from dynapower.sim.trial import run_trial
from tests.support.needs import need_data


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_scenario_keeps_the_budget_and_saves(name):
    trial = run_trial(name, SCENARIOS[name], Goal(0.05), 900, seed=0)
    assert not trial.is_over_budget
    assert trial.saving > 0.03


def test_a_server_gets_full_power_back_before_its_queue_runs_away():
    trial = run_trial("server", SCENARIOS["server"], Goal(0.1), 1800, seed=0)
    assert trial.p99_latency_s < 1.5 * trial.unmanaged_p99_latency_s


def test_real_timelines_keep_the_budget():
    paths = sorted(need_data("traces").glob("*.csv.gz"))
    assert paths
    for path in paths:
        trial = run_trial(
            path.name, partial(timeline, read_timeline(path)), Goal(0.05), 300, seed=0
        )
        assert not trial.is_over_budget
        assert trial.saving > -0.02
