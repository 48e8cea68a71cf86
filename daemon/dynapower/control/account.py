"""The job's slowdown account: time allowed against time lost."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace

# The estimated loss stays this many standard deviations inside the budget...
USUAL_SIGMAS = 1.5
# ...and this many inside the budget plus the grace, which is what the promise rests on.
WORST_SIGMAS = 3.9
GRACE_S, GRACE_SHARE = 3.0, 0.0025
# Trials may waste this share of the job's energy, and this many seconds of it at most.
WASTE_SHARE, MOST_WASTE_S = 0.01, 5.0


@dataclass(frozen=True)
class Tally:
    """What a stretch of the job cost and saved. Tallies of separate stretches add up."""

    seconds: float = 0.0
    lost_s: float = 0.0
    lost_variance: float = 0.0
    # The most that can have been lost, going by the clock.
    most_lost_s: float = 0.0
    used_j: float = 0.0
    unmanaged_j: float = 0.0
    saved_variance: float = 0.0
    blind_s: float = 0.0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(float.__add__, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Ledger:
    """An account as it stands, for another governor to carry on with."""

    tally: Tally = Tally()
    probe_s: float = 0.0
    # The share of each second that the job loses while its limit is lowered.
    loss_rate: float = 0.0

    def left_lowered(self, seconds: float) -> "Ledger":
        """Charges unwatched time, in which the limit may have been low. It earns nothing."""
        lost_s = seconds * self.loss_rate
        unwatched = Tally(lost_s, lost_s, most_lost_s=lost_s)
        return replace(self, tally=self.tally + unwatched, loss_rate=0.0)


@dataclass(frozen=True)
class Estimate:
    """A controller's own view of the `seconds` that it has steered so far.

    Margins are half of a 95% interval.
    """

    seconds: float
    # What that work would have used unmanaged.
    unmanaged_j: float
    saved_j: float
    saved_margin_j: float
    lost_s: float
    lost_margin_s: float
    # The part of the lost time that is charged for tracing.
    probe_s: float = 0.0
    # The time without kernel records. What was lost in it is a bound that the clock gives.
    blind_s: float = 0.0

    @property
    def saving(self) -> float:
        return self.saved_j / self.unmanaged_j if self.unmanaged_j else 0.0

    @property
    def slowdown(self) -> float:
        return self.lost_s / max(self.seconds - self.lost_s, 0.05 * self.seconds)


def joined(ledgers: Iterable[Ledger | None]) -> Ledger | None:
    """Accounts that are closed, as one."""
    parts = [each for each in ledgers if each]
    tally = sum((each.tally for each in parts), Tally())
    return Ledger(tally, sum(each.probe_s for each in parts)) if parts else None


def most_lost_s(ledgers: Iterable[Ledger | None]) -> float:
    """The top of the estimate's 95% interval."""
    parts = (each for each in ledgers if each)
    return sum(
        max(0.0, each.tally.lost_s) + each.probe_s + 1.96 * math.sqrt(each.tally.lost_variance)
        for each in parts
    )


def grace_left_s(closed: Ledger | None) -> float:
    """A job has one grace, however many accounts. Those that are closed may have used it."""
    tally = closed.tally if closed else Tally()
    worst_s = max(0.0, tally.lost_s) + WORST_SIGMAS * math.sqrt(tally.lost_variance)
    return max(0.0, GRACE_S - worst_s)


def margin_s(tally: Tally, max_slowdown: float, grace_s: float = GRACE_S) -> float:
    """What is held back because the loss is only estimated."""
    sd = math.sqrt(tally.lost_variance)
    # A second lost unawares is also a second that earned no budget.
    grace_s = max(grace_s, GRACE_SHARE * (tally.seconds - tally.lost_s)) / (1 + max_slowdown)
    worst_s = min(WORST_SIGMAS * sd - grace_s, tally.most_lost_s - tally.lost_s)
    return max(USUAL_SIGMAS * sd, worst_s)


def credit_s(tally: Tally, probe_s: float, max_slowdown: float, grace_s: float = GRACE_S) -> float:
    """The time that the job can still lose, were it to end now. Negative when in debt."""
    lost_s = tally.lost_s + probe_s + margin_s(tally, max_slowdown, grace_s)
    return max_slowdown * (tally.seconds - lost_s) - lost_s


def spare_energy_s(tally: Tally) -> float:
    """The energy that trials may still waste, in seconds of the job's unmanaged draw."""
    saving = 1 - tally.used_j / tally.unmanaged_j if tally.unmanaged_j > 0 else 0.0
    return saving * tally.seconds + min(WASTE_SHARE * tally.seconds, MOST_WASTE_S)


def estimate(ledgers: Iterable[Ledger | None]) -> Estimate | None:
    """For stretches of one job, one after another."""
    parts = [astuple(_estimate(each)) for each in ledgers if each and each.tally.seconds > 0]
    return Estimate(*map(sum, zip(*parts, strict=True))) if parts else None


def _estimate(ledger: Ledger) -> Estimate:
    tally, probe_s = ledger.tally, ledger.probe_s
    unmanaged_j = tally.unmanaged_j * max(1 - probe_s / tally.seconds, 0.05)
    return Estimate(
        tally.seconds,
        unmanaged_j,
        unmanaged_j - tally.used_j,
        1.96 * math.sqrt(tally.saved_variance),
        max(tally.lost_s, 0.0) + probe_s,
        1.96 * math.sqrt(tally.lost_variance),
        probe_s,
        tally.blind_s,
    )
