import signal
import subprocess

import pytest

from tests.standins.rig import step
from tests.support.waiting import wait_for


@pytest.fixture
def running(site):
    site.configure(policies=[{"name": "steady", "power_limit": "300W"}])
    return site.start()


def run(site, *arguments, **variables):
    return site.run("dynapower", "run", *arguments, **variables)


def test_a_command_is_steered_learned_from_and_put_back(running, rig):
    work = step("triad", 44, draw_w=520, sensitivity=0.05)
    done = run(running, "--policy", "eco", "--gpus", "2", "--", rig.replay, "1", work)
    assert (done.returncode, done.stdout.split()[:2]) == (0, ["ran", "88000"])
    assert "energy saved" in done.stderr.splitlines()[-1]
    assert [bool(gpu.writes) for gpu in rig.gpus] == [False, False, True, False]
    assert rig.limits_w == [600] * 4
    show = ("dynapower", "models", "show", "triad", "--config", running.config)
    assert "learned" in wait_for(lambda: running.run(*show).stdout)


@pytest.mark.parametrize(
    ("command", "status"),
    [(["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -9 $$"], 137), (["/no/such/program"], 127)],
)
def test_it_exits_as_the_command_does(running, rig, command, status):
    assert run(running, "--policy", "steady", *command).returncode == status
    assert rig.limits_w == [600] * 4
    assert all(gpu.writes for gpu in rig.gpus)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_run_puts_the_gpu_back(running, rig, how):
    command = [
        "dynapower",
        "run",
        "--policy",
        "steady",
        "--gpus",
        "0",
        "sh",
        "-c",
        "echo; exec cat",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=running.environment, **pipes) as process:
        process.stdout.readline()
        assert rig.gpus[0].limit_w == 300
        process.send_signal(how)
        process.wait(20)
        wait_for(lambda: rig.gpus[0].limit_w == 600)


def test_the_command_sees_the_gpus_that_are_managed(running, rig):
    done = run(running, "printenv", "CUDA_VISIBLE_DEVICES", CUDA_VISIBLE_DEVICES="3,1")
    assert done.stdout.strip() == f"{rig.gpus[3].uuid},{rig.gpus[1].uuid}"


def test_a_slurm_jobs_gpu_is_refused(running, rig):
    running.hook("prolog", policy="off", gpus="0")
    done = run(running, "--policy", "steady", "--gpus", "0", "echo", "ran")
    assert (done.returncode, done.stdout) == (1, "")
    assert "another job" in done.stderr


def test_inside_a_slurm_job_the_command_is_left_alone(running, rig):
    inside = {"SLURM_JOB_ID": "4", "CUDA_VISIBLE_DEVICES": "0"}
    done = run(running, "--policy", "steady", "printenv", "CUDA_VISIBLE_DEVICES", **inside)
    assert (done.stdout, rig.gpus[0].writes) == ("0\n", 0)


def test_with_no_daemon_the_command_runs_in_the_environment_given(site):
    site.environment = {name: site.environment[name] for name in ("PATH", "DYNAPOWER_SOCKET")}
    done = run(site, "--policy", "eco", "env")
    environ = dict(line.split("=", 1) for line in done.stdout.splitlines())
    assert environ.pop("DYNAPOWER_JOB").startswith("run-")
    assert environ == site.environment
    assert "runs unmanaged" in done.stderr
