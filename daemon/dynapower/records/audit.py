"""The audit log: who changed what, from what to what, and why."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

Value = float | str | None

MOST_WAITING = 10_000


class Act(NamedTuple):
    at_s: float
    who: str
    what: str
    target: str | None
    before: Value
    after: Value
    why: str
    is_dry_run: bool


class Audit:
    def __init__(self, now: Callable[[], float] = time.time) -> None:
        self._now = now
        # What is not on the disk. With no folder that is everything, oldest first.
        self.unwritten: deque[Act] = deque(maxlen=MOST_WAITING)

    def note(
        self,
        who: str,
        what: str,
        target: str | None = None,
        before: Value = None,
        after: Value = None,
        why: str = "",
        *,
        is_dry_run: bool = False,
    ) -> None:
        """For what has just been done, or would have been. It never raises, on any thread.

        "power_limit" (in W) and "clock_ceiling" (in MHz) are changes to the GPU whose UUID is the
        `target`. Any other `what` is an administrator's act, and is kept apart from those.
        """
        self.unwritten.append(Act(self._now(), who, what, target, before, after, why, is_dry_run))
