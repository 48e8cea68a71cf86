"""Follows the phases that a policy names, each under a controller of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from dynapower.control.account import Ledger
from dynapower.control.decision import Controller, Decision, Observation
from dynapower.control.governor import CHANGE_EVERY_S, Governor
from dynapower.control.intake import KernelPatterns
from dynapower.kernels.mix import busy_seconds
from dynapower.models.entries import Lesson

# A stage lasts until its kernels have been missing for this long...
LEAVE_AFTER_S = 5.0
# ...or for this long, if those of another stage are running.
YIELD_AFTER_S = 1.5


class Stage(NamedTuple):
    name: str | None
    controller: Controller
    kernels: Sequence[str] = ()
    ends_after_s: float | None = None
    while_busy: bool = False


class Staged:
    """A stage with kernels is entered when one of them runs. One without is entered at the start
    if it is first, and otherwise when the stage before it ends. `outside` covers the rest."""

    def __init__(self, now_s: float, stages: Sequence[Stage], outside: Controller) -> None:
        self._stages = [*stages, Stage(None, outside)]
        self._patterns = {i: KernelPatterns(s.kernels) for i, s in enumerate(stages) if s.kernels}
        self._index = self._unless_named_by_kernels(0)
        self._heard_s = self._entered_s = now_s

    @property
    def is_expectant(self) -> bool:
        may_enter = any(index != self._index for index in self._patterns)
        return may_enter or self._stages[self._index].controller.is_expectant

    def start_in(self, name: str | None) -> None:
        """For a job that is taken up in its course. Any other name stands for `outside`."""
        named = (index for index, stage in enumerate(self._stages) if stage.name == name)
        self._index = next(named, len(self._stages) - 1)

    def step(self, seen: Observation) -> Decision:
        index = self._follow(seen)
        stage = self._stages[index]
        if index != self._index:
            self._index, self._heard_s, self._entered_s = index, seen.now_s, seen.now_s
            if isinstance(stage.controller, Governor):
                stage.controller.resume(seen.now_s)
        decision = stage.controller.step(seen)
        if stage.name is None:
            return decision
        return decision._replace(phase=stage.name, reason=f"In {stage.name}: {decision.reason}")

    def ledgers(self) -> list[Ledger | None]:
        return [ledger for stage in self._stages for ledger in stage.controller.ledgers()]

    def lessons(self) -> list[Lesson]:
        return [lesson for stage in self._stages for lesson in stage.controller.lessons()]

    def _follow(self, seen: Observation) -> int:
        busy_s = {
            index: sum(
                busy_seconds({kernel: mix.usage[kernel] for kernel in patterns.among(mix)})
                for mix in seen.mixes
            )
            for index, patterns in self._patterns.items()
        }
        if busy_s.get(self._index):
            self._heard_s = seen.now_s
        if seen.now_s - self._entered_s < CHANGE_EVERY_S:
            return self._index
        missing_s = seen.now_s - self._heard_s
        has_kernels = self._index in self._patterns
        if any(busy_s.values()) and (missing_s > YIELD_AFTER_S or not has_kernels):
            return max(busy_s, key=busy_s.__getitem__)
        if has_kernels and missing_s > LEAVE_AFTER_S:
            return self._unless_named_by_kernels(self._index + 1)
        return self._index

    def _unless_named_by_kernels(self, index: int) -> int:
        return len(self._stages) - 1 if index in self._patterns else index
