"""The governor: finds a job's best limit while it runs, within the slowdown that it allows.

Each step goes in this order: take in what was seen; roll back if the job suffers; then, at the
start of a slot or of a phase, either return to full power for a reference or plan a rung.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dynapower.control.account import GRACE_S, Ledger, Tally
from dynapower.control.decision import Decision, Observation
from dynapower.control.guard import ClockGuard
from dynapower.control.intake import Intake
from dynapower.control.notebook import Notebook
from dynapower.control.phases import TOO_SHORT_S, Phase
from dynapower.control.planner import Goal
from dynapower.control.progress import Judge
from dynapower.control.schedule import SLOT_S, Schedule, slot_length
from dynapower.control.settling import Settling
from dynapower.control.spending import Plan, Spending
from dynapower.control.study import Study
from dynapower.models.entries import Lesson, Library
from dynapower.models.ladder import Ladder

# Rollbacks aside, a GPU's limit changes at most twice a second.
CHANGE_EVERY_S = 0.5
# A well-known rung is held for this share of the time spent on it, before planning again.
HOLD_SHARE, LONGEST_HOLD_S = 0.25, 10.0

_STARTING = Decision(None, "reference", "Full power until the job's work has been recognised.")


@dataclass(frozen=True)
class Conditions:
    """What is known of the job and the site before the job has run."""

    job_id: str
    # The seconds that tracing costs for each launch.
    probe_cost_s: float = 0.0
    # The longest that a limit is expected to take to take hold.
    settle_s: float = 2.0
    # Kernels that wait in a loop: their time is not progress.
    spinning: Sequence[str] = ("*nccl*",)
    judge: Judge = "auto"
    # For a job that is taken up in its course: how long it has run, and its account so far.
    age_s: float = 0.0
    earlier: Ledger = field(default_factory=Ledger)
    grace_s: float = GRACE_S


class Governor:
    def __init__(
        self,
        now_s: float,
        goal: Goal,
        ladder: Ladder,
        conditions: Conditions,
        library: Library | None = None,
    ) -> None:
        self._ladder, self._conditions = ladder, conditions
        self._schedule = Schedule(conditions.job_id)
        self._notebook = Notebook(ladder, conditions.judge, library)
        self._spending = Spending(goal, self._notebook, conditions.grace_s)
        self._settling = Settling(now_s, ladder.rest, conditions.settle_s)
        self._intake = Intake(now_s, self._notebook, self._settling, conditions.spinning)
        self._guard = ClockGuard()
        self._notebook.charge(conditions.earlier.tally)
        self._started_s, self._plan_at_s = now_s - conditions.age_s, now_s
        self._changed_s = -math.inf
        self._rung, self._decision = ladder.rest, _STARTING
        # The phase that the limit was chosen for.
        self._steering: Phase | None = None
        self._awaits_reference = False
        self._followed: Plan | None = None
        self._hold_until_s = now_s
        self._collapses = 0
        self._lowered_rung = ladder.rest
        self._was_overruled = False

    def step(self, seen: Observation) -> Decision:
        now_s = seen.now_s
        if seen.is_overruled != self._was_overruled:
            self._was_overruled = seen.is_overruled
            self.resume(now_s)
        if seen.is_overruled:
            return self._decision
        self._settling.watch(now_s, seen.clock_mhz)
        self._guard.see(seen.clock_mhz, self._settling.is_settled)
        self._intake.take(seen)
        if self._awaits_reference:
            self._intake.digest(now_s)
        phase = self._phase_to_steer(now_s)
        if phase is None:
            return self._decision
        if phase is not self._steering:
            self._steering, self._plan_at_s, self._collapses = phase, now_s, 0
            self._hold_until_s = now_s
            self._guard.forget()
            self._settling.ignore_clock()
        study = self._notebook.study(phase)
        if self._rung > self._ladder.rest and (retreat := self._retreat(now_s, phase, study)):
            self._guard.forget()
            self._go(now_s, retreat, phase, study)
        elif now_s - self._changed_s >= CHANGE_EVERY_S and (
            now_s >= self._plan_at_s or (self._awaits_reference and study.has_reference)
        ):
            plan = self._plan(now_s, phase)
            if plan is not self._followed:
                self._go(now_s, plan, phase, self._notebook.study(phase))
        return self._decision

    @property
    def is_expectant(self) -> bool:
        return self._intake.tracker.is_in_doubt and not self._was_overruled

    def resume(self, now_s: float) -> None:
        """Takes over again after something else has set the limit. That time is not charged."""
        self._notebook.charge(self._forecast(self._rung, self._intake.uncharged_s))
        self._rung, self._decision, self._steering = self._ladder.rest, _STARTING, None
        settle_s = self._settling.settle_s
        self._settling = Settling(now_s + settle_s, self._rung, settle_s)
        self._intake.restart(now_s + settle_s, self._settling)

    def ledgers(self) -> list[Ledger | None]:
        tally = self._notebook.tally() + self._forecast(self._rung, self._intake.uncharged_s)
        return [
            Ledger(tally, self._probe_s, max(0.0, self._forecast(self._lowered_rung, 1).lost_s))
        ]

    def lessons(self) -> list[Lesson]:
        return self._notebook.lessons()

    @property
    def _probe_s(self) -> float:
        conditions = self._conditions
        return conditions.earlier.probe_s + self._intake.launches * conditions.probe_cost_s

    def _forecast(self, rung: int, seconds: float) -> Tally:
        study = self._notebook.studies.get(self._steering) if self._steering else None
        if study is None:
            return Tally()
        # Records come late, and a change of limit is only timed to within its settling.
        tally = study.forecast(rung, float(seconds), self._settling.settle_s / 2)
        return replace(tally, most_lost_s=tally.lost_s + 2 * math.sqrt(tally.lost_variance))

    def _phase_to_steer(self, now_s: float) -> Phase | None:
        phase = self._intake.phase
        if phase and self._steering and phase.is_fleeting:
            return phase if self._intake.tracker.visit_s(now_s) > TOO_SHORT_S else self._steering
        return phase

    def _retreat(self, now_s: float, phase: Phase, study: Study) -> Plan | None:
        rest = self._ladder.rest
        if study.is_saturated:
            return Plan(rest, "saturated", "requests are close to queueing")
        if study.is_contradicted:
            return Plan(rest, "rollback", "the job's pace has changed")
        clock_mhz = self._guard.collapsed_to_mhz()
        if clock_mhz is None or phase is not self._intake.phase:
            return None
        if study.knows(self._rung):
            # Once may be another phase, whose kernels have not been reported yet.
            self._collapses += 1
            if self._collapses > 1:
                study.disprove(clock_mhz, self._collapses * (self._settling.settle_s + 0.5))
        else:
            study.saw_collapse(self._rung, clock_mhz, now_s)
        return Plan(rest, "rollback", f"the clock fell to {clock_mhz:.0f} MHz, far below the plan")

    def _plan(self, now_s: float, phase: Phase) -> Plan:
        tracker, rest = self._intake.tracker, self._ladder.rest
        self._intake.digest(now_s)
        self._notebook.tidy(tracker.phases)
        study = self._notebook.study(phase)
        if self._rung > rest and self._settling.is_settled:
            self._collapses = 0
        slot_s = slot_length(phase.period_s, self._settling.settle_s)
        slot = math.floor(now_s / slot_s)
        self._plan_at_s = (slot + 1) * slot_s
        self._awaits_reference = not study.has_reference
        if rest:
            self._plan_at_s = (math.floor(now_s / SLOT_S) + 1) * SLOT_S
            is_reference = self._schedule.is_shared_reference(now_s, now_s - self._started_s)
        else:
            is_reference = self._schedule.is_reference(slot, self._spending.reference_share(phase))
        if is_reference:
            return Plan(0, "reference", "a short return, to measure the slowdown")
        if not study.has_reference:
            return Plan(rest, "reference", "measuring its unslowed pace")
        if study.is_saturated:
            return Plan(rest, "saturated", "requests are close to queueing")
        if self._followed and now_s < self._hold_until_s:
            return self._followed
        exposed_s = slot_s + self._settling.settle_s
        plan = self._spending.plan(phase, tracker.rivals(phase, now_s), self._probe_s, exposed_s)
        hold_s = min(LONGEST_HOLD_S, HOLD_SHARE * study.stays_s[plan.rung])
        # With peers it wakes at every short slot, which would cut slow iterations up.
        return plan._replace(hold_s=max(hold_s, slot_s - SLOT_S / 2) if rest else hold_s)

    def _go(self, now_s: float, plan: Plan, phase: Phase, study: Study) -> None:
        self._followed, self._hold_until_s = plan, now_s + plan.hold_s
        rung, setting = plan.rung, self._ladder.settings[plan.rung]
        if rung != self._rung:
            # Our own clock cannot show when the peers' limits have taken hold.
            clocks_mhz = None if self._ladder.rest else self._guard.expected_change(study, rung)
            self._settling.asked(now_s, rung, clocks_mhz)
            if self._ladder.rest and self._rung == 0:
                study.charge_early_start(rung, self._settling.settle_s)
            self._rung, self._changed_s = rung, now_s
        if rung <= self._ladder.rest:
            self._guard.rest()
            what = "Full power"
        else:
            self._lowered_rung = rung
            self._guard.arm(study, rung, plan.affordable)
            clock_mhz = setting.clock_mhz
            what = f"At most {clock_mhz} MHz" if clock_mhz else f"{setting.limit_w:.0f} W"
        reason = f"{what} for {phase.name}: {plan.why}."
        self._decision = Decision(
            setting.limit_w, plan.cause, reason, setting.clock_mhz, phase.name
        )
