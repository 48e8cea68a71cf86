from itertools import groupby, pairwise

import pytest

from dynapower.control.decision import Decision, Observation
from dynapower.control.governor import Conditions, Governor
from dynapower.control.planner import Goal
from dynapower.control.stages import Stage, Staged
from dynapower.control.steady import Steady
from dynapower.kernels.mix import Kernel, Mix
from dynapower.models.ladder import Ladder, Setting
from dynapower.sim.machine import Device, Machine
from tests.support.virtual_node import work


def fixed(name, limit_w, **signs):
    return Stage(name, Steady(Decision(limit_w, "fixed", "It is fixed.")), **signs)


class Run:
    def __init__(self, *stages):
        self.staged = Staged(0.0, stages, Steady(Decision(None, "observed", "Left as found.")))
        self.now_s, self.decisions = 0.0, []

    def go(self, seconds, kernels="", busy=None, named=None):
        """The phases that it was in meanwhile. Kernels keep the GPU busy."""
        start = len(self.decisions)
        utilization = float(bool(kernels)) if busy is None else busy
        for _ in range(round(seconds / 0.2)):
            now_s = self.now_s = self.now_s + 0.2
            usage = {Kernel(name): (10, 0.1) for name in kernels.split()}
            mixes = [Mix(now_s - 0.2, now_s, usage)] if usage else []
            seen = Observation(now_s, 300, 1500, mixes, False, utilization, named)
            self.decisions.append(self.staged.step(seen))
        return [phase for phase, _ in groupby(each.phase for each in self.decisions[start:])]

    @property
    def shortest_hold_s(self):
        pairs = enumerate(pairwise(self.decisions))
        changes = [tick for tick, (old, new) in pairs if old.limit_w != new.limit_w]
        return 0.2 * min(later - earlier for earlier, later in pairwise([-1, *changes]))


@pytest.fixture
def training():
    return Run(
        fixed("setup", 240),
        fixed("train", 500, kernels=["*grad*"]),
        fixed("evaluate", 300),
        fixed("save", 200),
    )


def test_a_named_phase_holds_whatever_runs_and_then_the_kernels_decide(training):
    assert training.go(5, named="save") == ["save"]
    assert training.go(20, "wgrad", named="save") == ["save"]
    assert not training.staged.is_expectant
    assert training.go(5, "wgrad") == ["train"]
    assert training.go(20, named="train") == ["train"]
    assert training.go(5) == ["evaluate"]


@pytest.mark.parametrize("name", ["setup", "save"])
def test_a_job_that_has_named_a_phase_does_not_go_back_to_its_first(training, name):
    assert training.go(5) == ["setup"]
    assert training.go(5, named=name) == [name]
    assert training.go(5) == [None]


def test_a_name_that_outlived_a_restart_ends_when_it_is_withdrawn(training):
    training.staged.start_in("save")
    assert training.go(5, named="save") == ["save"]
    assert training.go(5) == [None]


def test_a_few_short_phases_are_each_followed(training):
    names = ["setup", "save", "train", "save"]
    assert [training.go(1, named=name) for name in names] == [[name] for name in names]


@pytest.mark.parametrize("turn_s", [0.2, 0.6, 2])
def test_names_in_quick_turns_share_the_highest_of_their_limits(training, turn_s):
    for _ in range(3):
        for name in ("save", "evaluate", None):
            training.go(turn_s, named=name)
    assert training.shortest_hold_s >= 0.5
    for name in ("save", "evaluate", None) * 20:
        assert training.go(turn_s, named=name) == ["evaluate"]
    assert "too short to follow" in training.decisions[-1].reason
    assert training.go(5, named="save") == ["evaluate", "save"]


@pytest.fixture
def md():
    return Run(
        fixed("start", 240, starts_on=["dummy"]),
        fixed("loop", 500, kernels=["force"], ends_after_s=3, while_busy=True),
        fixed("after", 300),
    )


def test_a_start_holds_kernels_of_its_own_and_comes_back_on_its_cue(md):
    assert md.go(1) + md.go(0.2, "dummy") + md.go(20, "plan fft") == ["start"] * 3
    assert md.go(5, "force fft") == ["loop"]
    assert md.go(0.2, "dummy") + md.go(1, "force") + md.go(4) == ["loop"] * 3 + ["after"]
    assert md.go(0.2, "dummy") + md.go(20) == ["start"] * 2
    assert md.go(5, "force") == ["loop"]
    assert md.go(0.2, "dummy") + md.go(20) == ["loop", "loop", "start"]


@pytest.mark.parametrize("kernels", ["", "rmsd"])
def test_a_phase_outlasts_a_pause_and_ends_when_it_says(md, kernels):
    md.go(5, "force")
    assert md.go(2.8, kernels) + md.go(1, "force") + md.go(2.8, kernels) == ["loop"] * 3
    md.go(0.4, kernels)
    assert md.go(100, kernels) == ["after"]
    assert md.go(1, "force") == ["loop"]


@pytest.mark.parametrize(("ends_after_s", "lasts_s"), [(None, 1.2), (20, 19.6)])
def test_another_phases_kernels_end_one_early_unless_it_sets_a_time(ends_after_s, lasts_s):
    run = Run(
        fixed("a", 300, kernels=["a"], ends_after_s=ends_after_s), fixed("b", 400, kernels=["b"])
    )
    assert run.go(1) + run.go(5, "a") + run.go(5, "a b") == [None, "a", "a"]
    assert run.go(lasts_s, "b") + run.go(1, "b") == ["a", "a", "b"]
    assert run.go(4.6) + run.go(1) == ["b", "b", None]


def test_with_no_records_a_busy_gpu_stands_for_the_kernels(md):
    assert md.go(3) + md.go(1, busy=1) + md.go(5) + md.go(9, busy=0.03) == ["start"] * 4
    for _ in range(3):
        md.go(0.6, busy=0.3)
        md.go(0.4)
    assert md.go(100, busy=0.3) + md.go(2) + md.go(5, busy=0.9) == ["loop"] * 3
    assert md.go(4) + md.go(3, busy=1) == ["loop", "after", "after", "loop"]


def test_one_long_kernel_is_not_untraced_work_but_a_probe_that_stops_is(md):
    assert md.go(1, "plan") + md.go(5, busy=1) + md.go(1, "plan") == ["start"] * 3
    assert md.go(1, "force") + md.go(100, busy=1) == ["loop"] * 2


@pytest.mark.parametrize("kernels", ["", "force"])
def test_a_policy_that_starts_in_mid_loop_skips_the_start(md, kernels):
    assert md.go(0.4, busy=1) + md.go(3, kernels, busy=1) == [None, None, "loop"]


def test_a_start_does_not_hold_down_work_that_no_pattern_knows(md):
    assert md.go(1) + md.go(59, "renamed") + md.go(100, "renamed") == ["start"] * 3 + [None]


def governed(name, budget):
    governor = Governor(0.0, Goal(budget), Ladder(200, 600), Conditions("1"))
    return Stage(name, governor, max_slowdown=budget)


@pytest.mark.parametrize("turn_s", [0.4, 1, 3, 6, 30])
def test_a_budget_is_kept_however_often_the_job_names_its_phases(turn_s):
    """Quick turns are all under the smallest budget. Slow ones each have their own."""
    staged = Staged(0.0, [governed("loose", 0.2), governed("tight", 0.03)], fixed("", 600)[1])
    machine = Machine(work("even", 900), [Device(Setting(600), "1")], 0.0)
    asked, phases, changes_s = None, [], []
    while not machine.is_done:
        named = ("loose", "tight")[int(machine.elapsed_s / turn_s + 0.01) % 2]
        decision = staged.step(machine.tick()[0]._replace(named_phase=named))
        phases.append(decision.phase)
        if (limit_w := decision.limit_w or 600) != asked:
            machine.ask(machine.devices[0], Setting(asked := limit_w))
            changes_s += [machine.elapsed_s] * (decision.cause != "rollback")
    is_hasty = turn_s < 4
    assert phases.count("tight") / len(phases) == pytest.approx(1 if is_hasty else 0.5, abs=0.03)
    assert machine.elapsed_s < 900 * (1.03 if is_hasty else 1.115) + 3
    assert machine.devices[0].energy_j < 0.97 * 900 * 590
    assert min(later - earlier for earlier, later in pairwise(changes_s)) >= 0.5
