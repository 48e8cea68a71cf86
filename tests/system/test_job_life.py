"""A job's less usual fates, on a real Slurm. The daemon is on the node, where it can ask Slurm."""

import re

import pytest

from tests.standins.rig import step
from tests.support.site import AS_FOUND
from tests.support.waiting import wait_for

STEADY_JOB = "#SBATCH --gres=gpu:1 --comment=dynapower:steady"


@pytest.fixture
def gpu(site, rig, cluster):
    """The one that Slurm hands out first."""
    site.start(cluster.enter)
    return rig.at_position(0)


def endings(site):
    return [(job["id"], job["ending"]) for job in site.get("/v1/history")]


def test_a_missed_epilog_costs_the_next_job_nothing(site, rig, cluster, gpu):
    (cluster.hooks / "epilog").write_text("#!/bin/sh\n")
    first = cluster.submit(STEADY_JOB, "true")
    cluster.output_of(first)
    assert gpu.limit_w == 300
    second = cluster.submit("#SBATCH --gres=gpu:1 --comment=dynapower:observe", "sleep 100")
    wait_for(lambda: endings(site) == [(first, "missed")])
    assert rig.limits_w == AS_FOUND
    assert [job["id"] for job in site.get("/v1/jobs")] == [second]


def test_a_missed_epilog_is_noticed_with_no_job_to_follow(site, rig, cluster, gpu):
    (cluster.hooks / "epilog").write_text("#!/bin/sh\n")
    job = cluster.submit(STEADY_JOB, "true")
    wait_for(lambda: endings(site) == [(job, "missed")], 120)
    assert (gpu.writes, rig.limits_w) == (2, AS_FOUND)


def test_an_allocation_with_no_step_is_not_taken_for_one_that_has_ended(site, cluster, gpu):
    granted = cluster.as_user("salloc", "--no-shell", "--gres=gpu:1", "--comment=dynapower:steady")
    job = re.search(r"Granted job allocation (\d+)", granted.stderr)[1]
    wait_for(lambda: gpu.limit_w == 300)
    # A job on the same GPU makes the daemon ask after the first.
    place = {"SLURMD_NODENAME": "n1", "SLURM_CONF": str(cluster.home / "slurm.conf")}
    for stranger in (900, 901):
        site.hook("prolog", stranger, "observe", "0", **place)
    wait_for(lambda: ("900", "missed") in endings(site))
    assert job in [each["id"] for each in site.get("/v1/jobs")]


@pytest.mark.parametrize("cluster", [{"credentials_s": 10}], indirect=True, ids=["quick"])
def test_a_requeued_job_has_a_record_for_each_start(site, rig, cluster, gpu):
    job = cluster.submit(STEADY_JOB, "#SBATCH --requeue", "mkdir started && sleep 100; sleep 1")
    wait_for((cluster.jobs / "started").exists)
    cluster.as_root("scontrol", "requeue", job)
    wait_for(lambda: "PENDING" in cluster.as_user("squeue", "--format=%T").stdout, 60)
    assert (rig.limits_w, endings(site)) == (AS_FOUND, [(job, "told")])
    wait_for(cluster.is_empty, 200)
    assert (gpu.writes, rig.limits_w, endings(site)) == (4, AS_FOUND, [(job, "told")] * 2)


def test_a_suspended_job_is_at_full_power_until_it_is_resumed(site, rig, cluster, gpu):
    job = cluster.submit(STEADY_JOB, f"{rig.replay} 1 {step('gemm', 300)}")
    wait_for(lambda: gpu.limit_w == 300 and gpu.above_idle_j)
    cluster.as_root("scontrol", "suspend", job)
    wait_for(lambda: site.get(f"/v1/jobs/{job}")["held_s"].get("suspended"))
    assert rig.limits_w == AS_FOUND
    cluster.as_root("scontrol", "resume", job)
    wait_for(lambda: gpu.limit_w == 300)


@pytest.mark.parametrize(
    "lines", [("#SBATCH --gpu-freq=1200", "sleep 2"), ("srun --gpu-freq=1200 sleep 2",)]
)
def test_a_job_that_uses_gpu_freq_is_left_at_full_power(rig, cluster, gpu, lines):
    job = cluster.submit(STEADY_JOB, *lines)
    assert "sets its own clocks with --gpu-freq" in cluster.output_of(job)[-1]
    assert (rig.limits_w, gpu.ceiling_mhz) == (AS_FOUND, 0)
