"""Jobs that outlive their daemon, or its hold on the GPUs. On the stand-ins."""

import json
import signal
from pathlib import Path

import pytest

from tests.standins.rig import step
from tests.support.site import AS_FOUND, STEADY
from tests.support.waiting import wait_for


def history(site):
    return json.loads(site.run("dynapower", "history", "--json").stdout)


def uses_nvml(site):
    threads = Path(f"/proc/{site.daemon.pid}/task").iterdir()
    children = [pid for each in threads for pid in (each / "children").read_text().split()]
    maps = (Path(f"/proc/{pid}/maps").read_text() for pid in [site.daemon.pid, *children])
    return any("libnvidia-ml" in each for each in maps)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_the_next_daemon_takes_a_job_up_under_the_terms_it_started_with(capped, rig, how):
    capped.stop(how)
    capped.configure(policies=[])
    capped.start()
    wait_for(lambda: capped.get("/v1/gpus")[1]["cause"] == "fixed")
    assert (rig.gpus[1].limit_w, capped.get("/v1/gpus")[1]["found_power_limit_w"]) == (300, 600)
    capped.hook("epilog")
    assert rig.limits_w == AS_FOUND
    assert [(job["id"], job["ending"]) for job in history(capped)] == [("1", "told")]


def test_a_jobs_probe_reconnects_and_its_account_carries_on(site, rig):
    site.start().hook("prolog", policy="balanced", gpus="1")
    variables = site.task_variables() | {"CUDA_VISIBLE_DEVICES": rig.gpus[1].uuid}
    program = site.spawn(rig.replay, "1", step("gemm", 300), **variables)
    wait_for(lambda: site.get("/v1/jobs/1")["launches"] > 4000)
    site.stop()
    before = site.start().get("/v1/jobs/1")
    assert before["launches"] > 4000
    wait_for(lambda: site.get("/v1/jobs/1")["launches"] > before["launches"] + 1000)
    assert site.get("/v1/jobs/1")["energy_j"] > before["energy_j"]
    assert site.get("/v1/gpus")[1]["kernels"][0]["name"] == "gemm"
    assert program.poll() is None


def test_hooks_that_ran_while_the_daemon_was_down_still_count(capped, rig):
    capped.stop(signal.SIGKILL)
    capped.hook("epilog")
    for job_id, gpu in ((2, "2"), (3, "3")):
        capped.hook("prolog", job_id, "steady", gpu)
    capped.hook("epilog", 3)
    capped.start()
    wait_for(lambda: rig.limits_w == [600, 600, 300, 600])
    assert [job["id"] for job in capped.get("/v1/jobs")] == ["2"]
    assert (rig.gpus[1].writes, rig.gpus[3].writes) == (2, 0)
    assert "The daemon was down at its end" in capped.run("dynapower", "history", "1").stdout


def test_a_reset_outlasts_a_restart(capped, rig):
    capped.run("dynapower-reset", "--config", capped.config)
    capped.stop(signal.SIGKILL)
    capped.start()
    wait_for(lambda: capped.get("/v1/gpus")[1]["cause"] == "yielded")
    assert rig.limits_w == AS_FOUND


def test_a_requeued_job_whose_epilog_was_missed_starts_afresh(capped, rig):
    capped.hook("prolog", policy="steady", gpus="1", SLURM_JOB_RESTART_COUNT="1")
    capped.hook("epilog", SLURM_JOB_RESTART_COUNT="2")
    assert [job["ending"] for job in history(capped)] == ["told", "missed"]
    assert rig.limits_w == AS_FOUND


def test_a_pause_lets_go_of_nvml_until_a_resume_even_across_a_restart(capped, rig):
    assert uses_nvml(capped)
    assert capped.run("dynapower", "pause").returncode == 0
    assert (rig.limits_w, uses_nvml(capped)) == (AS_FOUND, False)
    assert "paused" in capped.run("dynapower", "status").stderr
    unmanaged = capped.run("dynapower", "run", "--policy", "steady", "--", "echo", "fine")
    assert (unmanaged.stdout, "paused" in unmanaged.stderr) == ("fine\n", True)
    capped.hook("prolog", 2, "steady", "2")
    capped.stop(signal.SIGKILL)
    capped.start()
    assert (capped.get("/healthz")["status"], uses_nvml(capped)) == ("paused", False)
    assert 'dynapower_state{state="paused"} 1.0' in capped.api.get("/metrics").text

    rig.reload_driver()
    assert capped.run("dynapower", "resume").stdout == "Running, with 4 GPU(s) and 2 job(s).\n"
    wait_for(lambda: rig.limits_w == [700, 300, 300, 700])
    assert capped.stop() == 0
    assert rig.limits_w == [700] * 4


def test_a_resume_that_fails_says_why_and_stays_paused(capped, folder):
    capped.run("dynapower", "pause")
    state = (folder / "standin.state").rename(folder / "unloaded")
    assert "driver is not loaded" in capped.run("dynapower", "resume").stderr
    assert capped.get("/healthz")["status"] == "paused"
    state.rename(folder / "standin.state")
    assert capped.run("dynapower", "resume").returncode == 0


def test_the_file_disabled_turns_everything_off_until_it_is_removed(capped, rig, folder):
    (folder / "disabled").touch()
    wait_for(lambda: capped.get("/v1/jobs") == [] and history(capped))
    assert (rig.limits_w, uses_nvml(capped)) == (AS_FOUND, False)
    assert history(capped)[0]["ending"] == "disabled"
    assert capped.stop() == 0
    capped.start()
    assert (capped.get("/healthz")["status"], uses_nvml(capped)) == ("disabled", False)
    for name in ("prolog", "task-prolog", "task-epilog"):
        done = capped.hook(name, 2, "balanced")
        assert (done.stdout, done.stderr) == ("", "")
    assert str(folder / "disabled") in capped.run("dynapower", "resume").stderr

    (folder / "disabled").unlink()
    wait_for(lambda: capped.get("/healthz")["status"] == "ok")
    capped.hook("prolog", 3, "steady")
    wait_for(lambda: rig.limits_w == [300, 600, 600, 600])


def test_a_daemon_that_starts_disabled_puts_back_what_a_killed_one_left(capped, rig, folder):
    capped.stop(signal.SIGKILL)
    (folder / "disabled").touch()
    capped.start()
    assert (rig.limits_w, uses_nvml(capped)) == (AS_FOUND, False)


@pytest.mark.parametrize("key", ["state_dir", "socket"])
def test_a_second_daemon_is_refused_even_while_the_first_is_paused(capped, folder, key):
    capped.run("dynapower", "pause")
    capped.configure(policies=STEADY, **{key: str(folder / "other")})
    second = capped.run("dynapower", "daemon", "--config", capped.config)
    assert (second.returncode, "another daemon" in second.stderr) == (1, True)
    assert capped.get("/healthz")["status"] == "paused"
