"""The steps of docs/pilot.md, as they stand there, on a real Slurm."""

import re

import yaml

from tests.support.manual import blocks
from tests.support.site import AS_FOUND
from tests.support.waiting import wait_for


def test_a_pilot_changes_nothing_until_it_is_let(boot, site, rig):
    cluster = boot(conf=["PartitionName=legacy Nodes=n1 State=UP"])
    watching, opting_in, by_default = map(yaml.safe_load, blocks("pilot.md", "yaml"))
    apply, look = (
        re.sub("policy check|audit show", rf"\g<0> --config {site.config}", text)
        for text in blocks("pilot.md", "sh")
    )

    def go_to(step):
        cluster.configure(step["global"], step.get("policies", ()))
        done = site.run("sh", "-ec", apply)
        assert done.returncode == 0, done.stderr

    def submit(*arguments):
        script = ("echo probe=$CUDA_INJECTION64_PATH", "until [ -e over ]; do sleep 0.2; done")
        return cluster.submit(*script, arguments=["--gres=gpu:1", *arguments])

    def causes():
        return sorted(gpu["cause"] for gpu in site.get("/v1/gpus") if gpu["job_ids"])

    cluster.start()
    go_to(watching)
    held, budgeted = submit("--partition=legacy"), submit()
    wait_for(lambda: causes() == ["dry_run"] * 2, 60)
    assert site.run("dynapower", "limit", "250W", "--gpu", "0").returncode == 0
    assert site.run("dynapower", "limit", "--clear").returncode == 0
    seen = site.run("sh", "-ec", look)
    assert seen.returncode == 0, seen.stderr
    assert "the policy old-rack asks for 300 W" in seen.stdout
    assert "balanced would look for the best limit from 200 to 600 W" in seen.stdout
    assert "dry run: GPU" in site.log.read_text()
    assert "dynapower_dry_run 1.0" in site.api.get("/metrics").text
    assert not any(gpu.writes for gpu in rig.gpus)

    go_to(opting_in)
    wait_for(lambda: 300 in rig.limits_w)
    unasked = submit()
    wait_for(lambda: "observed" in causes(), 60)
    go_to(by_default)
    late = submit()
    wait_for(lambda: len(causes()) == 4, 60)
    assert [site.get(f"/v1/jobs/{job}")["policy"] for job in (unasked, late)] == [
        "observe",
        "performance",
    ]
    go_to(watching)
    wait_for(lambda: rig.limits_w == AS_FOUND)
    (cluster.jobs / "over").touch()
    for job in (held, budgeted):
        output = cluster.output_of(job)
        assert "probe=" in output
        assert any("trying DynaPower out" in line for line in output)
