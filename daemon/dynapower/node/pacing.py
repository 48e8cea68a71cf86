"""Follows one job on one GPU against its time limit, its deadline and its energy budget."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from dynapower.control import account
from dynapower.control.account import Ledger
from dynapower.control.decision import Observation
from dynapower.control.pacer import Brief, Gauge, Pace, Pacer
from dynapower.control.timetable import Timetable
from dynapower.node.steering import Bounds, Terms

Haste = Literal["deadline", "time_limit"]

# Slurm gives a time limit a little differently each time. A haste lasts unless it moves this much.
REPRIEVE_S = 30.0
# Terms that a job had only before this age, while its facts came in, are not reported on.
PASSING_S = 5.0


@dataclass(frozen=True)
class Given:
    """A job's own terms, as they hold on this GPU."""

    cap_w: float | None = None
    clock_mhz: int | None = None
    deadline_s: float | None = None
    # This GPU's part of the energy budget, and why that is only reported on.
    share_j: float | None = None
    unpaced: str | None = None

    def over(self, earlier: "Given") -> "Given":
        """The summary may come after the job has withdrawn them, so the last of each is kept."""
        budgeted = self if self.share_j else earlier
        return Given(
            self.cap_w or earlier.cap_w,
            self.clock_mhz or earlier.clock_mhz,
            self.deadline_s or earlier.deadline_s,
            budgeted.share_j,
            budgeted.unpaced,
        )


@dataclass(frozen=True)
class Course:
    """How the job stands, as of the last review."""

    # The most that it can have been slowed by. It never falls, so that no decision is taken back.
    lost_s: float = 0.0
    # The part that no governor accounts for, by the SM clock, and its share of each second now.
    clock_lost_s: float = 0.0
    loss_rate: float = 0.0
    given: Given = Given()
    pace: Pace | None = None

    def unwatched(self, seconds: float) -> "Course":
        lost_s = self.clock_lost_s + seconds * self.loss_rate
        return replace(self, clock_lost_s=lost_s, loss_rate=0.0)


class Pacing:
    def __init__(self, course: Course) -> None:
        self.course = course
        self.pacer: Pacer | None = None
        # Nothing needs a look before this time.
        self.hurries_at_s = math.inf
        self.haste: Haste | None = None
        self._at_s: dict[Haste, float] = {}
        self._clock_lost_s, self._loss_rate = course.clock_lost_s, 0.0

    def count(self, seconds: float, loss_rate: float) -> None:
        """For a tick in which something other than a governor slowed the job."""
        self._clock_lost_s += seconds * loss_rate
        self._loss_rate = max(self._loss_rate, loss_rate)

    def look(self, now_s: float) -> None:
        self.haste = next((why for why, at_s in self._at_s.items() if now_s >= at_s), None)

    def rest(self) -> None:
        if self.pacer:
            self.pacer.rest()

    def see(self, seen: Observation, gauge: Gauge) -> None:
        """A change of pace is published at once."""
        if self.pacer:
            self.pacer.see(seen, gauge)
            if self.pacer.pace is not self.course.pace:
                self.course = replace(self.course, pace=self.pacer.pace)

    def review(
        self,
        now_s: float,
        terms: Terms,
        bounds: Bounds,
        ledgers: Iterable[Ledger | None],
        suspended_s: float,
    ) -> None:
        course, timetable, start_s = self.course, _timetable(terms), terms.started_s
        lost_s = max(course.lost_s, self._clock_lost_s + account.most_lost_s(ledgers))
        # Slurm puts off the end of a job that it suspends. Nobody puts off a deadline.
        self._at_s = {
            "deadline": start_s + timetable.at_risk_from_s(lost_s + suspended_s),
            "time_limit": start_s + timetable.near_limit_from_s(_alike(lost_s, terms, now_s)),
        }
        if self.haste and self._at_s[self.haste] < now_s + REPRIEVE_S:
            self._at_s[self.haste] = min(now_s, self._at_s[self.haste])
        self.hurries_at_s = min(self._at_s.values())
        self.look(now_s)
        age_s, given = max(1.0, now_s - start_s), _given(terms, bounds)
        if given.share_j:
            floor_w = bounds.ceiling_w if given.unpaced else bounds.floor_w
            horizon, has_governor = timetable.horizon(lost_s / age_s), bool(terms.policy.budgets)
            self._brief(Brief(given.share_j, horizon, floor_w, bounds.ceiling_w, has_governor))
        else:
            self.pacer = None
        given = given if age_s < PASSING_S else given.over(course.given)
        pace = self.pacer.pace if self.pacer else None
        self.course = Course(lost_s, self._clock_lost_s, self._loss_rate, given, pace)
        self._loss_rate = 0.0

    def _brief(self, brief: Brief) -> None:
        pace = self.course.pace or Pace(lost_s=self.course.lost_s)
        if brief.floor_w >= brief.ceiling_w:
            pace = replace(pace, limit_w=None)
        self.pacer = self.pacer or Pacer(brief, pace)
        self.pacer.brief, self.pacer.pace = brief, pace


def _given(terms: Terms, bounds: Bounds) -> Given:
    budget_j = terms.policy.energy_budget
    return Given(
        bounds.cap_w,
        bounds.clock_mhz,
        terms.policy.deadline,
        budget_j and budget_j / terms.gpu_count,
        _why_unpaced(terms) if budget_j else None,
    )


def _why_unpaced(terms: Terms) -> str | None:
    policy = terms.policy
    if any(budget < math.inf for budget in policy.budgets):
        return "its max_slowdown comes first"
    if not any(_timetable(terms)):
        return "its length is not known. Give it an expected_runtime, a deadline or a time limit"
    is_thrifty = policy.max_slowdown and policy.objective == "energy" and not policy.phases
    if is_thrifty and policy.expected_runtime:
        return "the governor already looks for the least energy for its work"
    return None


def _timetable(terms: Terms) -> Timetable:
    policy = terms.policy
    if policy.mode:
        return Timetable()
    return Timetable(terms.time_limit_s, policy.deadline, policy.expected_runtime)


def _alike(lost_s: float, terms: Terms, now_s: float) -> float:
    """GPUs with peers take the whole budget for lost, which is a figure that they agree on."""
    budget = max(terms.policy.budgets, default=math.inf) if terms.has_peers else math.inf
    if budget == math.inf:
        return lost_s
    return max(lost_s, (now_s - terms.started_s) * budget / (1 + budget))
