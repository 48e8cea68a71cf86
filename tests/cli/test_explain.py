import json

POLICIES = [
    {"name": "old-rack", "power_limit": "300W", "mandatory": True, "match": {"partition": "old"}},
    {"name": "ampere", "max_slowdown": "8%", "match": {"gpu": "*A100*"}},
]


def explain(site, *arguments, **variables):
    return site.run("dynapower", "policy", "explain", *arguments, **variables)


def test_it_explains_a_described_job_with_no_daemon(site):
    site.configure(policies=POLICIES)
    described = ("--config", site.config, "--gpu", "NVIDIA A100-PCIE-40GB")
    done = explain(site, *described, "--comment", "dynapower:power_limit=250W")
    assert done.stdout.splitlines() == [
        "Policy ampere: at most 8% slower; never above 250W.",
        "Why: ampere is the first that matches: its gpu is 'NVIDIA A100-PCIE-40GB'.",
        "Passed over:",
        "  old-rack is not mandatory for it: its partition is not set, and not old",
    ]
    assert "Add --partition to be sure" in done.stderr
    bound = json.loads(
        explain(site, *described, "--partition=old", "--policy=off", "--json").stdout
    )
    assert (bound["policy"]["name"], bound["is_bound"]) == ("old-rack", True)


def test_it_explains_a_running_job_even_after_a_reload(site):
    site.configure(policies=POLICIES)
    site.start().hook("prolog", 7, "eco", SLURM_JOB_PARTITION="old")
    assert "Why: old-rack is mandatory" in explain(site, SLURM_JOB_ID="7").stdout
    site.stop()
    site.configure()
    lines = explain(site.start(), "7").stdout.splitlines()
    assert lines[0] == "Policy old-rack: a limit of 300W."
    assert lines[-1].startswith("The configuration has changed")
    for arguments, cure in ((["8"], "one of its nodes"), (["eco"], "--policy NAME")):
        done = explain(site, *arguments)
        assert (done.returncode, cure in done.stderr) == (1, True)
