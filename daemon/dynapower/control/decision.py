"""What every controller is told, and what it answers."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Literal, NamedTuple, Protocol, Self

from dynapower.kernels.mix import Mix
from dynapower.models.entries import Lesson

# Why a GPU is at its limit, in one word that can be a metric's label.
Cause = Literal[
    "idle",
    "observed",
    "fixed",
    "reference",
    "saving",
    "no_gain",
    "budget",
    "rollback",
    "saturated",
    "ceiling",
    "yielded",
    "fault",
]


class Observation(NamedTuple):
    """One look at a GPU. A reading that is missing, or a clock that is idling, is None."""

    now_s: float
    power_w: float | None
    clock_mhz: float | None
    mixes: Sequence[Mix] = ()


class Decision(NamedTuple):
    """None leaves a control as it was found."""

    limit_w: float | None
    cause: Cause
    reason: str
    clock_mhz: int | None = None
    phase: str | None = None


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

    @classmethod
    def in_turn(cls, parts: Sequence[Self]) -> Self | None:
        """Stretches of one job, one after another."""
        return cls(*map(sum, zip(*map(astuple, parts), strict=True))) if parts else None


class Controller(Protocol):
    def step(self, seen: Observation) -> Decision: ...

    def estimate(self) -> Estimate | None: ...

    def lessons(self) -> list[Lesson]: ...
