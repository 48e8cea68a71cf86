"""Jobs on a real Slurm, submitted by an ordinary user. Only NVIDIA's libraries are stand-ins."""

import json
import re
import time
from collections import defaultdict
from statistics import median

import pytest

from tests.standins.rig import IDLE_W, SITE_LIMIT_W, step, sweep_csv
from tests.support.site import SCRIPTS
from tests.support.waiting import wait_for
from tests.system.cluster import USER

KERNELS = [("dense_gemm", 590, 0.7), ("stream_triad", 520, 0.08)]
PHASE_S, ROUNDS = 15, 3


def test_a_jobs_kernels_decide_its_limit(site, rig, cluster):
    (site.folder / "sweep.csv").write_text(sweep_csv(KERNELS))
    site.run("dynapower", "models", "import", site.folder / "sweep.csv", "--config", site.config)
    site.start()
    phases = " ".join(step(name, PHASE_S, *physics) for name, *physics in KERNELS)
    program = f"{rig.replay} {ROUNDS} {phases}"
    managed_id, off_id = (
        cluster.submit("#SBATCH --gres=gpu:1", f"#SBATCH --comment=dynapower:{policy}", program)
        for policy in ("balanced", "off")
    )
    managed, unmanaged = rig.at_position(0), rig.at_position(1)

    limits_w, reasons, metrics = defaultdict(list), set(), ""
    wait_for(lambda: len(site.get("/v1/jobs")) == 2)
    while site.get("/v1/jobs"):
        (gpu,) = (each for each in site.get("/v1/gpus") if each["uuid"] == managed.uuid)
        if len(gpu["kernels"]) == 1:
            assert gpu["job_ids"] == [managed_id]
            limits_w[gpu["kernels"][0]["name"]].append(managed.limit_w)
            reasons.add(gpu["reason"])
            scraped = site.api.get("/metrics").text
            metrics = scraped if 'cause="saving"' in scraped else metrics
        time.sleep(0.25)
    output, off_output = cluster.output_of(managed_id), cluster.output_of(off_id)

    assert median(limits_w["stream_triad"]) < 0.8 * median(limits_w["dense_gemm"])
    assert min(limits_w["dense_gemm"]) < max(limits_w["dense_gemm"]) <= SITE_LIMIT_W
    for name, *_ in KERNELS:
        assert any(f"going by the imported phase {name}" in reason for reason in reasons)
    assert re.search(
        rf'dynapower_job_kernel_launches_total{{job_id="{managed_id}"}} [1-9]', metrics
    )
    assert f'dynapower_gpu_power_limit_watts{{uuid="{managed.uuid}"}}' in metrics

    assert output[0].split()[:3] == off_output[0].split()[:3]
    seconds, off_seconds = (float(lines[0].split()[-2]) for lines in (output, off_output))
    energy_j = managed.above_idle_j + IDLE_W * seconds
    off_energy_j = unmanaged.above_idle_j + IDLE_W * off_seconds
    saving, slowdown = 1 - energy_j / off_energy_j, seconds / off_seconds - 1
    print(f"On the stand-ins: {saving:.1%} energy saved, {slowdown:.1%} slower")
    assert saving > 0.05

    assert len(off_output) == 1
    measured = re.match(rf"dynapower: Job {managed_id}, policy balanced: ([\d.]+) Wh", output[1])
    assert float(measured[1]) * 3600 == pytest.approx(energy_j, rel=0.05)
    assert re.match(r"dynapower: Estimated: [\d.]+% .* energy saved", output[-1])
    assert rig.limits_w == [SITE_LIMIT_W] * 4
    assert [gpu.uuid for gpu in rig.gpus if gpu.writes] == [managed.uuid]
    assert cluster.node_state() == "idle"


def test_each_job_gets_its_own_gpu_and_a_cancel_puts_it_back(site, rig, cluster):
    site.start()
    for position in range(4):
        cluster.submit("#SBATCH --gres=gpu:1 --comment=dynapower:steady", "sleep 100")
        wait_for(lambda: rig.limits_w.count(300) == position + 1)  # noqa: B023
        assert rig.at_position(position).limit_w == 300
    cluster.as_user("scancel", f"--user={USER.pw_name}")
    wait_for(cluster.is_empty, 60)
    assert rig.limits_w == [SITE_LIMIT_W] * 4


def test_an_unknown_policy_is_reported_and_the_job_only_observed(site, rig, cluster):
    site.start()
    job = cluster.submit("#SBATCH --gres=gpu:1 --comment=dynapower:balancd", "env | grep -c INJECT")
    output = cluster.output_of(job)
    assert "no policy 'balancd'" in output[0]
    assert "Did you mean 'balanced'?" in output[0]
    assert output[1] == "0"
    assert "policy observe" in output[2]
    assert not any(gpu.writes for gpu in rig.gpus)


def test_steps_get_the_probe_and_a_job_has_one_summary(site, rig, cluster):
    site.start()
    script = (
        "#SBATCH --gres=gpu:2 -n 2 --comment=dynapower:eco",
        "srun /usr/bin/printenv DYNAPOWER_JOB",
    )
    job = cluster.submit(*script, PYTHONHOME="/nowhere")
    output = cluster.output_of(job)
    assert output[:2] == [job, job]
    assert sum("policy eco" in line and "2 GPUs" in line for line in output) == 1

    bare = cluster.submit(*script, arguments=["--export=NONE"])
    assert sum("policy eco" in line for line in cluster.output_of(bare)) == 1

    alone = cluster.as_user("srun", "--gres=gpu:1", "-n2", "--comment=dynapower:eco", "true")
    assert alone.stderr.count("policy eco") == 1


def test_a_user_sees_and_steers_only_their_own(site, rig, cluster):
    site.start()
    site.hook(
        "prolog",
        900,
        "steady",
        gpus="3",
        SLURMD_NODENAME="n1",
        SLURM_CONF=str(cluster.home / "slurm.conf"),
    )
    wait_for(lambda: rig.at_position(3).limit_w == 300)

    seen = json.loads(cluster.as_user(SCRIPTS / "dynapower", "status", "--json").stdout)
    assert seen["jobs"] == []
    assert "steady" not in json.dumps(seen)
    ending = cluster.as_user(SCRIPTS / "dynapower-hook", "epilog", SLURM_JOB_ID="900")
    assert "only root may end" in ending.stderr
    running = cluster.as_user(SCRIPTS / "dynapower", "run", "--", "true")
    assert running.returncode == 1
    assert "run_group" in running.stderr
    assert rig.at_position(3).limit_w == 300


def test_jobs_run_untouched_with_no_daemon_or_no_gpu(site, rig, cluster):
    lone = cluster.submit("#SBATCH --gres=gpu:1 --comment=dynapower:balanced", "echo fine")
    assert cluster.output_of(lone) == ["fine"]
    site.start()
    gpuless = cluster.submit("#SBATCH --comment=dynapower:balanced", "echo fine")
    assert cluster.output_of(gpuless) == ["fine"]
    assert cluster.node_state() == "idle"
