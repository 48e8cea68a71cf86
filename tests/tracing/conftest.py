import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from tests.gpu.desk import Desk
from tests.support.site import clean_environment

PRELUDE = """
import ctypes, os, sys, time
import dynapower
from cupti.cupti import launch, state

def start_cuda():
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0

def until(condition):
    deadline_s = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.01)

def until_sent():
    flushes = state.flushes
    until(lambda: state.flushes >= flushes + 2)
"""


@pytest.fixture
def python(rig):
    """Starts a script as a job, on the stand-in driver and the fake cupti-python."""
    jobs, fake = [], {"PYTHONPATH": str(Path(__file__).with_name("fake"))}

    def start(script, variables, stderr=subprocess.PIPE):
        command = [sys.executable, "-W", "error::UserWarning", "-c"]
        job = subprocess.Popen(
            [*command, PRELUDE + textwrap.dedent(script)],
            env=clean_environment() | rig.environment | fake | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )
        jobs.append(job)
        return job

    yield start
    for job in jobs:
        with job:
            job.kill()


@pytest.fixture
def desk(folder):
    with Desk(folder) as desk:
        yield desk


@pytest.fixture
def run(python, desk):
    """Runs a script to its end, as a job that `desk` listens to. Gives its lines of stderr."""

    def run(script, exit_status=0, **variables):
        job, deadline_s = python(script, desk.variables | variables), time.monotonic() + 60
        while job.poll() is None:
            assert time.monotonic() < deadline_s
            desk.listener.poll(0.01)
        desk.drain()
        output, errors = job.communicate()
        assert (job.returncode, output) == (exit_status, ""), errors
        return errors.splitlines()

    return run
