"""A site's rules, on what a real Slurm and its accounts say of a job."""

import json

import pytest
import yaml

from tests.standins.rig import SITE_LIMIT_W
from tests.support.site import SCRIPTS
from tests.support.waiting import wait_for

POLICIES = [
    {"name": "old-rack", "power_limit": "310W", "mandatory": True, "match": {"partition": "old"}},
    {"name": "scavenger", "power_limit": "250W", "mandatory": True, "match": {"qos": "low"}},
    {"name": "course", "power_limit": "350W", "match": {"account": "chemistry", "gpu": "*H100*"}},
]
PERMISSIONS = [{"match": {"account": "chemistry"}, "allow": ["course", "eco"]}]
PARTITIONS = ["PartitionName=old Nodes=n1 State=UP", "PartitionName=shut Nodes=n1 State=DOWN"]


def test_the_sites_rules_hold_whatever_a_job_says(site, rig, boot):
    cluster = boot(accounting=True, conf=PARTITIONS)
    cluster.configure(policies=POLICIES)
    with site.config.open("a") as config:
        yaml.safe_dump({"permissions": PERMISSIONS}, config)
    cluster.start()
    lies = {"SLURM_JOB_QOS": "high", "CUDA_INJECTION64_PATH": "/tool.so", "DYNAPOWER_PROBE": "0"}
    lies |= {f"SLURM_SPANK_DYNAPOWER_{'X' * 300}{n}": "\N{ROCKET}" * 300 for n in range(20)}
    opt_out = "--comment=dynapower:off"
    submissions = [
        ([opt_out, "--qos=low", "--gpu-freq=high"], lies),
        ([opt_out, "--partition=shut,old"], {}),
        ([opt_out, "--account=chemistry"], {}),
        (["--comment=dynapower:eco", "--time=90"], {}),
    ]
    script = (
        f"until [ -e {cluster.jobs}/go ]; do sleep 0.2; done",
        f"{SCRIPTS}/dynapower policy explain",
    )
    ids = [
        cluster.submit(*script, arguments=["--gres=gpu:1", *arguments], **variables)
        for arguments, variables in submissions
    ]

    wait_for(lambda: [bool(job.get("qos")) for job in site.get("/v1/jobs")].count(True) >= 3, 60)
    wait_for(
        lambda: len(site.get("/v1/jobs")) == 4 and "time_limit_s" in site.get(f"/v1/jobs/{ids[3]}"),
        60,
    )
    wait_for(lambda: site.get(f"/v1/jobs/{ids[3]}")["policy"] == "eco", 60)
    jobs = [site.get(f"/v1/jobs/{job_id}") for job_id in ids]
    assert [job["policy"] for job in jobs] == ["scavenger", "old-rack", "course", "eco"]
    assert jobs[3]["time_limit_s"] == pytest.approx(90 * 60, abs=30)
    limits_w = {gpu.uuid: gpu.limit_w for gpu in rig.gpus}
    assert [limits_w[job["uuids"][0]] for job in jobs[:3]] == [250, 310, 350]

    described = ("--config", site.config, "--qos=low", "--policy=off", "--json")
    explained = json.loads(
        cluster.as_user(SCRIPTS / "dynapower", "policy", "explain", *described).stdout
    )
    assert explained["reason"] == jobs[0]["policy_reason"]
    (cluster.jobs / "go").touch()
    outputs = ["\n".join(cluster.output_of(job_id)) for job_id in ids]
    assert "Why: scavenger is mandatory: its qos is 'low'." in outputs[0]
    assert "does not let this job choose off" in outputs[2]
    assert "mandatory" not in outputs[3].replace("is not mandatory", "")
    assert rig.limits_w == [SITE_LIMIT_W] * 4
