"""A dry run: says what would be done to a GPU, in place of doing it."""

import logging
import math

from dynapower.control.decision import Decision
from dynapower.gpu.interface import GpuInfo
from dynapower.node.steering import Bounds, Terms
from dynapower.records.audit import Audit

log = logging.getLogger(__name__)

# With no limit to answer it, the thermal guard may change its mind at every tick.
NOTE_EVERY_S = 2.0


class Rehearsal:
    def __init__(self, info: GpuInfo, audit: Audit) -> None:
        self._info, self._audit = info, audit
        # None for as found, and for a governor's limit, which only trying it would show.
        self.limit_w: float | None = None
        self.noted: Decision | None = None
        self._noted_s, self._who, self._found_w = -math.inf, "", 0.0

    def instead_of(
        self, decision: Decision, bounds: Bounds, terms: Terms | None, who: str, now_s: float
    ) -> Decision:
        """Gives the decision that leaves the GPU as it was found."""
        is_idle = (decision.limit_w, decision.clock_mhz) == (bounds.found_w, None)
        if decision.cause == "reference" and terms:
            would = decision._replace(limit_w=None, reason=_search(decision, bounds, terms))
        elif is_idle:
            self.end()
            return decision
        else:
            would = decision._replace(reason=f"It would decide: {decision.reason}")
        self.limit_w = would.limit_w
        is_new = self.noted is None or who != self._who
        if is_new or (would != self.noted and now_s - self._noted_s >= NOTE_EVERY_S):
            self._noted_s, self._who, self._found_w = now_s, who, bounds.found_w
            self._note(would)
            self.noted = would
        reason = f"Left as found, in a dry run. {would.reason}"
        return Decision(bounds.found_w, "dry_run", reason, phase=decision.phase)

    def end(self) -> None:
        if self.noted:
            self._note(Decision(self._found_w, "idle", "It would be put back as it was found."))
        self.noted = self.limit_w = None

    def _note(self, would: Decision) -> None:
        before, uuid = self.noted or Decision(self._found_w, "idle", ""), self._info.uuid
        log.info("dry run: GPU %d, for %s: %s", self._info.index, self._who, would.reason)
        changes = [("power_limit", before.limit_w, would.limit_w)]
        if before.clock_mhz != would.clock_mhz:
            changes.append(("clock_ceiling", before.clock_mhz, would.clock_mhz))
        for what, old, new in changes:
            self._audit.note(self._who, what, uuid, old, new, would.reason, is_dry_run=True)


def _search(decision: Decision, bounds: Bounds, terms: Terms) -> str:
    policy = terms.policy
    rule = next((phase for phase in policy.phases if phase.name == decision.phase), policy).rule
    span = f"from {bounds.floor_w:.0f} to {bounds.ceiling_w:.0f} W"
    return f"The policy {policy.name} would look for the best limit {span}, with {rule}."
