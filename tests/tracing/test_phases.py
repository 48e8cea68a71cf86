"""`dynapower.phase()` in a program of its own."""

import socket
import sys
import textwrap

import pytest

from tests.support.waiting import wait_for

LIMITS_W = {"load": 250, "train": 450, "evaluate": 350}
STAGED = {
    "name": "staged",
    "phases": [{"name": name, "power_limit": f"{watts}W"} for name, watts in LIMITS_W.items()],
}
PRELUDE = """
import os, threading, time
import dynapower
from dynapower import phase
from dynapower.cli.client import Client

def becomes(name, job_id=1):
    deadline_s = time.monotonic() + 20
    while Client().call("GET", f"/v1/jobs/{job_id}").get("named_phase") != name:
        assert time.monotonic() < deadline_s, name
        time.sleep(0.01)
"""


@pytest.fixture
def program(site):
    """Runs a script as job 1, to its end. Gives its lines of stderr."""

    def run(script, **variables):
        command = (sys.executable, "-c", PRELUDE + textwrap.dedent(script))
        done = site.run(*command, **{"SLURM_JOB_ID": "1"} | variables)
        assert done.returncode == 0, done.stderr
        return done.stderr.splitlines()

    return run


@pytest.fixture
def staged(site):
    site.configure(policies=[STAGED])
    site.start().hook("prolog", policy="staged", gpus="1")
    return site


def test_a_block_goes_back_to_the_phase_before(staged, program, rig):
    staged.run("dynapower", "phase", "load", SLURM_JOB_ID="1")
    script = """
    with phase("train"):
        becomes("train")
        try:
            with phase("evaluate"):
                becomes("evaluate")
                for _ in range(1000):
                    phase(None)
                becomes(None)
                raise KeyError
        except KeyError:
            becomes("train")
        else:
            assert False
    becomes("load")
    phase("evaluate")
    """
    assert program(script) == []
    wait_for(lambda: rig.gpus[1].limit_w == LIMITS_W["evaluate"])


def test_threads_and_forks_leave_it_as_it_was(staged, program):
    script = """
    def work(name):
        for _ in range(5000):
            with phase(name):
                pass

    phase("load")
    threads = [threading.Thread(target=work, args=[name]) for name in ("train", "evaluate") * 2]
    for thread in threads:
        thread.start()
    with phase("train"):
        if not (child := os.fork()):
            phase("evaluate")
    if not child:
        from dynapower.tracing import phases
        assert [call.name for call in phases._teller._calls] == [None, "evaluate"]
        phases._teller.finish()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    for thread in threads:
        thread.join()
    with phase("train"):
        pass
    becomes("load")
    """
    assert not [line for line in program(script) if "dynapower" in line]


def test_it_finds_its_component_and_the_run_that_trace_started(staged, program):
    parts = {"SLURM_JOB_ID_HET_GROUP_0": "8", "SLURM_JOB_ID_HET_GROUP_1": "1"}
    assert program('phase("train"); becomes("train")', SLURM_JOB_ID="8", **parts) == []
    script = """
    with dynapower.trace("staged", gpus=[0]) as run:
        phase("evaluate")
        becomes("evaluate", run.job_id)
    """
    assert not any("phase()" in line for line in program(script, SLURM_JOB_ID=""))


@pytest.mark.parametrize(
    ("name", "job_id", "why"),
    [
        ("'trian'", "1", "Did you mean 'train'?"),
        ("'train'", "2", "no GPU of this job's"),
        ("'train'", "", "in no job"),
        ("[]", "1", "is a str"),
    ],
)
def test_where_it_has_no_effect_it_says_so_once(staged, program, name, job_id, why):
    script = f"""
    for _ in range(3):
        with phase({name}):
            while threading.active_count() > 1:
                time.sleep(0.01)
    """
    (warning,) = program(script, SLURM_JOB_ID=job_id)
    assert warning.startswith("dynapower: phase() has no effect") and why in warning


def test_a_hung_daemon_holds_nobody_up_and_hears_little(site, program):
    script = """
    from dynapower.tracing import phases
    phases.ANSWER_WITHIN_S = 1e6
    for step in range(100_000):
        phase("train" if step % 2 else "evaluate")
    assert threading.active_count() == 2 and len(phases._teller._calls) <= phases.MOST_CALLS
    """
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as hung:
        hung.bind(str(site.socket))
        hung.listen(8)
        assert program(script) == []
        hung.accept()[0].close()
        with pytest.raises(BlockingIOError):
            hung.accept()
