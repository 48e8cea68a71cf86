"""What a check has to say."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from dynapower.gpu.interface import GpuInfo

Rows = Sequence[Mapping[str, object]]


class Level(StrEnum):
    OK = "ok"
    # It could not be checked here and now.
    SKIPPED = "skipped"
    # DynaPower works, with less to offer or with a risk.
    WARNING = "warning"
    # Something does not work.
    FAULT = "fault"


class Finding(NamedTuple):
    level: Level
    text: str
    cure: str = ""
    rows: Rows = ()


def ok(text: str, rows: Rows = ()) -> Finding:
    return Finding(Level.OK, text, rows=rows)


def skipped(text: str, cure: str = "") -> Finding:
    return Finding(Level.SKIPPED, text, cure)


def warning(text: str, cure: str = "") -> Finding:
    return Finding(Level.WARNING, text, cure)


def fault(text: str, cure: str = "", rows: Rows = ()) -> Finding:
    """With no `cure`, the text holds one."""
    return Finding(Level.FAULT, text, cure, rows)


def or_else(findings: Iterable[Finding], all_is_well: Finding) -> list[Finding]:
    return list(findings) or [all_is_well]


def named(*gpus: GpuInfo) -> str:
    return "GPU " + ", ".join(str(gpu.index) for gpu in gpus)
