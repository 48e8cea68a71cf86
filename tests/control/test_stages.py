from itertools import groupby, pairwise

import pytest

from dynapower.control.decision import Decision, Observation
from dynapower.control.stages import Stage, Staged
from dynapower.control.steady import Steady
from dynapower.kernels.mix import Kernel, Mix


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
