"""Follows the phases that a policy names, each under a controller of its own."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from dynapower.control.account import Ledger
from dynapower.control.decision import Controller, Decision, Observation
from dynapower.control.governor import CHANGE_EVERY_S, Governor
from dynapower.control.phases import TOO_SHORT_S
from dynapower.control.signs import Follower
from dynapower.control.steady import Steady
from dynapower.kernels.mix import Mix
from dynapower.models.entries import Lesson

# After this many named phases in a row that are too short to follow, one rule covers them all.
HASTY_AFTER = 4


class Stage(NamedTuple):
    name: str | None
    controller: Controller
    kernels: Sequence[str] = ()
    ends_after_s: float | None = None
    while_busy: bool = False
    starts_on: Sequence[str] = ()
    max_slowdown: float | None = None


class Staged:
    """The job is in the stage that it has named, or else in the one that it shows signs of.
    `outside` covers the rest."""

    def __init__(self, now_s: float, stages: Sequence[Stage], outside: Controller) -> None:
        self._stages = [*stages, Stage(None, outside)]
        self._indices = {stage.name: index for index, stage in enumerate(stages)}
        self._follower = Follower(now_s, stages)
        self._index = len(stages)
        self._decision: Decision | None = None
        self._entered_s = self._changed_s = -math.inf
        self._unread: list[Mix] = []
        # The stage that is named now, since when, and the short ones that came before it.
        self._named: int | None = None
        self._named_s = -math.inf
        self._turns: deque[int] = deque(maxlen=8 * HASTY_AFTER)
        self._wanted = self._index

    @property
    def is_expectant(self) -> bool:
        may_enter = self._named is None and self._follower.awaits_kernels
        return may_enter or self._stages[self._index].controller.is_expectant

    def start_in(self, name: str | None) -> None:
        """For a job that is taken up in its course. Any other name stands for `outside`."""
        self._follower.start_in(self._indices.get(name, len(self._indices)))

    def step(self, seen: Observation) -> Decision:
        now_s, before = seen.now_s, self._decision
        index = self._choose(seen)
        # A governor would change the limit again at once, so its first step stands for a while.
        if before and now_s - self._entered_s < CHANGE_EVERY_S:
            self._unread += seen.mixes
            return before
        if self._unread:
            seen, self._unread = seen._replace(mixes=[*self._unread, *seen.mixes]), []
        if index != self._index and now_s - self._changed_s >= CHANGE_EVERY_S:
            self._index, self._entered_s = index, now_s
            if before and isinstance(controller := self._stages[index].controller, Governor):
                controller.resume(now_s)
        stage = self._stages[self._index]
        decision = stage.controller.step(seen)
        if not before or _setting(decision) != _setting(before):
            self._changed_s = now_s
        if stage.name is not None:
            aside = ", for phases too short to follow" * (len(self._turns) >= HASTY_AFTER)
            reason = f"In {stage.name}{aside}: {decision.reason}"
            decision = decision._replace(phase=stage.name, reason=reason)
        self._decision = decision
        return decision

    def ledgers(self) -> list[Ledger | None]:
        return [ledger for stage in self._stages for ledger in stage.controller.ledgers()]

    def lessons(self) -> list[Lesson]:
        return [lesson for stage in self._stages for lesson in stage.controller.lessons()]

    def _choose(self, seen: Observation) -> int:
        named = self._indices.get(seen.named_phase)
        if named is not None:
            self._follower.drop_opening()
        # It watches all along, so as to know where the job is when the name is withdrawn.
        shown = self._follower.follow(seen)
        if seen.now_s - self._named_s >= TOO_SHORT_S:
            self._turns.clear()
        elif named != self._named:
            self._turns.append(self._wanted)
        if named != self._named:
            self._named, self._named_s = named, seen.now_s
        self._wanted = shown if named is None else named
        if len(self._turns) < HASTY_AFTER:
            return self._wanted
        return min(sorted({*self._turns, self._wanted}), key=self._harshness)

    def _harshness(self, index: int) -> tuple[int, float]:
        """A budget is a promise, so the smallest comes first. Then comes the highest limit."""
        stage = self._stages[index]
        if not isinstance(stage.controller, Steady):
            return 0, math.inf if stage.max_slowdown is None else stage.max_slowdown
        if stage.name is None:  # a gap between two names says nothing of what the job wants
            return 2, 0.0
        return 1, -(stage.controller.decision.limit_w or math.inf)


def _setting(decision: Decision) -> tuple[float | None, int | None]:
    return decision.limit_w, decision.clock_mhz
