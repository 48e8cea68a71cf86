"""What every controller is told, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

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
    """A controller's own view of the job so far. Margins are half of a 95% interval."""

    saving: float
    saving_margin: float
    slowdown: float
    slowdown_margin: float
    # The part of the slowdown that is charged for tracing.
    probe_slowdown: float = 0.0
    # Without kernel records, the slowdown is a bound that the clock gives.
    is_bound: bool = False


class Controller(Protocol):
    def step(self, seen: Observation) -> Decision: ...

    def estimate(self) -> Estimate | None: ...

    def lessons(self) -> list[Lesson]: ...
