"""Sick GPUs, other writers and bad disks, under a real daemon on the stand-ins."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.standins import rig as standin
from tests.standins.rig import step
from tests.support.needs import need_program, need_root
from tests.support.site import AS_FOUND, STEADY
from tests.support.waiting import wait_for


def cause_is(site, cause, index=1):
    return wait_for(lambda: (gpu := site.get("/v1/gpus")[index])["cause"] == cause and gpu)


def summary(site, job_id=1):
    return site.hook("task-epilog", job_id).stderr


def compute(site, rig, *prefix, **variables):
    variables["CUDA_VISIBLE_DEVICES"] = rig.gpus[1].uuid
    return site.spawn(*prefix, rig.replay, "1", step("gemm", 300), **variables)


@pytest.mark.parametrize("fault", [standin.HUNG, standin.LOST])
def test_a_sick_gpu_stops_no_other_and_is_put_back_when_it_answers(capped, rig, fault):
    rig.gpus[1].fault = fault
    wait_for(lambda: capped.get("/healthz")["failing"] == 1)
    assert capped.hook("prolog", 2, "steady", "2").stderr == ""
    wait_for(lambda: rig.gpus[2].limit_w == 300)
    for job_id in (1, 2):
        capped.hook("epilog", job_id)
    assert rig.limits_w == [600, 300, 600, 600]
    assert f'dynapower_gpu_up{{uuid="{rig.gpus[1].uuid}"}} 0.0' in capped.api.get("/metrics").text
    assert len(capped.get("/v1/history")) == 2
    rig.gpus[1].fault = standin.HEALTHY
    wait_for(lambda: rig.limits_w == AS_FOUND and capped.get("/healthz")["status"] == "ok")


def test_a_pause_lets_go_of_a_hung_gpu_and_says_that_it_is_still_changed(capped, rig):
    rig.gpus[1].fault = standin.HUNG
    paused = capped.run("dynapower", "pause")
    assert (paused.returncode, rig.gpus[1].uuid in paused.stderr) == (1, True)
    assert "still changed" in capped.get("/healthz")["problems"][0]
    rig.gpus[1].fault = standin.HEALTHY
    assert capped.run("dynapower", "pause").returncode == 0
    assert (rig.limits_w, capped.get("/healthz")["problems"]) == (AS_FOUND, [])


def test_a_disabled_daemon_still_puts_back_a_gpu_that_was_lost(capped, rig, folder):
    rig.gpus[1].fault = standin.LOST
    (folder / "disabled").touch()
    wait_for(lambda: "NVML is let go of" in capped.log.read_text())
    rig.gpus[1].fault = standin.HEALTHY
    wait_for(lambda: rig.limits_w == AS_FOUND)


def test_a_job_is_steered_again_once_its_gpu_answers(capped, rig):
    rig.gpus[1].fault = standin.LOST
    cause_is(capped, "fault")
    rig.gpus[1].fault = standin.HEALTHY
    assert cause_is(capped, "fixed")["found_power_limit_w"] == 600
    assert "a GPU was failing" in summary(capped)


def test_a_gpu_that_was_missing_at_the_start_is_taken_up_when_it_is_back(capped, rig):
    capped.stop(signal.SIGKILL)
    rig.gpus[1].fault = standin.LOST
    assert rig.gpus[1].uuid in capped.start().get("/healthz")["problems"][0]
    rig.gpus[1].fault = standin.HEALTHY
    wait_for(lambda: capped.get("/healthz")["status"] == "ok")
    assert cause_is(capped, "fixed")["found_power_limit_w"] == 600


def test_after_a_driver_reload_its_defaults_are_the_limits_found(capped, rig):
    before_j = wait_for(lambda: capped.get("/v1/jobs/1")["energy_j"])
    rig.reload_driver()
    wait_for(lambda: capped.get("/v1/gpus")[1].get("found_power_limit_w") == 700)
    wait_for(lambda: rig.gpus[1].limit_w == 300)
    assert before_j <= capped.get("/v1/jobs/1")["energy_j"] < before_j + 10_000
    capped.hook("epilog")
    capped.hook("prolog", 2, "steady", "2")
    wait_for(lambda: rig.limits_w == [700, 700, 300, 700])
    assert capped.stop() == 0


def test_it_yields_to_a_lower_enforced_limit_for_as_long_as_that_lasts(capped, rig):
    rig.gpus[1].firmware_mw = 250_000
    assert "holds the GPU to 250 W" in cause_is(capped, "yielded")["reason"]
    assert rig.limits_w == AS_FOUND
    rig.gpus[1].firmware_mw = 500_000
    wait_for(lambda: rig.gpus[1].limit_w == 300)
    assert "firmware or the BMC" in summary(capped)
    capped.hook("epilog")
    assert rig.limits_w == AS_FOUND


def test_a_suspended_job_has_its_gpu_put_back_until_it_continues(capped, rig):
    program = compute(capped, rig)
    wait_for(lambda: rig.gpus[1].above_idle_j)
    program.send_signal(signal.SIGSTOP)
    cause_is(capped, "suspended")
    assert rig.limits_w == AS_FOUND
    program.send_signal(signal.SIGCONT)
    wait_for(lambda: rig.gpus[1].limit_w == 300)
    assert "Suspended for" in summary(capped)


@pytest.mark.parametrize(
    "variables", [{"NSYS_PROFILING_SESSION_ID": "1"}, {"CUDA_INJECTION64_PATH": "/opt/tool.so"}]
)
def test_a_job_has_full_power_while_a_profiler_runs_in_it(capped, rig, variables):
    program = compute(capped, rig, **variables)
    cause_is(capped, "profiled")
    assert rig.limits_w == AS_FOUND
    program.kill()
    wait_for(lambda: rig.gpus[1].limit_w == 300)
    assert "while it was being profiled" in summary(capped)


def test_a_probe_that_meets_a_profiler_gets_its_job_the_sites_full_power(site, rig):
    site.configure({"max_power_limit": "550W"}, [{**STEADY[0], "probe": True}])
    site.start().hook("prolog", policy="steady", gpus="1")
    rig.node.has_profiler = True
    compute(site, rig, **site.task_variables())
    cause_is(site, "profiled")
    assert rig.gpus[1].limit_w == 550
    assert "a profiler or debugger" in summary(site)


def test_a_gpu_that_another_user_computes_on_has_the_sites_full_power(site, rig):
    need_root()
    site.configure({"max_power_limit": "550W"}, STEADY)
    site.start().hook("prolog", policy="steady", gpus="1")
    compute(site, rig, need_program("setpriv"), "--reuid=65534")
    assert "shared" in cause_is(site, "observed")["reason"]
    assert rig.gpus[1].limit_w == 550


def test_a_card_with_no_power_management_and_mig_are_measured_once_and_never_set(site, rig):
    rig.gpus[0].lacking, rig.gpus[1].is_mig = standin.LACKS_LIMITS, True
    site.configure(policies=STEADY)
    site.start()
    before_s = time.monotonic()
    for job_id, gpu in ((1, "0"), (2, "1"), (3, "1")):
        site.hook("prolog", job_id, "steady", gpu)
    wait_for(lambda: site.get("/v1/jobs/3")["elapsed_s"] > 3)
    plain, *slices = site.get("/v1/jobs")
    board_j = standin.IDLE_W * (time.monotonic() - before_s)
    assert 0 < sum(job["energy_j"] for job in slices) <= board_j
    assert "limit cannot be changed" in plain["summary"][-1]
    assert all("MIG" in job["summary"][-1] for job in slices)
    assert not any(gpu.writes for gpu in rig.gpus)


def test_the_thermal_guard_holds_every_job_and_beats_the_sites_minimum(site, rig):
    site.configure({"max_temperature": "80C", "min_power_limit": "500W"})
    site.start().hook("prolog", gpus="1")
    compute(site, rig)
    rig.gpus[1].temperature_c = 90
    wait_for(lambda: rig.gpus[1].limit_w < 500)
    assert "max_temperature of 80 C" in cause_is(site, "thermal")["reason"]
    wait_for(lambda: "The thermal guard held it" in summary(site))
    site.hook("epilog")
    assert rig.limits_w == AS_FOUND


@pytest.mark.parametrize("name", ["journal.db", "jobs.db", "models.db"])
def test_a_corrupt_database_is_set_aside_and_the_gpu_still_put_back(capped, rig, folder, name):
    capped.stop(signal.SIGKILL)
    garbage = b"not a database " * 500
    for path in (folder / "state").glob(f"{name}*"):
        path.write_bytes(garbage)
    capped.start().hook("epilog")
    assert rig.limits_w == AS_FOUND
    (aside,) = (folder / "state").glob(f"{name}.corrupt-*[0-9]")
    assert aside.read_bytes() == garbage
    assert str(aside) in capped.log.read_text()
    capped.hook("prolog", 2, "steady")
    wait_for(lambda: rig.gpus[0].limit_w == 300)
    assert capped.get("/healthz")["status"] == "ok"


@pytest.fixture
def small_disk(site, folder):
    """A state folder of 2 MB, in a namespace that the prefix enters. Also gives its path here."""
    need_root()
    (folder / "state").mkdir()
    script = f"mount -t tmpfs -o size=2m none {folder}/state && touch {folder}/up && exec sleep 600"
    keeper = site.spawn(need_program("unshare"), "--mount", "sh", "-c", script)
    wait_for((folder / "up").exists)
    site.configure(policies=STEADY)
    prefix = ("nsenter", f"--mount=/proc/{keeper.pid}/ns/mnt")
    return prefix, Path(f"/proc/{keeper.pid}/root{folder}/state")


def fill(disk):
    with suppress(OSError):
        (disk / "ballast").write_bytes(os.urandom(3_000_000))


def test_on_a_full_disk_nothing_is_lowered_and_nothing_is_lost(site, rig, small_disk):
    prefix, disk = small_disk
    site.start(prefix).hook("prolog", policy="steady", gpus="1")
    wait_for(lambda: rig.gpus[1].limit_w == 300)
    fill(disk)
    site.hook("prolog", 2, "steady", "2")
    assert "disk is full" in cause_is(site, "fault", 2)["reason"]
    site.hook("epilog")
    assert (rig.limits_w, rig.gpus[2].writes) == (AS_FOUND, 0)
    assert site.get("/healthz")["status"] == "degraded"

    (disk / "ballast").unlink()
    assert [job["id"] for job in wait_for(lambda: site.get("/v1/history"))] == ["1"]
    wait_for(lambda: site.get("/healthz")["status"] == "ok")
    site.stop(signal.SIGKILL)
    rig.gpus[1].limit_mw = 300_000  # the site's own, by now
    assert site.start(prefix).get("/v1/gpus")[1]["power_limit_w"] == 300


@pytest.mark.parametrize("trouble", ["full", "read-only"])
@pytest.mark.parametrize("by", ["reset", "daemon"])
def test_a_bad_disk_does_not_stop_a_restore_after_a_kill(site, rig, small_disk, trouble, by):
    prefix, disk = small_disk
    site.start(prefix).hook("prolog", policy="steady", gpus="1")
    wait_for(lambda: rig.gpus[1].limit_w == 300)
    site.stop(signal.SIGKILL)
    if trouble == "full":
        for index in disk.glob("*-shm"):
            index.unlink()
        fill(disk)
    else:
        assert site.run(*prefix, "mount", "-o", "remount,ro", site.folder / "state").returncode == 0
    if by == "reset":
        assert site.run(*prefix, "dynapower-reset", "--config", site.config).returncode == 0
    else:
        assert site.start(prefix).get("/healthz")["status"] == "degraded"
    assert rig.limits_w == AS_FOUND
