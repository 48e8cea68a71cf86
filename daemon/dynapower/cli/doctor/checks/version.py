"""The daemon that runs is the one that is installed, which is taken to be this command's."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dynapower import __version__
from dynapower.cli.doctor.finding import Finding, ok, skipped, warning
from dynapower.cli.doctor.survey import Survey


def check(survey: Survey) -> Iterator[Finding]:
    if survey.health is None:
        yield skipped(f"This is DynaPower {__version__}, and no daemon answers.")
        return
    running, installed = survey.client().call("GET", "/v1/capabilities").get("version"), __version__
    # Two builds of one version differ only in their folders' names.
    theirs, ours = _prefix_of(survey.daemon_pid), Path(sys.prefix).resolve()
    if theirs and theirs.parent == ours.parent and ours.parent.name == "versions":
        running, installed = theirs.name, ours.name
    if running == installed:
        yield ok(f"The daemon runs {running}, as installed.")
    else:
        cure = "Run `systemctl restart dynapower`. Jobs keep running."
        yield warning(f"The daemon runs {running}, but {installed} is installed.", cure)


def _prefix_of(pid: int | None) -> Path | None:
    """Its command starts with PREFIX/bin/python, whatever link it was started by."""
    with suppress(OSError):
        python = Path(os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0]))
        return python.parent.parent.resolve() if python.is_absolute() else None
    return None
