import os

import pytest

from dynapower.defaults import PROBE
from dynapower.gpu.interface import Reading
from dynapower.node import process
from dynapower.node.watch import Watch


@pytest.fixture
def add(tmp_path, monkeypatch):
    """Makes up a process, in a /proc and a cgroup tree of the test's own."""
    monkeypatch.setattr(process, "PROC", tmp_path)
    monkeypatch.setattr(process, "CGROUPS", tmp_path / "cgroups")

    def add(pid, uid, state="S", **files):
        files["status"] = (
            f"Name:\tx\nUmask:\t0022\nState:\t{state} (?)\nPid:\t{pid}\nUid:\t{uid}\t0\n"
        )
        (tmp_path / str(pid)).mkdir()
        for name, content in files.items():
            (tmp_path / str(pid) / name).write_text(content)

    return add


def test_it_reads_the_real_proc():
    assert process.look_up(os.getpid())[:2] == (os.getuid(), False)
    assert not process.is_frozen(os.getpid())


@pytest.mark.parametrize(
    ("line", "file", "frozen"),
    [
        ("0::/job_1", "job_1/cgroup.events", "populated 1\nfrozen 1\n"),
        ("6:freezer:/job_1", "freezer/job_1/freezer.state", "FROZEN\n"),
    ],
)
def test_a_job_in_a_frozen_cgroup_is_suspended(add, tmp_path, line, file, frozen):
    add(10, 1000, cgroup=f"7:cpu:/\n{line}\n")
    watch, readings = Watch(1000), {"GPU-0": Reading(pids=(10,))}
    assert watch.holds(readings) == {}
    (tmp_path / "cgroups" / file).parent.mkdir(parents=True)
    (tmp_path / "cgroups" / file).write_text(frozen)
    assert watch.holds(readings) == {"GPU-0": "suspended"}


def test_only_another_users_process_makes_a_gpu_shared(add):
    for pid, uid in ((10, 1000), (11, 0), (12, 1001)):
        add(pid, uid, environ=f"CUDA_INJECTION64_PATH={PROBE}\0")
    readings = {"GPU-0": Reading(pids=(10, 11, 99)), "GPU-1": Reading(pids=(10, 12))}
    assert Watch(1000).holds(readings) == {"GPU-1": "shared"}


def test_a_process_that_stalls_its_environment_stalls_nobody(add, tmp_path):
    add(10, 1000)
    os.mkfifo(tmp_path / "10/environ")
    watch = Watch(1000)
    assert [watch.holds({"GPU-0": Reading(pids=(10,))}) for _ in range(3)] == [{}] * 3
    (tmp_path / "10/environ").write_text("")


def test_only_roots_slurmstepd_vouches_for_a_job(add):
    for pid, uid in ((10, 0), (11, 1000)):
        add(pid, uid, comm="slurmstepd\n", cmdline=f"slurmstepd: [{pid}.batch]\0")
    assert process.jobs_with_steps() == {"10"}
