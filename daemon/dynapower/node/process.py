"""What /proc says of a process."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dynapower.defaults import PROBE
from dynapower.text import printable

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
MOST_ENVIRONMENT_BYTES = 1 << 20

_STATUS = re.compile(rb"Name:\t([^\n]*).*?\nState:\t(.).*?\nUid:\t(\d+)", re.DOTALL)
_STEP = re.compile(rb"slurmstepd: \[(\d+)\.(\d?)")
# What Nsight Systems and Nsight Compute give their targets, and any injected tool but ours.
_PROFILER = re.compile(
    rb"\0(?:NSYS_PROFILING_SESSION_ID|NV_COMPUTE_PROFILER_PERFWORKS_DIR|NV_NSIGHT_INJECTION_\w{1,40}"
    rb"|CUDA_INJECTION64_PATH)=([^\0]+)"
)


class Process(NamedTuple):
    uid: int
    is_stopped: bool
    # Its first 15 bytes.
    name: str = ""


def started_at(pid: int) -> int | None:
    """Its start in clock ticks, which tells it from a later one of that number. None if ended."""
    fields = _read(f"{PROC}/{pid}/stat").rpartition(b")")[2].split()
    return int(fields[19]) if fields and fields[0] not in (b"Z", b"X") else None


def look_up(pid: int) -> Process | None:
    found = _STATUS.search(_read(f"{PROC}/{pid}/status"))
    if not found:
        return None
    return Process(int(found[3]), found[2] == b"T", printable(found[1].decode(errors="replace")))


def is_frozen(pid: int) -> bool:
    """Where Slurm tracks jobs by cgroup, it suspends one with the freezer."""
    for line in os.fsdecode(_read(f"{PROC}/{pid}/cgroup")).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers == "freezer" and b"FROZEN" in _read(
            f"{CGROUPS}/freezer{path}/freezer.state"
        ):
            return True
        if not controllers and b"frozen 1" in _read(f"{CGROUPS}{path}/cgroup.events"):
            return True
    return False


def is_profiled(pid: int) -> bool:
    """The process can make this wait for as long as it likes."""
    environment = b"\0" + _read(f"{PROC}/{pid}/environ", MOST_ENVIRONMENT_BYTES)
    ours = f"/{PROBE.name}".encode()
    return any(not value.endswith(ours) for value in _PROFILER.findall(environment))


def jobs_with_steps(only_of_srun: bool = False) -> set[str]:
    """The Slurm jobs that have a step running here. Only root's processes are believed."""
    found = set()
    for pid in filter(str.isdigit, os.listdir(PROC)):  # noqa: PTH208
        if _read(f"{PROC}/{pid}/comm") == b"slurmstepd\n":
            process = look_up(int(pid))
            if (
                process
                and process.uid == 0
                and (step := _STEP.match(_read(f"{PROC}/{pid}/cmdline")))
                and (step[2] or not only_of_srun)
            ):
                found.add(step[1].decode())
    return found


def _read(path: str, most_bytes: int = 4096) -> bytes:
    with suppress(OSError):
        file = os.open(path, os.O_RDONLY)
        try:
            return os.read(file, most_bytes)
        finally:
            os.close(file)
    return b""
