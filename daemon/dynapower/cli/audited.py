"""How commands other than the daemon write to the audit log."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dynapower.cli.console import config_path, say
from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import Gpu, GpuError, GpuInfo, Reading
from dynapower.policy.config import load_daemon_section
from dynapower.records.audit import Audit
from dynapower.records.audit_format import Act, Value
from dynapower.records.audit_who import this_user
from dynapower.records.audit_witness import Witness


def record(
    config: Path | None, what: str, target: str, before: Value, after: Value, why: str
) -> None:
    """For an act that is done already, perhaps on a machine that runs no daemon."""
    state_dir = None
    with suppress(DynaPowerError):
        state_dir = load_daemon_section(config_path(config)).state_dir
    if state_dir and os.access(state_dir, os.W_OK):
        with recording(state_dir) as audit:
            audit.note(this_user(), what, target, before, after, why)
    else:
        act = Act(time.time(), this_user(), what, target, before, after, why)
        Witness(state_dir or Path("/")).tell_unwritten(str(act))
        say("you can write no audit log here, so this goes only to the system journal, if any")


@contextmanager
def recording(state_dir: Path) -> Iterator[Audit]:
    audit = Audit(state_dir, is_witnessed=True)
    try:
        with audit:
            yield audit
    finally:
        if audit.problem:
            say(f"{audit.problem}. The work is done all the same")


class AuditedGpu:
    """Notes each change. It makes no call of its own, which would spoil the doctor's timings."""

    def __init__(self, gpu: Gpu, audit: Audit, who: str, why: str) -> None:
        self._gpu, self._audit, self._who, self._why = gpu, audit, who, why
        self._limit_w: float | None = None

    @property
    def info(self) -> GpuInfo:
        return self._gpu.info

    def read(self) -> Reading:
        reading = self._gpu.read()
        self._limit_w = reading.limit_w
        return reading

    def set_limit(self, watts: float) -> None:
        with self._noted("power_limit", self._limit_w, watts):
            self._limit_w = None
            self._gpu.set_limit(watts)
            self._limit_w = watts

    def set_clock_ceiling(self, mhz: int | None) -> None:
        with self._noted("clock_ceiling", "unknown", mhz):
            self._gpu.set_clock_ceiling(mhz)

    @contextmanager
    def _noted(self, what: str, before: Value, after: Value) -> Iterator[None]:
        try:
            yield
        except GpuError as error:
            # The driver may have set some other value.
            why = f"{self._why} It failed: {error}"
            self._audit.note(self._who, what, self.info.uuid, before, "unknown", why)
            raise
        self._audit.note(self._who, what, self.info.uuid, before, after, self._why)
