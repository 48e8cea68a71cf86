"""What a process's environment says of the job that it is in."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dynapower.cli.step import FIRST_OF_SLURMS_STEPS
from dynapower.errors import DynaPowerError
from dynapower.text import printable

JOB = "DYNAPOWER_JOB"
# deploy/bin/dynapower hides what would break our Python, under this prefix.
_HIDDEN = "DYNAPOWER_HIDDEN_"
_MOST_COMPONENTS = 128

Environment = Mapping[str, str]


class Component(NamedTuple):
    """A Slurm job, or one part of a heterogeneous one, which is a job of its own to the daemon."""

    job_id: str
    node_list: str
    node_count: int


def environment_as_given() -> dict[str, str]:
    """Python adds LC_CTYPE to its own, which would change how a child treats text."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    pairs = (entry.split("=", 1) for entry in entries if entry.find("=") > 0)
    return {name.removeprefix(_HIDDEN): value for name, value in pairs}


def components(environ: Environment) -> list[Component]:
    """None outside Slurm."""

    def component(suffix: str) -> Component:
        count = environ.get(f"SLURM_JOB_NUM_NODES{suffix}", "")
        return Component(
            _checked(environ[f"SLURM_JOB_ID{suffix}"]),
            environ.get(f"SLURM_JOB_NODELIST{suffix}", ""),
            int(count) if re.fullmatch("[1-9][0-9]{0,8}", count) else 1,
        )

    if not (job_id := environ.get("SLURM_JOB_ID")):
        return []
    # A job that a heterogeneous one submitted has that one's variables too.
    if environ.get("SLURM_JOB_ID_HET_GROUP_0") != job_id:
        return [component("")]
    suffixes = (f"_HET_GROUP_{number}" for number in range(_MOST_COMPONENTS))
    found = [component(suffix) for suffix in suffixes if f"SLURM_JOB_ID{suffix}" in environ]
    size = environ.get("SLURM_HET_SIZE", "")
    return found[: int(size)] if re.fullmatch("[1-9][0-9]{0,2}", size) else found


def job_ids(environ: Environment) -> list[str]:
    """What this node's daemon may call the job. Every task of a heterogeneous step is told the
    first component's id, so there any of them may be the one."""
    own = environ.get(JOB)
    return [each.job_id for each in components(environ)] or ([_checked(own)] if own else [])


def is_in_step(environ: Environment) -> bool:
    """Under srun, and not in the batch script or the shell of salloc."""
    step = environ.get("SLURM_STEP_ID", "")
    if not re.fullmatch("[0-9]{1,10}", step) or int(step) >= FIRST_OF_SLURMS_STEPS:
        return False
    # A script that was submitted from inside a step has that step's number.
    with suppress(OSError, ValueError):
        task = Path(f"/proc/{int(environ.get('SLURM_TASK_PID', ''))}/cmdline").read_bytes()
        script = os.fsencode(f"/job{environ.get('SLURM_JOB_ID', '').zfill(5)}/slurm_script")
        return not any(word.endswith(script) for word in task.split(b"\0")[:3])
    return True


def _checked(job_id: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9-]{1,35}", job_id):
        raise DynaPowerError(f"{printable(job_id, 50)!r} is not a job's id")
    return job_id
