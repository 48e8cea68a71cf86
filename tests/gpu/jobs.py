"""Runs a program as a job, with or without the probe, and watches it from outside."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path
from typing import NamedTuple

import pytest

from dynapower.defaults import PROBE
from tests.gpu.build import PROGRAMS
from tests.gpu.desk import Desk
from tests.gpu.settings import IS_REHEARSAL, RUN_S
from tests.support.site import clean_environment

CANNOT_RUN_HERE = 77
# Only a hang takes this much longer than planned. A cold start of torch can take minutes.
HUNG_AFTER_S = 300 + 20 * RUN_S
SAMPLE_EVERY_S = 0.1


class Sample(NamedTuple):
    at_s: float
    cpu_s: float
    resident_bytes: int


@dataclass
class Outcome:
    desk: Desk
    output: str = ""
    samples: list[Sample] = field(default_factory=list)
    # The files that the job had mapped.
    cuptis: set[str] = field(default_factory=set)

    def number(self, pattern):
        found = re.search(pattern, self.output)
        assert found, self.output
        return float(found[1])

    @property
    def done(self):
        """Kernels, or steps for PyTorch."""
        return round(self.number(r"ran (\d+) \w+ in"))

    @property
    def taken_s(self):
        return self.number(r"ran \d+ \w+ in ([\d.]+) s")


def job_environment():
    """It keeps to the GPUs that we were given, and drops any probe of an installed DynaPower."""
    kept = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
    return clean_environment() | {name: os.environ[name] for name in kept if name in os.environ}


def wheel_cuptis():
    """For a program that brings no libcupti. The probe takes the one that suits the driver."""
    folders = []
    for wheel in () if IS_REHEARSAL else ("nvidia-cuda-cupti", "nvidia-cuda-cupti-cu12"):
        with contextlib.suppress(PackageNotFoundError):
            library = next(f for f in files(wheel) if f.name.startswith("libcupti.so"))
            folders.append(str(library.locate().parent))
    path = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))
    return {"LD_LIBRARY_PATH": path}


def describe(*cupti, **variables):
    """What CUDA shows a process of its own. Raises CalledProcessError if CUDA does not start."""
    command = [sys.executable, PROGRAMS / "describe.py", *cupti]
    how = {"capture_output": True, "text": True, "check": True, "timeout": HUNG_AFTER_S}
    return json.loads(subprocess.run(command, env=job_environment() | variables, **how).stdout)


@contextlib.contextmanager
def running(command, variables, log):
    with log.open("w") as output:
        job = subprocess.Popen(
            [str(part) for part in command],
            env=job_environment() | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    try:
        yield job
    finally:
        if job.poll() is None:
            os.killpg(job.pid, signal.SIGKILL)
            job.wait(60)


def run_job(command, folder, variables, has_probe=True, planned_s=0.0):
    """Fails unless the job exits with 0, and skips if it says that it cannot run here."""
    log, deadline_s = folder / "job.log", time.monotonic() + 2 * planned_s + HUNG_AFTER_S
    with Desk(folder) as desk:
        outcome, variables = Outcome(desk), desk.variables | variables
        if has_probe:
            variables |= {"CUDA_INJECTION64_PATH": str(PROBE)}
            variables |= {"DYNAPOWER_PROBE_SOCKET": str(desk.socket)}
        with running(command, variables, log) as job:
            sample_at_s = 0.0
            while job.poll() is None and time.monotonic() < deadline_s:
                desk.listener.poll(0.02)
                if time.monotonic() >= sample_at_s:
                    sample_at_s = time.monotonic() + max(SAMPLE_EVERY_S, planned_s / 1000)
                    _sample(job.pid, outcome)
            exit_status = job.poll()
        desk.drain()
    outcome.output = log.read_text(errors="replace")
    if exit_status == CANNOT_RUN_HERE:
        pytest.skip(outcome.output.strip().splitlines()[-1])
    assert exit_status is not None, f"the job hung:\n{outcome.output}"
    assert exit_status == 0, outcome.output
    return outcome


def _sample(pid, outcome):
    with contextlib.suppress(OSError):  # it has just ended
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        cpu_s = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        if pages := int(fields[21]):
            outcome.samples.append(Sample(time.time(), cpu_s, pages * os.sysconf("SC_PAGESIZE")))
        # Reading the maps stalls the job's own mapping, so it stops once it has an answer.
        if not outcome.cuptis and (outcome.desk.arrivals or outcome.desk.requests):
            maps = Path(f"/proc/{pid}/maps").read_text(errors="replace")
            outcome.cuptis.update(re.findall(r" (/.*/libcupti\.so[\d.]*)$", maps, re.MULTILINE))
