"""`dynapower-init`, `dynapower-cleanup` and `dynapower phase`, on one node with the real daemon."""

import json
from pathlib import Path

import pytest

from dynapower.cli import asks, surroundings
from dynapower.cli.script import relay, wording
from dynapower.cli.script.errand import Errand, Report
from dynapower.cli.script.rounds import Outcome, go_round
from dynapower.policy.asks import KEYS
from tests.support.site import AS_FOUND, STEADY
from tests.support.waiting import wait_for

STAGED = {
    "name": "staged",
    "phases": [{"name": "load", "power_limit": "250W"}, {"name": "solve", "power_limit": "450W"}],
}
IN_JOB = {"SLURM_JOB_ID": "1", "SLURMD_NODENAME": "n1", "SLURM_JOB_NODELIST": "n1"}
EVERY_COMMAND = ("dynapower-init --policy staged", "dynapower phase solve", "dynapower-cleanup")


@pytest.fixture
def job(site):
    """Runs a line of job 1's script. It has GPU 1, and has asked for nothing."""
    site.configure(policies=[*STEADY, STAGED])
    site.start().hook("prolog", gpus="1")
    wait_for(lambda: site.get("/v1/jobs/1")["uuids"])
    return lambda line, **variables: site.run("sh", "-ec", line, **IN_JOB | variables)


def test_there_is_an_option_for_all_that_a_job_may_ask():
    assert tuple(option.key for option in asks.OPTIONS) == KEYS


def test_asking_and_withdrawing_may_be_repeated(job, rig):
    for _ in range(2):
        done = job("dynapower-init --policy steady")
        line = "dynapower: Job 1 is under the policy steady (a limit of 300W) on 1 of 1 node.\n"
        assert (done.returncode, done.stdout, done.stderr) == (0, line, "")
        wait_for(lambda: rig.limits_w == [600, 300, 600, 600])
    assert job("dynapower-init").stdout == line

    done = job("dynapower-init --power-limit '0.25 kW' --sm-concurrency 50% --json")
    view = json.loads(done.stdout)
    assert (view["policy"], view["nodes_in_effect"], view["node_count"]) == ("steady", 1, 1)
    assert done.stderr.count("Ignored sm_concurrency") == len(view["warnings"]) == 1
    wait_for(lambda: rig.gpus[1].limit_w == 250)

    assert "back under the policy observe on 1 of 1 node. 0." in job("dynapower-cleanup").stdout
    wait_for(lambda: rig.limits_w == AS_FOUND)
    assert json.loads(job("dynapower-cleanup --json").stdout)["energy_j"] > 0


def test_a_phase_is_named_and_left_to_the_kernels_again(job, site, rig):
    done = job("dynapower-init --policy staged; dynapower phase SOLVE")
    assert done.stdout.endswith("Job 1 is in the phase solve on 1 of 1 node.\n")
    wait_for(lambda: rig.gpus[1].limit_w == 450)
    assert "in the phase solve" in job("dynapower-init").stdout
    assert job("dynapower phase --auto").returncode == 0
    assert "named_phase" not in site.get("/v1/jobs/1")


def test_a_mistake_names_its_cure_and_changes_nothing(job, site):
    job("dynapower-init --policy staged; dynapower phase load")
    for line, cure in {
        "dynapower-init --policy stedy --elasticity 5": "Did you mean 'steady'?",
        "dynapower-init --policy eco --max-slowdown 5": "--max-slowdown: '5' is ambiguous",
        "dynapower-init --policy ''": "--policy needs a value",
        "dynapower-init --polcy eco": "Did you mean '--policy'?",
        "dynapower-init eco": "Name a policy with --policy",
        "dynapower phase slove": "Did you mean 'solve'?",
        "dynapower phase solve --auto": "either a phase's name or --auto",
        "SLURM_JOB_ID= dynapower-cleanup": "not inside a job. Run it in a batch script",
        "SLURM_JOB_ID=1/../2 dynapower-cleanup": "is not a job's id",
    }.items():
        done = job(line)
        assert (done.returncode != 0, done.stdout) == (True, ""), line
        assert cure in done.stderr and len(done.stderr.splitlines()) == 1
    account = site.get("/v1/jobs/1")
    assert (account["policy"], account["named_phase"]) == ("staged", "load")


def test_a_script_runs_on_whatever_the_site_does(site, rig):
    def warnings(**variables):
        done = site.run("sh", "-ec", "; ".join(EVERY_COMMAND), **IN_JOB | variables)
        assert done.returncode == 0, done.stderr
        return done.stderr

    assert warnings().count("No daemon answers on n1") == 3
    site.configure(policies=[STEADY[0] | {"mandatory": True}, STAGED])
    site.start().hook("prolog", gpus="1")
    assert warnings(SLURM_JOB_ID="2").count("knows of no GPU of the job's on n1") == 3
    refused = warnings()
    assert refused.count("The site makes the policy steady mandatory") == 1
    assert "steady has no phases" in refused
    assert rig.gpus[1].limit_w == 300
    site.api.post("/v1/pause").raise_for_status()
    assert "paused on n1" in warnings()
    site.config.with_name("disabled").touch()
    wait_for(lambda: site.get("/healthz")["status"] == "disabled")
    assert warnings().count("disabled on n1") == 3


def test_output_that_cannot_be_written_is_no_failure(job, rig):
    assert job("dynapower-init --policy steady >/dev/full 2>&-").returncode == 0
    wait_for(lambda: rig.gpus[1].limit_w == 300)


def test_export_gives_the_shell_the_probe_and_takes_it_back(job):
    done = job("""
        eval "$(dynapower-init --export --policy eco)"; printenv CUDA_INJECTION64_PATH
        eval "$(dynapower-cleanup --export)"; env | grep -c 'INJECTION\\|DYNAPOWER_JOB' || true""")
    probe, left = done.stdout.splitlines()
    assert (Path(probe).is_file(), left) == (True, "0")
    assert "under the policy eco" in done.stderr


def test_they_work_under_run_whether_or_not_it_is_managed(site, rig):
    script = ("--", "sh", "-ec", 'eval "$(dynapower-cleanup --export)"; dynapower-init; eval "$0"')
    command = ("dynapower", "run", "--gpus", "2", "--power-limit", "350W", *script)
    assert site.run(*command, "; ".join(EVERY_COMMAND)).returncode == 0
    site.configure(policies=[STAGED])
    site.start()
    done = site.run(*command, "; ".join(EVERY_COMMAND))
    before, staged, solve, after = done.stdout.splitlines()
    assert "custom (a limit of 350W)" in before and "back under the policy custom" in after
    assert "never above 350W" in staged and "in the phase solve" in solve
    assert rig.limits_w == AS_FOUND and rig.gpus[2].writes

    mistaken = site.run("dynapower", "run", "--max-slowdown", "5", "echo", "ran")
    assert (mistaken.returncode, mistaken.stdout) == (1, "")


def test_they_start_without_the_heavy_libraries(site):
    for line in EVERY_COMMAND:
        imports = site.run(*line.split(), PYTHONPROFILEIMPORTTIME="1", **IN_JOB).stderr
        assert "dynapower.cli.client" in imports
        assert not any(name in imports for name in ("typer", "pydantic", "numpy"))


def test_a_step_that_hangs_is_given_up_and_what_was_heard_is_kept(tmp_path, monkeypatch):
    report = json.dumps(Report("n2", "1", "ok", "eco", "at most 10% slower"))
    for name, body in {
        "srun": f"echo welcome; echo 'dynapower-report n2 {report}'; exec sleep 600",
        "scontrol": "echo n1; echo n2; echo n3",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(relay, "WITHIN_S", 3.0)
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "3", "SLURM_JOB_NODELIST": "n[1-3]"}
    outcome = go_round(Errand("show"), job | {"PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert wording.result(Errand("show"), outcome).endswith("on 1 of 3 nodes.")
    unreached, why = wording.warnings(outcome)
    assert unreached.startswith("Could not reach 2 nodes (n1, n3).")
    assert why == "srun took over 3 s."

    outcome = go_round(Errand("show"), job | {"PATH": str(tmp_path / "empty")})
    assert "cannot run srun" in list(wording.warnings(outcome))[-1]


def test_nodes_that_differ_are_told_apart():
    alike = [Report(f"n{n}", "1", "ok", "eco", "10%", notices=["All."]) for n in range(1000)]
    odd = Report("x", "1", "ok", "steady", "300W", notices=["All.", "Only here."])
    down = [Report(f"d{n}", "1", "no_daemon") for n in range(99)]
    outcome = Outcome("1", 1100, [*alike, odd, *down], None)
    assert wording.result(Errand("ask"), outcome) == (
        "Job 1 is under the policy eco (10%) on 1000 of 1100 nodes, "
        "and under the policy steady (300W) on 1 of 1100 nodes."
    )
    trouble, *notices = wording.warnings(outcome)
    assert "99 nodes (d0, d1, d2, d3, ...)" in trouble
    assert notices == ["All.", "On x: Only here."]


def test_what_a_job_inherits_from_another_is_not_taken_for_its_own():
    outer = {"SLURM_JOB_ID_HET_GROUP_0": "4", "SLURM_JOB_ID_HET_GROUP_1": "5"}
    assert surroundings.job_ids(outer | {"SLURM_JOB_ID": "4"}) == ["4", "5"]
    assert surroundings.job_ids(outer | {"SLURM_JOB_ID": "9", "DYNAPOWER_JOB": "run-7"}) == ["9"]
