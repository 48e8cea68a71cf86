import os
import time

import pytest

from dynapower.gpu.interface import FixedGpus
from dynapower.kernels.mix import Kernel
from dynapower.kernels.wire import Batch
from dynapower.node.clock import Clock
from dynapower.node.node import Node
from dynapower.node.runs import Conflict
from dynapower.node.slurm import Allocation
from dynapower.node.summary import summary
from dynapower.node.tasks import Task
from dynapower.policy.config import load_config
from dynapower.policy.facts import JobFacts
from dynapower.records.folder import Records
from tests.support.fake_gpu import FakeGpu
from tests.support.waiting import wait_for

CONFIG = """
daemon: {gpu_order: minor}
policies:
  - {name: steady, power_limit: 300W}
  - {name: md, application: gromacs, power_limit: 250W}
"""
OWNER, STRANGER = 1000, 1001


@pytest.fixture
def gpus():
    return [FakeGpu(0), FakeGpu(1)]


@pytest.fixture
def node(gpus, tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    with Records(None) as records:
        config = load_config(tmp_path / "config.yaml")
        node = Node(config, lambda: FixedGpus(gpus), records, Clock(speed=10))
        node.resume()
        yield node
        node.close()


def start(node, policy, job_id="1", gpus="0", nodes=1):
    node.start_slurm_job(
        job_id, OWNER, JobFacts(requested=policy), Allocation(gpus, node_count=nodes)
    )
    wait_for(lambda: node.account(job_id).stays or node.account(job_id).job.notices)


def send(node, uid, gpu, launches):
    now_s = time.time()
    usage = {Kernel(f"of {uid}", 1, 1): (launches, 0.2)}
    node.receive(uid, uid, Batch(gpu.info.uuid, now_s - 0.02, now_s, usage))
    time.sleep(0.02)


def test_a_batch_counts_only_for_its_senders_job_and_gpu(node, gpus):
    start(node, "observe")
    send(node, STRANGER, gpus[0], 500)
    send(node, OWNER, gpus[1], 70)
    send(node, OWNER, gpus[0], 3)
    assert wait_for(lambda: node.account("1").launches) == 3


def test_the_application_chooses_a_policy_only_if_none_was_named(node, gpus):
    start(node, None, "1", "0")
    start(node, "steady", "2", "1")
    for job_id in "12":
        node.start_task(job_id, Task("work", "GROMACS"))
    wait_for(lambda: [gpu.limit_w for gpu in gpus] == [250, 300])
    assert [each.job.terms.policy.name for each in node.accounts()] == ["md", "steady"]


@pytest.mark.parametrize(
    ("policy", "is_traced"),
    [("balanced", True), ("steady", False), ("observe", False), ("off", False)],
)
def test_only_policies_that_use_kernels_are_traced(node, policy, is_traced):
    start(node, policy)
    assert node.start_task("1", Task("work")) == is_traced


def test_work_that_cannot_afford_tracing_is_told_and_not_traced_again(node, gpus):
    start(node, "performance")
    node.start_task("1", Task("tiny kernels"))
    wait_for(lambda: send(node, OWNER, gpus[0], 50_000) or node.account("1").cannot_afford_tracing)
    assert "will not be traced next time" in " ".join(summary(node.end("1")))
    for job_id, work in enumerate(("tiny kernels", "other work")):
        start(node, "performance", str(job_id), str(job_id))
        assert node.start_task(str(job_id), Task(work)) == (work == "other work")


@pytest.mark.parametrize(("slurm_gpus", "wanted"), [("0", ["0"]), ("0,1", []), ("0,7", ["1"])])
def test_a_run_never_takes_what_may_be_a_slurm_jobs_gpu(node, slurm_gpus, wanted):
    start(node, "off", gpus=slurm_gpus)
    with pytest.raises(Conflict):
        node.start_run(os.getpid(), OWNER, JobFacts(requested="steady"), wanted)


def test_a_summary_says_how_many_nodes_it_covers(node):
    start(node, "steady", gpus="0,1", nodes=3)
    measured = summary(node.end("1"))[0]
    assert "on 2 GPUs" in measured and "That is on 1 of its 3 nodes." in measured
