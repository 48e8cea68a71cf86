"""Judges simulated jobs against the promise, and against the best limit in hindsight."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from dynapower.control.account import GRACE_S, GRACE_SHARE
from dynapower.sim.replay import Outcome


@dataclass(frozen=True)
class Score:
    jobs: int
    saving: float
    slowdown: float
    # The mean saving over the oracle's. None where the oracle saves nothing.
    share: float | None
    over_budget: int
    worst_slowdown: float
    worst_saving: float
    # The share of jobs whose reported saving is within one point of the truth.
    reported_well: float | None


def is_over_budget(elapsed_s: float, unmanaged_s: float, max_slowdown: float) -> bool:
    grace_s = max(GRACE_S, GRACE_SHARE * unmanaged_s)
    return elapsed_s > unmanaged_s * (1 + max_slowdown) + grace_s


def score(outcomes: Sequence[Outcome], oracle_saving: float, max_slowdown: float) -> Score:
    saving = fmean(each.saving for each in outcomes)
    errors = [e.reported_saving - e.saving for e in outcomes if e.reported_saving is not None]
    return Score(
        jobs=len(outcomes),
        saving=saving,
        slowdown=fmean(each.slowdown for each in outcomes),
        share=saving / oracle_saving if oracle_saving > 1e-6 else None,
        over_budget=sum(
            is_over_budget(each.elapsed_s, each.elapsed_s / (1 + each.slowdown), max_slowdown)
            for each in outcomes
        ),
        worst_slowdown=max(each.slowdown for each in outcomes),
        worst_saving=min(each.saving for each in outcomes),
        reported_well=fmean(abs(error) <= 0.01 for error in errors) if errors else None,
    )
