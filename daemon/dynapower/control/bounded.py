"""A controller under a job's own power limit or clock ceiling."""

from dynapower.control.account import Ledger
from dynapower.control.decision import Controller, Decision, Observation
from dynapower.models.entries import Lesson


def described(cap_w: float | None, clock_mhz: int | None) -> str:
    bounds = [
        cap_w and f"its power_limit of {cap_w:.0f} W",
        clock_mhz and f"its clock_ceiling of {clock_mhz} MHz",
    ]
    return " and ".join(each for each in bounds if each)


class Bounded:
    """The controller inside has been built to stay under both, and takes them for full power."""

    def __init__(self, inner: Controller, cap_w: float | None, clock_mhz: int | None) -> None:
        self._inner, self._cap_w, self._clock_mhz = inner, cap_w, clock_mhz
        self._note = f"The job is held to {described(cap_w, clock_mhz)}."
        self._latest: tuple[Decision, Decision] | None = None

    @property
    def is_expectant(self) -> bool:
        return self._inner.is_expectant

    def step(self, seen: Observation) -> Decision:
        inner = self._inner.step(seen)
        if self._latest is None or self._latest[0] != inner:
            reason = inner.reason.replace("Full power", "As much power as it may have")
            bounded = inner._replace(
                limit_w=inner.limit_w or self._cap_w,
                clock_mhz=inner.clock_mhz or self._clock_mhz,
                reason=f"{reason} {self._note}",
            )
            self._latest = (inner, bounded)
        return self._latest[1]

    def ledgers(self) -> list[Ledger | None]:
        return self._inner.ledgers()

    def lessons(self) -> list[Lesson]:
        """None: the store would take what it measured against for the GPU's full speed."""
        return []
