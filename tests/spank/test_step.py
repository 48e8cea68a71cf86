"""The plugin as slurmstepd runs it, under the sanitizers, with shell scripts for its hook."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.needs import need_program, need_root
from tests.support.waiting import wait_for

UID = 65534


@pytest.fixture
def step(sanitized, folder):
    """Gives the job's environment with slurmd's log, and what the job's owner was told."""
    need_root()
    (folder / "out").mkdir()
    os.chown(folder / "out", UID, UID)

    def run(script, *words, prefix=(), **variables):
        hook = folder / "hook"
        hook.write_text(f"#!/bin/sh\ncd {folder}/out\n{script}\n")
        hook.chmod(0o755)
        done = subprocess.run(
            [*prefix, *sanitized, "step", str(UID), f"hook={hook}", *words],
            env={"SLURM_STEP_GPUS": "0"} | variables,
            capture_output=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout).splitlines(), os.fsdecode(done.stderr).splitlines()

    return run


def test_the_hook_is_wholly_the_user_and_inherits_nothing(step, folder):
    script = 'exec cp /dev/stdin /proc/self/status /proc/self/environ "$PWD"'
    hostile = {"PYTHONPATH": "/evil", "LD_LIBRARY_PATH": "/evil", "ENV": "/evil", "PATH": "/evil"}
    step(f"ls /proc/self/fd > fds; {script}", "socket=/x.sock", BIG="x" * 100_000, **hostile)
    out = folder / "out"
    lines = (line.partition(":") for line in (out / "status").read_text().splitlines())
    status = {name: value.split() for name, _, value in lines}
    assert status["Uid"] == [str(UID)] * 4
    assert status["Groups"] == ["4001", "4002", str(UID)]
    # Linux lets a user debug only a process whose gid is their own too.
    assert status["Gid"] == ["65533"] * 4
    assert [int(status[name][0], 16) for name in ("CapPrm", "SigBlk")] == [0, 0]
    # The fourth is the folder that ls is reading.
    assert (out / "fds").read_text().split() == ["0", "1", "2", "3"]
    environ = (out / "environ").read_text()
    assert "evil" not in environ and "DYNAPOWER_SOCKET=/x.sock\0" in environ
    sent = (out / "stdin").read_text().split("\0")
    assert sent[:6] == ["Fjob=7", "Fstep=0", "Fnode=0", "C/opt/bin/gmx", "Cmdrun", "Ctwo\nlines"]
    assert {"EPYTHONPATH=/evil", "EBIG=" + "x" * 100_000} < set(sent)


def test_good_lines_are_obeyed_and_the_summary_follows_the_last_task(step):
    good = r"export ANY_name=a=b %%n\nunset OLD\nprint \033[2J%%s\nsummary\n"
    bad = r"export =1\nexport A B=1\nexport C\nunset KEPT=1\nunset \n\nprint\nexport CUT=sho"
    script = f"[ $1 = step-end ] && echo 'print done' || printf '{good}{bad}'"
    left, told = step(script, OLD="1", KEPT="1")
    assert sorted(left) == ["ANY_name=a=b %n", "KEPT=1", "SLURM_STEP_GPUS=0"]
    assert told == ["?[2J%s", "done"]


@pytest.mark.parametrize(
    ("script", "logged"),
    [
        ("yes export A=1", "printed too much"),
        ("head -c 60000 /dev/zero; echo export A=1", ""),
        ("kill -SEGV $$", ""),
        ("exit 1", "failed"),
        ("kill -STOP $$", "did not finish in time"),
    ],
)
def test_a_broken_hook_changes_nothing(step, script, logged):
    (*log, environment), told = step(script)
    assert (environment, told) == ("SLURM_STEP_GPUS=0", [])
    assert [logged in line for line in log] == [True] * bool(logged)


def test_a_long_line_is_cut(step):
    _, (line,) = step("printf 'print %60000s\\n' x")
    assert len(line) < 4096


def test_a_hung_hook_is_ended_with_its_children_and_its_early_lines_count(step, folder):
    left, _ = step("echo export EARLY=1; trap '' TERM; sleep 600 & echo $! > child; wait")
    assert "EARLY=1" in left and "did not finish in time" in left[0]
    child = Path("/proc", (folder / "out/child").read_text().strip(), "cwd")
    wait_for(lambda: not child.exists())


def test_a_missing_hook_and_a_wrong_word_are_only_logged(step):
    (wrong, missing, _), told = step("", "hook=/nowhere", "sock=1")
    assert "ignoring sock=1" in wrong and "/nowhere cannot be run" in missing and not told


def test_no_hook_runs_without_a_gpu_or_when_disabled(step):
    script = "echo export RAN=1"
    assert "RAN=1" not in step(script, SLURM_STEP_GPUS="")[0]
    assert "RAN=1" in step(script, SLURM_STEP_GPUS="", SLURM_JOB_GPUS="0,1")[0]
    for name, runs in (("disabled", False), ("other", True)):
        own_etc = f"mount -t tmpfs none /etc; mkdir /etc/dynapower; touch /etc/dynapower/{name}"
        hidden = (need_program("unshare"), "--mount", "sh", "-ec", f'{own_etc}; exec "$@"', "sh")
        assert ("RAN=1" in step(script, prefix=hidden)[0]) == runs
