"""Runs the installer's helpers, with none of the administrator's settings."""

import subprocess
from pathlib import Path

from dynapower.errors import DynaPowerError

# As bare as what systemd and Slurm's hooks will give the installed programs.
_ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C.UTF-8"}


def run(failure: str, *command: str | Path, **variables: str) -> str:
    """Its output. If it fails, the error is `failure` and its last lines."""
    try:
        done = subprocess.run(
            command,
            env=_ENVIRONMENT | variables,
            cwd="/",
            input="",
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise DynaPowerError(f"{failure}: {command[0]}: {error.strerror}") from error
    if done.returncode:
        lines = (done.stderr or done.stdout).strip().splitlines()
        is_traceback = any(line.startswith("Traceback") for line in lines)
        said = "\n".join(lines[-1:] if is_traceback else lines[-6:])
        raise DynaPowerError(f"{failure}: {said or f'status {done.returncode}'}")
    return done.stdout
