"""A controller that never changes its mind."""

from dynapower.control.account import Ledger
from dynapower.control.decision import Decision, Observation
from dynapower.models.entries import Lesson


class Steady:
    """Holds one decision: a fixed limit, or none. With no reference, it estimates nothing."""

    is_expectant = False

    def __init__(self, decision: Decision) -> None:
        self.decision = decision

    def step(self, seen: Observation) -> Decision:
        return self.decision

    def ledgers(self) -> list[Ledger | None]:
        return [None]

    def lessons(self) -> list[Lesson]:
        return []
