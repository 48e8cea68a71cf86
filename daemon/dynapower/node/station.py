"""One GPU's loop: read, decide, set. Whatever goes wrong, the GPU is put back."""

import logging
import math
from dataclasses import replace
from typing import NamedTuple

from dynapower.control.account import grace_left_s
from dynapower.control.decision import Cause, Decision, Observation
from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import Gpu, GpuError, GpuInfo, GpuRefusal, Reading
from dynapower.node.ceilings import Ceilings
from dynapower.node.clock import Clock
from dynapower.node.controls import Controls, is_same
from dynapower.node.orders import DAEMON, Orders, Override
from dynapower.node.overriding import decision_of
from dynapower.node.rehearsal import Rehearsal
from dynapower.node.steering import Bounds, Past, Terms, bounds_of, controller_for, site_bounds
from dynapower.node.tenancy import Hold, Stay, Tenancy
from dynapower.records.folder import Records

log = logging.getLogger(__name__)

BUSY_TICK_S, IDLE_TICK_S = 0.2, 1.0
# With no readings for this long the budget cannot be watched, and steering stops.
BLIND_AFTER_S = 3.0
LEARN_EVERY_S = 600.0
CLOCK_STEP_MHZ = 15
# A clock that is still above its ceiling this long after that has settled shows that it is gone.
RELOCK_AFTER_S = 3.0

_IDLE = Decision(None, "idle", "No job: left as found.")
_SHARED = Decision(None, "observed", "Left as found: the GPU is shared with another job.")
_UNCHANGEABLE = "Left as found: this GPU's limit cannot be changed."


class GpuStatus(NamedTuple):
    """A GPU as of its last tick, for other threads to read."""

    info: GpuInfo
    reading: Reading
    decision: Decision
    found_limit_w: float | None = None
    changes: int = 0
    problem: str | None = None
    # Whether there is anything to put back.
    is_changed: bool = False
    predicted_temperature_c: float | None = None
    override: Override | None = None
    # In a dry run.
    would_set_w: float | None = None


class Station:
    """Only `status` and `tenancies` are for other threads than the GPU's own."""

    def __init__(self, gpu: Gpu, records: Records, clock: Clock, orders: Orders) -> None:
        self._gpu, self._records, self._clock = gpu, records, clock
        self._controls = Controls(gpu, records.journal)
        self._ceilings = Ceilings(gpu.info)
        self.tenancies: tuple[Tenancy, ...] = ()
        self.status = GpuStatus(gpu.info, Reading(), _IDLE, is_changed=self._controls.has_changes)
        self._read_s = self._learned_s = clock.now()
        # While readings fail: each job as of the last that did not.
        self._seen: dict[Tenancy, Stay] = {}
        self._too_fast_since_s = math.inf
        self._orders, self._rehearsal = orders, Rehearsal(gpu.info, records.audit)
        self._override: Override | None = None
        self._is_dry_run = self._is_closed = False

    @property
    def info(self) -> GpuInfo:
        return self._gpu.info

    @property
    def tick_s(self) -> float:
        return BUSY_TICK_S if self.tenancies else IDLE_TICK_S

    def admit(self, terms: Terms, earlier: Stay | None = None, hold: Hold | None = None) -> None:
        """A job that is here already carries on under the new terms, with no gap between."""
        tenancy = self._tenancy(terms.job_id)
        if tenancy is None or tenancy.terms.key != terms.key:
            self.release(terms.job_id)
            self.tenancies += (Tenancy(terms, self._clock.now(), earlier, hold),)
            self._learned_s = self._clock.now()
        elif tenancy.terms.steers_like(terms):
            # A phase may be named at every iteration, so this waits for the next tick.
            tenancy.take(terms, self._clock.now())
            tenancy.asked_hold = hold
            return
        else:
            self.learn(tenancy)
            tenancy.start_afresh(terms, self._ceilings.settle_s)
            tenancy.asked_hold = hold
        self.tick()

    def hold(self, job_id: str, hold: Hold | None) -> None:
        if (tenancy := self._tenancy(job_id)) and tenancy.asked_hold != hold:
            tenancy.asked_hold = hold
            self.tick()

    def release(self, job_id: str) -> Tenancy | None:
        """Puts the GPU back first. Learning, which is slower, is left to `learn`."""
        if tenancy := self._tenancy(job_id):
            share = 1 / len(self.tenancies)
            self.tenancies = tuple(t for t in self.tenancies if t is not tenancy)
            self.tick()
            tenancy.observe(self._clock.now(), self.status.reading, share)
            tenancy.publish(self._clock.now(), is_final=True)
        return tenancy

    def stand_down(self, cause: Cause, why: str) -> None:
        for tenancy in self.tenancies:
            tenancy.stood_down, tenancy.is_blind = Decision(None, cause, why), False
        self.tick()

    def close(self) -> None:
        """Once its jobs have left. An override waits for the next station."""
        self._is_closed = True
        self.tick()

    def learn(self, tenancy: Tenancy) -> None:
        self._learned_s = self._clock.now()
        if tenancy.controller and not tenancy.stood_down:
            try:
                if lessons := tenancy.controller.lessons():
                    self._records.store.learn(self.info.name, lessons, tenancy.terms.uid)
            except Exception as error:
                _log(f"job {tenancy.terms.job_id} taught nothing", error)

    def tick(self) -> None:
        problem, orders = None, self._orders
        self._override = None if self._is_closed else orders.override_of(self.info.uuid)
        self._is_dry_run = orders.site().dry_run
        try:
            reading = self._gpu.read()
        except GpuError as error:
            reading, problem = Reading(), str(error)
            self._seen = self._seen or {tenancy: tenancy.stay for tenancy in self.tenancies}
        else:
            self._read_s = self._clock.now()
            if self._seen:
                self._recover(reading)
        controls, decision = self._controls, self._steer(reading, problem)
        if decision is None and self._override:
            try:
                decision = self._obey_alone(self._override, reading, problem)
            except DynaPowerError as error:
                self._end_override(f"It could not be obeyed: {error}.")
        if decision is None:
            decision = self._why_unsteered()
            if controls.has_changes:
                reading, problem = self._restore(reading, problem)
        elif not problem and decision.limit_w != reading.limit_w:
            reading = reading._replace(limit_w=decision.limit_w)
        if decision.cause != "dry_run":
            self._rehearsal.end()
        if controls.made:
            self._write_down(decision)
        if problem != self.status.problem:
            log.warning("GPU %d: %s", self.info.index, problem or "working again")
        self.status = GpuStatus(
            self.info,
            reading,
            decision,
            controls.found_limit_w or reading.limit_w,
            controls.changes,
            problem,
            controls.has_changes,
            self._ceilings.predicted_c,
            self._override,
            self._rehearsal.limit_w,
        )

    def _write_down(self, decision: Decision) -> None:
        why = "Put back as it was found." if decision is _IDLE else decision.reason
        who = DAEMON if decision.limit_w is None else self._who(decision)
        for what, before, after in self._controls.made:
            self._records.audit.note(who, what, self.info.uuid, before, after, why)
        self._controls.made.clear()

    def _who(self, decision: Decision) -> str:
        if self._override and decision.cause == "override":
            return self._override.who
        terms = self.tenancies[0].terms if self.tenancies else None
        return f"job {terms.job_id} (uid {terms.uid}, {terms.policy.name})" if terms else DAEMON

    def _obey_alone(
        self, override: Override, reading: Reading, problem: str | None
    ) -> Decision | None:
        """For a GPU that no job's policy steers."""
        controls, last, current_w = self._controls, self.status.decision, reading.limit_w
        if problem:  # an override needs no readings, so it stays
            return last if last.cause == "override" else None
        if controls.limit_w and not is_same(current_w, controls.limit_w):
            if last.limit_w:
                self._yield_to(current_w, controls.limit_w)
                return None
            controls.restore()  # what a daemon that crashed had begun
            current_w = self._gpu.read().limit_w
        bounds = site_bounds(self.info, controls.found_limit_w or current_w, self._orders.site())
        if bounds is None or current_w is None or reading.is_mig:
            raise GpuError("this GPU's limit cannot be changed")
        decision = self._or_rehearsed(decision_of(override, bounds), bounds, None)
        if decision.limit_w and not is_same(decision.limit_w, current_w):
            controls.set_limit(decision.limit_w, current_w)
        controls.set_clock_ceiling(None)
        return decision

    def _end_override(self, why: str) -> None:
        if self._override:
            self._orders.end(self.info.uuid, DAEMON, why, self._override)
            self._override = None

    def _or_rehearsed(self, decision: Decision, bounds: Bounds, terms: Terms | None) -> Decision:
        if not self._is_dry_run:
            return decision
        who, now_s = self._who(decision), self._clock.now()
        return self._rehearsal.instead_of(decision, bounds, terms, who, now_s)

    def _tenancy(self, job_id: str) -> Tenancy | None:
        return next((t for t in self.tenancies if t.terms.job_id == job_id), None)

    def _recover(self, reading: Reading) -> None:
        """After a long gap in the readings, or a driver reload, jobs start as after a restart."""
        seen, self._seen, now_s = self._seen, {}, self._clock.now()

        def afresh(old: Tenancy) -> Tenancy:
            has_moved = old.bounds and not is_same(reading.limit_w, self._expected_w(old.bounds))
            if not (old.is_blind or (has_moved and not old.stood_down)):
                return old
            stay = seen.get(old, old.earlier).unwatched(now_s)
            return Tenancy(old.terms, now_s, stay, old.asked_hold)

        self.tenancies = tuple(map(afresh, self.tenancies))

    def _expected_w(self, bounds: Bounds) -> float:
        return self._controls.limit_w or bounds.found_w

    def _why_unsteered(self) -> Decision:
        for tenancy in self.tenancies:
            if tenancy.stood_down or tenancy.hold == "shared":
                return tenancy.stood_down or _SHARED
        return _IDLE

    def _steer(self, reading: Reading, problem: str | None) -> Decision | None:
        """None if no job is being steered, and the GPU should be as it was found."""
        now_s, decision = self._clock.now(), None
        try:
            self._ceilings.see(now_s, reading)
        except Exception as error:
            _log("the thermal guard starts afresh", error)
            self._ceilings = Ceilings(self.info)
        for tenancy in self.tenancies:
            try:
                if not problem:
                    seen = tenancy.observe(now_s, reading, 1 / len(self.tenancies))
                    decision = self._decide(tenancy, reading, seen)
                    tenancy.follow(decision, self.info.clocks_mhz)
                elif now_s - self._read_s > BLIND_AFTER_S:
                    tenancy.is_blind |= not tenancy.stood_down
                    raise GpuError(problem)
                elif tenancy.bounds and not tenancy.stood_down and len(self.tenancies) == 1:
                    decision = self.status.decision if self.status.decision.limit_w else None
                tenancy.publish(now_s)
            except Exception as error:
                if not tenancy.stood_down:
                    _log(f"job {tenancy.terms.job_id} is not steered", error)
                is_expected = isinstance(error, DynaPowerError)
                why = error if is_expected else "an internal error, which is in the daemon's log"
                tenancy.stand_down("fault", f"Left as found after a fault: {why}.")
                tenancy.publish(now_s)
                decision = None
            if decision and now_s - self._learned_s > LEARN_EVERY_S:
                self.learn(tenancy)
        return decision

    def _decide(self, tenancy: Tenancy, reading: Reading, seen: Observation) -> Decision | None:
        is_shared = len(self.tenancies) > 1
        tenancy.hold = "shared" if is_shared else None
        if reading.is_mig:
            tenancy.stand_down("observed", "Left as found: MIG instances share one limit.")
        if tenancy.stood_down or is_shared:
            if tenancy.controller and not tenancy.stood_down:
                tenancy.controller.step(seen._replace(is_overruled=True))
            return None
        current_w = (
            self._check_limit(tenancy, reading) if tenancy.bounds else self._begin(tenancy, reading)
        )
        if current_w is not None and tenancy.controller is None:
            self._take_charge(tenancy, current_w, seen)
        if current_w is None or tenancy.controller is None or tenancy.bounds is None:
            return None
        bounds, seen = (
            tenancy.bounds,
            seen._replace(is_overruled=True) if self._is_dry_run else seen,
        )
        decision = self._ceilings.decide(tenancy, bounds, tenancy.controller, seen, self._override)
        decision = self._or_rehearsed(decision, bounds, tenancy.terms)
        if decision.cause == "dry_run":
            tenancy.hold = "dry_run"
        if decision.limit_w and not is_same(decision.limit_w, current_w):
            self._controls.set_limit(decision.limit_w, current_w)
        if decision.clock_mhz != self._controls.clock_mhz:
            return self._change_clock_ceiling(tenancy, decision, seen)
        if decision.clock_mhz and tenancy.terms.is_bound:
            self._keep_clock_ceiling(decision.clock_mhz, seen)
        return decision

    def _change_clock_ceiling(
        self, tenancy: Tenancy, decision: Decision, seen: Observation
    ) -> Decision:
        self._too_fast_since_s = math.inf
        if tenancy.asked_hold == "pinned" and not decision.clock_mhz:
            self._make_way_for_slurm(seen.clock_mhz)
            return decision
        try:
            self._controls.set_clock_ceiling(decision.clock_mhz)
        except GpuRefusal as error:
            if not (decision.clock_mhz and tenancy.terms.policy.clock_ceiling):
                raise
            # As a fault, this would let a job lift its limit by asking for a clock ceiling.
            log.warning("job %s goes without its clock ceiling: %s", tenancy.terms.job_id, error)
            tenancy.is_clock_refused = True
            tenancy.start_afresh(tenancy.terms, self._ceilings.settle_s)
            return decision._replace(clock_mhz=None)
        return decision

    def _keep_clock_ceiling(self, mhz: int, seen: Observation) -> None:
        """For --gpu-freq, Slurm puts its own lock in place of ours, and lifts it afterwards."""
        if seen.clock_mhz is None:
            return
        if seen.clock_mhz <= mhz + CLOCK_STEP_MHZ:
            self._too_fast_since_s = math.inf
        elif seen.now_s - self._too_fast_since_s > self._ceilings.settle_s + RELOCK_AFTER_S:
            self._too_fast_since_s = math.inf
            self._controls.set_clock_ceiling(mhz)
        else:
            self._too_fast_since_s = min(self._too_fast_since_s, seen.now_s)

    def _check_limit(self, tenancy: Tenancy, reading: Reading) -> float | None:
        """The limit, if it is as we left it."""
        if reading.limit_w is None or tenancy.bounds is None:
            raise GpuError("the limit can no longer be read")
        if is_same(reading.limit_w, self._expected_w(tenancy.bounds)):
            return reading.limit_w
        self._yield_to(reading.limit_w, self._expected_w(tenancy.bounds))
        shown = f"{reading.limit_w:.0f} W"
        tenancy.stand_down("yielded", f"Left alone: someone else set the limit to {shown}.")
        return None

    def _yield_to(self, limit_w: float | None, expected_w: float) -> None:
        if limit_w is None:
            raise GpuError("the limit can no longer be read")
        self._controls.disown_limit()
        log.warning("GPU %d: someone else set the limit, which is %.0f W", self.info.index, limit_w)
        change = ("power_limit", self.info.uuid, expected_w, limit_w)
        self._records.audit.note(
            "someone else", *change, "It was set outside DynaPower, and stays."
        )
        self._end_override("Someone else set the limit.")

    def _make_way_for_slurm(self, busy_mhz: float | None) -> None:
        """For --gpu-freq, Slurm may have put its own lock in place of ours, and lifting ours would
        lift that. A lock cannot be read back, but a busy GPU's clock shows if ours still bites."""
        above_mhz = (busy_mhz or 0) - (self._controls.clock_mhz or 0)
        if above_mhz > CLOCK_STEP_MHZ:
            self._controls.disown_clock_ceiling()
        elif above_mhz >= -CLOCK_STEP_MHZ:
            self._controls.set_clock_ceiling(None)

    def _begin(self, tenancy: Tenancy, reading: Reading) -> float | None:
        """The limit in force."""
        is_overridden = self._override and is_same(reading.limit_w, self._controls.limit_w)
        if (
            self._controls.has_changes and not is_overridden
        ):  # or an earlier job's limit would pass for the one found
            self._controls.restore()
            reading = self._gpu.read()
        if reading.limit_w is None:
            tenancy.stand_down("observed", _UNCHANGEABLE)
        return reading.limit_w

    def _take_charge(self, tenancy: Tenancy, current_w: float, seen: Observation) -> None:
        terms, before = tenancy.terms, tenancy.bounds
        info = replace(self.info, clocks_mhz=()) if tenancy.is_clock_refused else self.info
        bounds = bounds_of(
            info, before.found_w if before else self._controls.found_limit_w or current_w, terms
        )
        if bounds is None:
            tenancy.stand_down("observed", _UNCHANGEABLE)
            return
        library = self._records.store.library(self.info.name, terms.uid)
        settle_s = self._ceilings.settle_s = self._records.settle_s(self.info.name)
        past = Past(library, settle_s, tenancy.ledgers, tenancy.phase, grace_left_s(tenancy.closed))
        tenancy.controller = controller_for(terms, info, bounds, past, self._clock.now())
        tenancy.bounds = bounds
        tenancy.review(seen.now_s)
        if before:  # the last controller's limit has yet to wear off, and is no reference
            tenancy.controller.step(seen._replace(is_overruled=True))

    def _restore(self, reading: Reading, problem: str | None) -> tuple[Reading, str | None]:
        try:
            self._controls.restore()
        except GpuError as error:
            return reading, f"it could not be put back, and will be tried again: {error}"
        try:
            return self._gpu.read(), None
        except GpuError:
            return reading, problem


def _log(what: str, error: Exception) -> None:
    log.error("%s: %s", what, error, exc_info=not isinstance(error, DynaPowerError))
