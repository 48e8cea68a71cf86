"""The daemon can find Slurm's commands, on its own PATH, which is seldom the administrator's."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from dynapower.cli.doctor.finding import Finding, fault, ok, skipped, warning
from dynapower.cli.doctor.survey import Survey
from dynapower.node.slurm import SBIN

_CURE = "Add Slurm's folders with `systemctl edit dynapower`, as Environment=PATH=..."


def check(survey: Survey) -> Iterator[Finding]:
    if survey.slurm.conf is None:
        yield skipped("No Slurm was found.")
        return
    theirs = _path_of(survey.daemon_pid)
    path = os.environ.get("PATH", os.defpath) if theirs is None else theirs
    whose = "this shell's PATH" if theirs is None else "the daemon's PATH"
    if found := shutil.which("squeue", path=path):
        yield ok(f"{found} is on {whose}, for jobs' QOS, time limits and missed ends.")
    else:
        yield warning(
            f"squeue is not on {whose}, so the daemon cannot learn a job's QOS or time limit, nor "
            "that a job has ended whose epilog was missed.",
            _CURE,
        )
    asks_slurmd = survey.daemon is not None and survey.daemon.gpu_order == "slurm"
    if asks_slurmd and not shutil.which("slurmd", path=":".join([path, *SBIN])):
        yield fault(f"slurmd is not on {whose}, and gpu_order: slurm needs it.", _CURE)


def _path_of(pid: int | None) -> str | None:
    try:
        entries = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    except OSError:
        return None
    found = (entry.removeprefix(b"PATH=") for entry in entries if entry.startswith(b"PATH="))
    return os.fsdecode(next(found, os.defpath))
