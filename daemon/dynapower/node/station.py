"""One GPU's loop: read, decide, set. Whatever goes wrong, the GPU is put back."""

import logging
from dataclasses import dataclass, replace

from dynapower.control.decision import Cause, Decision, Observation
from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import Gpu, GpuError, GpuInfo, Reading
from dynapower.node.clock import Clock
from dynapower.node.controls import Controls, is_same
from dynapower.node.steering import Terms, bounds_of, controller_for
from dynapower.node.tenancy import Tenancy
from dynapower.records.journal import Journal
from dynapower.records.store import ModelStore

log = logging.getLogger(__name__)

BUSY_TICK_S, IDLE_TICK_S = 0.2, 1.0
# With no readings for this long the budget cannot be watched, and steering stops.
BLIND_AFTER_S = 3.0
LEARN_EVERY_S = 600.0

_IDLE = Decision(None, "idle", "No job: left as found.")


@dataclass(frozen=True)
class GpuStatus:
    """A GPU as of its last tick, for other threads to read."""

    info: GpuInfo
    reading: Reading
    decision: Decision
    found_limit_w: float | None = None
    changes: int = 0
    problem: str | None = None
    # Whether there is anything to put back.
    is_changed: bool = False


class Station:
    """Only `status` and `tenancies` are for other threads than the GPU's own."""

    def __init__(self, gpu: Gpu, journal: Journal, store: ModelStore, clock: Clock) -> None:
        self._gpu, self._store, self._clock = gpu, store, clock
        self.info = gpu.info
        self._controls = Controls(gpu, journal)
        self.tenancies: tuple[Tenancy, ...] = ()
        self.status = GpuStatus(gpu.info, Reading(), _IDLE)
        self._read_s = self._learned_s = clock.now()
        # The limit that the GPU should have, unless someone else has changed it.
        self._expected_w: float | None = None

    @property
    def tick_s(self) -> float:
        return BUSY_TICK_S if self.tenancies else IDLE_TICK_S

    def admit(self, terms: Terms) -> None:
        """A job that is here already starts afresh under the new terms, unless it stood down."""
        before, tenancy = self.release(terms.job_id), Tenancy(terms, self._clock.now())
        tenancy.stood_down = before.stood_down if before else None
        self.tenancies += (tenancy,)
        self._learned_s = self._clock.now()
        if len(self.tenancies) > 1:
            self.stand_down("observed", "Left as found: the GPU is shared with another job.")
        else:
            self.tick()

    def release(self, job_id: str) -> Tenancy | None:
        """Puts the GPU back first. Learning, which is slower, is left to `learn`."""
        tenancy = next((t for t in self.tenancies if t.terms.job_id == job_id), None)
        if tenancy:
            self.tenancies = tuple(t for t in self.tenancies if t is not tenancy)
            self.tick()
            tenancy.observe(self._clock.now(), self.status.reading)
            tenancy.publish(self._clock.now(), is_final=True)
        return tenancy

    def stand_down(self, cause: Cause, why: str) -> None:
        for tenancy in self.tenancies:
            tenancy.stand_down(cause, why)
        self.tick()

    def learn(self, tenancy: Tenancy) -> None:
        self._learned_s = self._clock.now()
        if tenancy.controller and not tenancy.stood_down:
            try:
                self._store.learn(self.info.name, tenancy.controller.lessons())
            except Exception:
                log.exception("job %s taught nothing", tenancy.terms.job_id)

    def tick(self) -> None:
        problem = None
        try:
            reading = self._gpu.read()
            self._read_s = self._clock.now()
        except GpuError as error:
            reading, problem = Reading(), str(error)
        decision = self._steer(reading, problem)
        if decision is None:
            decision = next((t.stood_down for t in self.tenancies if t.stood_down), _IDLE)
            if self._controls.has_changes:
                reading, problem = self._restore(reading, problem)
        elif not problem:
            reading = replace(reading, limit_w=self._expected_w)
        if problem != self.status.problem:
            log.warning("GPU %d: %s", self.info.index, problem or "working again")
        controls = self._controls
        found_w = controls.found_limit_w or reading.limit_w
        self.status = GpuStatus(
            self.info, reading, decision, found_w, controls.changes, problem, controls.has_changes
        )

    def _steer(self, reading: Reading, problem: str | None) -> Decision | None:
        """None if no job is being steered, and the GPU should be as it was found."""
        now_s, decision = self._clock.now(), None
        for tenancy in self.tenancies:
            try:
                if not problem:
                    seen = tenancy.observe(now_s, reading)
                    decision = None if tenancy.stood_down else self._decide(tenancy, reading, seen)
                elif now_s - self._read_s > BLIND_AFTER_S:
                    raise GpuError(problem)
                elif not tenancy.stood_down and tenancy.controller:
                    decision = self.status.decision
                tenancy.publish(now_s)
            except Exception as error:
                is_expected = isinstance(error, DynaPowerError)
                if not tenancy.stood_down:
                    job_id = tenancy.terms.job_id
                    log.error("job %s is not steered: %s", job_id, error, exc_info=not is_expected)
                why = error if is_expected else "an internal error, which is in the daemon's log"
                tenancy.stand_down("fault", f"Left as found after a fault: {why}.")
                tenancy.publish(now_s)
                decision = None
            if decision and now_s - self._learned_s > LEARN_EVERY_S:
                self.learn(tenancy)
        return decision

    def _decide(self, tenancy: Tenancy, reading: Reading, seen: Observation) -> Decision | None:
        if tenancy.controller is None:
            self._begin(tenancy, reading, seen.now_s)
        elif reading.limit_w is None:
            raise GpuError("the limit can no longer be read")
        elif not is_same(reading.limit_w, self._expected_w):
            self._controls.disown_limit()
            shown = f"{reading.limit_w:.0f} W"
            log.warning("GPU %d: someone else set the limit, which is %s", self.info.index, shown)
            tenancy.stand_down("yielded", f"Left alone: someone else set the limit to {shown}.")
        controller, bounds, current_w = tenancy.controller, tenancy.bounds, self._expected_w
        if tenancy.stood_down or controller is None or bounds is None or current_w is None:
            return None
        decision = controller.step(seen)
        limit_w = bounds.clamp(decision.limit_w or bounds.ceiling_w)
        if not is_same(limit_w, current_w):
            self._controls.set_limit(limit_w, current_w)
            self._expected_w = limit_w
        if decision.clock_mhz != self._controls.clock_mhz:
            self._controls.set_clock_ceiling(decision.clock_mhz)
        return decision

    def _begin(self, tenancy: Tenancy, reading: Reading, now_s: float) -> None:
        if self._controls.has_changes:  # or an earlier job's limit would pass for the one found
            self._controls.restore()
            reading = self._gpu.read()
        bounds = bounds_of(self.info, reading.limit_w, tenancy.terms.site)
        if reading.is_mig:
            tenancy.stand_down("observed", "Left as found: MIG instances share one limit.")
        elif bounds is None:
            tenancy.stand_down("observed", "Left as found: this GPU's limit cannot be changed.")
        else:
            library = self._store.library(self.info.name)
            tenancy.controller = controller_for(tenancy.terms, self.info, bounds, library, now_s)
            tenancy.bounds, self._expected_w = bounds, bounds.found_w

    def _restore(self, reading: Reading, problem: str | None) -> tuple[Reading, str | None]:
        try:
            self._controls.restore()
        except GpuError as error:
            return reading, f"it could not be put back, and will be tried again: {error}"
        try:
            return self._gpu.read(), None
        except GpuError:
            return reading, problem
