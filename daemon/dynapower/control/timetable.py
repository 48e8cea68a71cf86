"""When a job must stop being slowed, to keep its time limit and its deadline.

Times are the job's age. `lost_s` is the most that it can have been slowed by so far.
"""

import math
from typing import NamedTuple

# Slowing stops for the last part of the time limit, and of the time to a deadline.
LIMIT_SHARE, DEADLINE_SHARE = 0.1, 0.25
# Kept in hand before a deadline: for an expected runtime that is a little off, and for letting go.
RUNTIME_MARGIN, MARGIN_S = 0.03, 10.0


class Horizon(NamedTuple):
    """How long an energy budget has to last. The first of the two to come counts."""

    ends_s: float = math.inf
    # The job's length at full power.
    work_s: float | None = None
    # From here on the job will be at full power, whatever is left of the budget.
    lets_go_s: float = math.inf

    @property
    def length_s(self) -> float:
        return min(self.ends_s, self.work_s or math.inf)


class Timetable(NamedTuple):
    time_limit_s: float | None = None
    deadline_s: float | None = None
    expected_runtime_s: float | None = None

    def near_limit_from_s(self, lost_s: float) -> float:
        limit_s = self.time_limit_s
        return limit_s - max(LIMIT_SHARE * limit_s, lost_s) if limit_s else math.inf

    def at_risk_from_s(self, lost_s: float) -> float:
        deadline_s, runtime_s = self.deadline_s, self.expected_runtime_s
        if deadline_s is None:
            return math.inf
        late_s = deadline_s - max(DEADLINE_SHARE * deadline_s, lost_s)
        if runtime_s is None:
            return late_s
        if runtime_s * (1 + RUNTIME_MARGIN) + lost_s + MARGIN_S > deadline_s:
            return 0.0
        return max(late_s, runtime_s + lost_s)  # once it has outlasted what it expected

    def horizon(self, loss_rate: float) -> Horizon:
        """For a job that goes on losing that share of its time."""
        ends_s = min(self.time_limit_s or math.inf, self.deadline_s or math.inf)
        if ends_s == math.inf:
            return Horizon(work_s=self.expected_runtime_s)
        lost_s = ends_s * loss_rate / (1 + loss_rate)  # by when only as much is left
        # A job that knows its length may never be at risk, so nothing is put by for that.
        at_risk_s = math.inf if self.expected_runtime_s else self.at_risk_from_s(lost_s)
        lets_go_s = min(self.near_limit_from_s(lost_s), at_risk_s)
        return Horizon(ends_s, self.expected_runtime_s, lets_go_s)
