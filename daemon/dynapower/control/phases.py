"""Recognises a job's phases by their kernel mix."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from dynapower.control.rhythm import LONGEST_S, MOST_MIXES, Rhythm, RhythmFinder
from dynapower.kernels.mix import Mix, Shares, blended, coverage, overlap, time_shares, total_usage

# Neighbouring mixes of one phase differ by up to 30%, so only less than this is foreign.
BELONGS = 0.5
# A known phase is taken up again at this overlap.
RECOGNISED = 0.6
# This many foreign mixes in a row confirm a change.
CONFIRMATIONS = 3
# Visits shorter than this are over before a limit could follow them.
TOO_SHORT_S = 4.0
MOST_PHASES = 16
# A phase that has not run for this long has no claim on the budget.
FORGET_AFTER_S = 900.0
# With this many new phases in a minute, kernels say nothing steady about the job.
CHURN = 8


@dataclass(eq=False)
class Phase:
    name: str
    shares: Shares
    rhythm: Rhythm | None = None
    visits: int = 0
    visit_s: float = 0.0
    left_s: float = 0.0
    blends: int = 1

    @property
    def period_s(self) -> float:
        return self.rhythm.period_s if self.rhythm else 0.0

    @property
    def is_fleeting(self) -> bool:
        return self.visits >= 2 and self.visit_s < TOO_SHORT_S

    def blend(self, shares: Shares) -> None:
        self.blends += 1
        self.shares = blended(self.shares, shares, max(1 / self.blends, 0.02), least=1e-5)

    def coverage(self, shares: Shares) -> float:
        return coverage(shares, self.shares)


class Placed(NamedTuple):
    mix: Mix
    phase: Phase
    starts_iteration: bool


class PhaseTracker:
    """A phase with a rhythm is judged by whole iterations, so that its parts count as one."""

    def __init__(self) -> None:
        self.phases: list[Phase] = []
        self.current: Phase | None = None
        self._finder = RhythmFinder()
        self._strangers: list[Mix] = []
        self._since_check: list[Mix] = []
        self._is_whole = False
        self._entered_s = 0.0
        self._births: deque[float] = deque(maxlen=CHURN)
        self._count = self._kernel_count = 0
        self.churns_until_s = -math.inf

    @property
    def is_in_doubt(self) -> bool:
        """Whether the next mix may confirm a change, as a stranger or an iteration's end."""
        current = self.current
        others = (phase.rhythm for phase in self.phases if phase is not current)
        return bool(self._strangers or (current and current.rhythm and any(others)))

    def visit_s(self, now_s: float) -> float:
        return now_s - self._entered_s

    def rivals(self, phase: Phase, now_s: float) -> list[Phase]:
        """The phases that take turns with this one, as long as it keeps to its usual length."""
        if not phase.visits or self.visit_s(now_s) > 2 * phase.visit_s:
            return []
        others = (other for other in self.phases if other is not phase and other.visits)
        return [other for other in others if now_s - other.left_s < FORGET_AFTER_S]

    def add(self, mix: Mix) -> list[Placed]:
        """The mixes whose phase is now certain. A foreign mix is held until it is."""
        finder, phase = self._finder, self.current
        if rhythm := finder.add(mix, 1.5 * phase.period_s if phase else math.inf):
            phase = self._adopt(rhythm, mix.start_s)
        # With the same kernels, only the proportions can have changed: that can wait two batches.
        count = len(mix.usage)
        is_altered, self._kernel_count = count != self._kernel_count, count
        is_altered |= finder.has_onsets
        is_due = is_altered or self._strangers or len(self._since_check) % 3 == 0
        if phase is None or (is_due and not self._belongs(time_shares(mix.usage), phase)):
            return self._hold(mix)
        starts = phase.rhythm is None or finder.has_begun(phase.rhythm.marker)
        placed = []
        if self._strangers:
            placed = [Placed(held, phase, False) for held in self._strangers]
            self._strangers = []
        placed.append(Placed(mix, self._review(phase, mix, starts), starts))
        return placed

    def _belongs(self, shares: Shares, phase: Phase) -> bool:
        fit = phase.coverage(shares) if phase.rhythm else overlap(shares, phase.shares)
        return fit >= BELONGS

    def _hold(self, mix: Mix) -> list[Placed]:
        held = self._strangers
        held.append(mix)
        if len(held) < CONFIRMATIONS:
            return []
        self._strangers = []
        # The first may straddle the change.
        shares = time_shares(total_usage(held[1:]))
        iterating = (p for p in self.phases if p.rhythm and p.coverage(shares) > 0.9)
        phase = next(iterating, None) or self._identify(shares, mix.end_s)
        self._enter(phase, held[0].start_s)
        return [Placed(m, phase, phase.rhythm is None and m is not held[0]) for m in held]

    def _adopt(self, rhythm: Rhythm, now_s: float) -> Phase:
        shares = time_shares(total_usage(self._finder.last(rhythm.period_s)))
        phase = self._identify(shares, now_s)
        phase.rhythm, phase.shares, phase.visits = rhythm, shares, 0
        self._enter(phase, now_s)
        return phase

    def _review(self, phase: Phase, mix: Mix, starts: bool) -> Phase:
        """Keeps the phase's mix and rhythm up to date."""
        seen = self._since_check
        if phase.rhythm is None:
            if len(seen) >= 15:
                phase.blend(time_shares(total_usage(seen[::4])))
                seen.clear()
        elif starts:
            if self._is_whole and seen:
                phase = self._review_iteration(phase, phase.rhythm, seen)
            self._is_whole = True
            seen.clear()
        elif len(seen) >= MOST_MIXES or _running_s(seen) > 3 * phase.period_s + 2:
            phase.rhythm = None  # kernels run on, but the marker has stopped
        seen.append(mix)
        return phase

    def _review_iteration(self, phase: Phase, rhythm: Rhythm, mixes: list[Mix]) -> Phase:
        shares = time_shares(total_usage(mixes))
        end_s = mixes[-1].end_s
        if overlap(shares, phase.shares) >= BELONGS:
            phase.blend(shares)
            length_s = min(end_s - mixes[0].start_s, 1.5 * rhythm.period_s, 2 * LONGEST_S)
            phase.rhythm = rhythm._replace(period_s=0.9 * rhythm.period_s + 0.1 * length_s)
            return phase
        other = self._identify(shares, end_s)
        other.rhythm = rhythm
        self._enter(other, end_s)
        return other

    def _identify(self, shares: Shares, now_s: float) -> Phase:
        best = max(self.phases, key=lambda phase: overlap(shares, phase.shares), default=None)
        if best and overlap(shares, best.shares) >= RECOGNISED:
            return best
        if len(self.phases) >= MOST_PHASES:
            others = (phase for phase in self.phases if phase is not self.current)
            self.phases.remove(min(others, key=lambda phase: phase.left_s))
        self._count += 1
        self._births.append(now_s)
        if len(self._births) == CHURN:
            self.churns_until_s = self._births[0] + 60
        self.phases.append(Phase(f"mix {self._count}", shares))
        return self.phases[-1]

    def _enter(self, phase: Phase, now_s: float) -> None:
        left = self.current
        self._since_check.clear()
        self._is_whole = False
        if left is phase:
            return
        if left:
            left.visits += 1
            left.visit_s += (now_s - self._entered_s - left.visit_s) / min(left.visits, 3)
            left.left_s = now_s
        self.current, self._entered_s = phase, now_s


def _running_s(mixes: list[Mix]) -> float:
    """The time that they cover, less any pauses."""
    return sum([min(mix.end_s - mix.start_s, 0.5) for mix in mixes])
