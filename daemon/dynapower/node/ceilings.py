"""Who decides a GPU's limit: the job's controller, unless something else overrules it."""

from dynapower.control.decision import Cause, Controller, Decision, Observation
from dynapower.control.governor import Conditions
from dynapower.control.thermal import ThermalGuard
from dynapower.gpu.interface import GpuInfo, Reading
from dynapower.node.steering import Bounds, Terms
from dynapower.node.tenancy import Hold

# The enforced limit may trail one that was just raised. This long after it settles, it is no lag.
ENFORCED_AFTER_S = 1.0

_FULL_POWER: dict[Hold, tuple[Cause, str]] = {
    "shared": ("observed", "Full power: the GPU is shared with another user's process."),
    "profiled": ("profiled", "Full power: the job is being profiled."),
    "pinned": ("pinned", "Full power: the job sets its own clocks with --gpu-freq."),
    "suspended": ("suspended", "Full power: the job is suspended."),
}


class Ceilings:
    """One for each GPU: its thermal model outlives a job."""

    def __init__(self, info: GpuInfo) -> None:
        self._guard = ThermalGuard(info.min_limit_w or 0.0, info.max_limit_w or 0.0)
        self.settle_s = Conditions.settle_s
        # The model is fitted from the first job that has a maximum, to cost other sites nothing.
        self._is_guarded = False
        self.predicted_c: float | None = None
        self._enforced_w: float | None = None
        self._lower_since_s: float | None = None

    def see(self, now_s: float, reading: Reading) -> None:
        limit_w, enforced_w = reading.limit_w, reading.enforced_limit_w
        if self._is_guarded:
            self._guard.see(now_s, reading.power_w, reading.temperature_c, enforced_w or limit_w)
            self.predicted_c = self._guard.predicted_c
        if not (limit_w and enforced_w and enforced_w < limit_w - 1):
            self._lower_since_s = self._enforced_w = None
        elif self._lower_since_s is None:
            self._lower_since_s = now_s
        elif now_s - self._lower_since_s > self.settle_s + ENFORCED_AFTER_S:
            self._enforced_w = enforced_w

    def decide(
        self,
        terms: Terms,
        bounds: Bounds,
        controller: Controller,
        seen: Observation,
        hold: Hold | None,
    ) -> tuple[Decision, Hold | None]:
        """The decision always names its limit. The hold says what overruled the controller."""
        most_c, enforced_w = terms.max_temperature_c, self._enforced_w
        self._is_guarded |= most_c is not None
        cool_w = self._guard.ceiling_w(most_c, bounds.ceiling_w) if most_c else None
        decision = controller.step(seen._replace(is_overruled=bool(hold or cool_w or enforced_w)))
        limit_w, phase = bounds.clamp(decision.limit_w or bounds.ceiling_w), decision.phase
        if hold:
            limit_w, decision = bounds.ceiling_w, Decision(None, *_FULL_POWER[hold], phase=phase)
        elif enforced_w and enforced_w < limit_w - 1:
            reason = f"Not steered: firmware or the BMC holds the GPU to {enforced_w:.0f} W."
            limit_w, hold = bounds.ceiling_w, "enforced"
            decision = Decision(None, "yielded", reason, phase=phase)
        if cool_w and cool_w < limit_w:
            how = "has reached" if self._guard.is_backstop else "would otherwise pass"
            reason = f"{cool_w:.0f} W: the GPU {how} its max_temperature of {most_c:g} C."
            return Decision(cool_w, "thermal", reason, phase=phase), "thermal"
        return decision._replace(limit_w=limit_w), hold
