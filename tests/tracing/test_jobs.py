"""`dynapower.trace()` with the real daemon, on the stand-ins and the fake cupti-python."""

import os

import pytest

from tests.standins.rig import SITE_LIMIT_W
from tests.support.waiting import wait_for

STEADY = {"name": "steady", "power_limit": "300W"}
WORK = """
def work():
    while not os.path.exists(os.environ["DONE"]):
        launch("gemm")
        time.sleep(0.001)
"""


@pytest.fixture
def job(site, python, folder):
    def start(script, **variables):
        place = {"DYNAPOWER_SOCKET": str(site.socket), "DONE": str(folder / "done")}
        return python(WORK + script, place | variables)

    site.configure(policies=[STEADY])
    return start


def finish(process):
    output, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    return output, errors


def test_in_a_slurm_job_it_is_traced_and_the_job_outlasts_the_block(site, job, folder):
    site.start().hook("prolog", 7, "balanced", gpus="3")
    script = """
start_cuda()
with dynapower.trace("eco") as trace:
    pass
assert trace.is_tracing and trace.job_id == "7" and "balanced" in trace.summary[0]
work()
"""
    process = job(script, SLURM_JOB_ID="7", CUDA_VISIBLE_DEVICES="0")
    wait_for(lambda: site.get("/v1/jobs/7")["launches"])
    (folder / "done").touch()
    assert finish(process) == ("", "dynapower: inside job 7, the job's own policy holds.\n")
    account = site.get("/v1/jobs/7")
    assert (account["is_traced"], account["policy"]) == (True, "balanced")


def test_the_sites_ban_on_tracing_holds_and_the_run_is_still_managed(site, job, rig):
    site.configure({"probe": False}, [STEADY])
    site.start()
    script = """
with dynapower.trace("balanced", gpus=[1]) as trace:
    assert trace.job_id and "turns tracing off" in trace.reason and not state.subscriptions
assert "policy balanced" in trace.summary[0]
"""
    finish(job(script))
    assert site.get("/v1/jobs") == []


def test_the_reason_for_standing_down_reaches_the_jobs_summary(site, job):
    site.start().hook("prolog", 7, "balanced")
    finish(job("state.has_profiler = True; dynapower.trace()", SLURM_JOB_ID="7"))
    wait_for(lambda: "profiler" in " ".join(site.get("/v1/jobs/7")["summary"]))
    _, errors = finish(job("dynapower.trace()", SLURM_JOB_ID="8"))
    assert "the daemon refused" in errors


def test_a_run_takes_the_visible_gpu_and_ends_with_its_block(site, job, rig, folder):
    site.start()
    script = """
start_cuda()
try:
    with dynapower.trace("steady") as first:
        with dynapower.trace() as same:
            assert same is first is dynapower.trace("steady")
        if not os.fork():
            first.stop()
            sys.exit()
        os.wait()
        input()
        with dynapower.trace("balanced") as second:
            assert "policy steady" in first.summary[0] and second.is_tracing
            work()
            raise KeyError("the job's own")
except KeyError:
    assert not second.is_tracing and second.stop() == second.summary
    print(second.summary[0], flush=True)
input()
"""
    process, gpu = job(script, CUDA_VISIBLE_DEVICES="0"), rig.at_position(0)
    wait_for(lambda: gpu.limit_w == 300)
    assert sorted(rig.limits_w) == [300, *[SITE_LIMIT_W] * 3]
    os.write(process.stdin.fileno(), b"\n")
    wait_for(lambda: any(each["launches"] for each in site.get("/v1/jobs")))
    (folder / "done").touch()
    assert "policy balanced" in process.stdout.readline()
    assert (site.get("/v1/jobs"), gpu.limit_w) == ([], SITE_LIMIT_W)
    os.write(process.stdin.fileno(), b"\n")
    _, errors = finish(process)
    assert (errors.count("policy steady"), errors.count("policy balanced")) == (1, 1)


def test_a_run_that_is_left_open_ends_at_exit_and_takes_no_gpu_of_anothers(site, job, rig):
    site.start().hook("prolog", 7, "observe", gpus="0")
    _, errors = finish(job("dynapower.trace('steady')", CUDA_VISIBLE_DEVICES=rig.gpus[1].uuid))
    assert "policy steady" in errors
    assert rig.gpus[1].writes
    assert rig.limits_w == [SITE_LIMIT_W] * 4
    for visible, why in (("0", "belongs to another job"), ("", "no GPU is visible")):
        _, errors = finish(job("dynapower.trace('steady')", CUDA_VISIBLE_DEVICES=visible))
        assert why in errors
    assert [each["id"] for each in site.get("/v1/jobs")] == ["7"]
