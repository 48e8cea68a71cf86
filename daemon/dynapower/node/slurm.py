"""Asks Slurm's own commands, under a deadline. No hook ever waits for this."""

import os
import shutil
import subprocess
from typing import NamedTuple

from dynapower.errors import DynaPowerError
from dynapower.text import printable

ASK_WITHIN_S = 20.0
SBIN = ("/usr/local/sbin", "/usr/sbin")


class Allocation(NamedTuple):
    """What Slurm's prolog says of a job's place."""

    gpus: str
    node: str = ""
    slurm_conf: str = ""
    node_count: int = 1
    restart_count: int = 0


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
    done = ask(["squeue", "--all", "--noheader", *options], where.slurm_conf)
    if done.returncode and "Invalid job id" not in done.stdout:
        raise DynaPowerError(f"squeue failed: {printable(done.stdout.strip())}")
    rows = (line.split() for line in done.stdout.splitlines())
    return not any(row[:1] == [job_id] and row[1:] != ["PENDING"] for row in rows)
