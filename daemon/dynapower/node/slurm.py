"""Asks Slurm's own commands, under a deadline. No hook ever waits for this."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from dynapower.errors import DynaPowerError
from dynapower.text import printable

ASK_WITHIN_S = 20.0
SBIN = ("/usr/local/sbin", "/usr/sbin")
_SPAN = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")


class Allocation(NamedTuple):
    """What Slurm's prolog says of a job's place."""

    gpus: str
    node: str = ""
    slurm_conf: str = ""
    node_count: int = 1
    restart_count: int = 0


class Standing(NamedTuple):
    """What only the controller knows of a job."""

    qos: str
    # None with no time limit.
    left_s: float | None


def ask(
    command: list[str], slurm_conf: str, within_s: float = ASK_WITHIN_S
) -> subprocess.CompletedProcess[str]:
    """Its errors are in its `stdout` too."""
    program = shutil.which(command[0], path=":".join([os.environ.get("PATH", os.defpath), *SBIN]))
    if program is None:
        raise DynaPowerError(f"{command[0]} is not on the PATH")
    # These would filter squeue's answer.
    environ = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        return subprocess.run(
            [program, *command[1:]],
            env=environ | ({"SLURM_CONF": slurm_conf} if slurm_conf else {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=within_s,
            text=True,
            errors="replace",
        )
    except subprocess.TimeoutExpired as error:
        raise DynaPowerError(f"`{command[0]}` has not answered within {within_s:g} s") from error
    except OSError as error:
        raise DynaPowerError(f"cannot run `{command[0]}`: {error.strerror}") from error


def has_left(job_id: str, where: Allocation) -> bool:
    """Whether the controller says that the job no longer holds this node."""
    options = [f"--jobs={job_id}", f"--nodelist={where.node}", "--format=%A %T"]
    rows = (line.split() for line in _squeue(options, where.slurm_conf))
    return not any(row[:1] == [job_id] and row[1:] != ["PENDING"] for row in rows)


def standing_of(job_ids: Sequence[str], slurm_conf: str) -> dict[str, Standing]:
    """Asked for several jobs, squeue fetches every job in the cluster. So each goes alone."""
    found = {}
    for job_id in job_ids:
        # An array's own number also lists its other tasks.
        for line in _squeue([f"--jobs={job_id}", "--format=%A|%L|%q"], slurm_conf):
            listed, left, qos = (*line.split("|", 2), "", "")[:3]
            if listed == job_id:
                found[job_id] = Standing("" if qos == "(null)" else printable(qos), _seconds(left))
    return found


def _squeue(options: list[str], slurm_conf: str) -> list[str]:
    done = ask(["squeue", "--all", "--noheader", *options], slurm_conf)
    if done.returncode and "Invalid job id" not in done.stdout:
        raise DynaPowerError(f"squeue failed: {printable(done.stdout.strip())}")
    return done.stdout.splitlines()


def _seconds(span: str) -> float | None:
    if parts := _SPAN.fullmatch(span):
        days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60.0 + seconds
    return 0.0 if span == "INVALID" else None  # squeue's word for a job that is over its time
