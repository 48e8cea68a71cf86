"""Jobs on a real Slurm that has two nodes, or accounting."""

from tests.standins.rig import step
from tests.support.site import AS_FOUND
from tests.support.waiting import wait_for
from tests.system.cluster import OTHER_USER, USER


def test_each_node_manages_its_own_part_of_a_job(pair, rig):
    first, second = pair.start().nodes
    job = pair.submit(
        "#SBATCH --gres=gpu:1 --comment=dynapower:steady",
        f"srun {rig.replay} 1 {step('gemm', 300)}",
        arguments=["--nodes=2"],
    )
    gpus = [node.rig.at_position(0) for node in pair.nodes]
    wait_for(lambda: all(gpu.limit_w == 300 and gpu.above_idle_j for gpu in gpus), 60)
    assert gpus[0].uuid != gpus[1].uuid
    for node, gpu in zip(pair.nodes, gpus, strict=True):
        held = [each["uuid"] for each in node.site.get("/v1/gpus") if each["job_ids"] == [job]]
        assert held == [gpu.uuid]

    assert second.site.stop() == 0
    assert second.rig.limits_w == AS_FOUND
    assert gpus[0].limit_w == 300
    pair.as_user("scancel", job)
    wait_for(lambda: pair.node_state() == "idle", 60)
    assert first.rig.limits_w == AS_FOUND


def test_jobs_have_real_users_accounts_and_qos(boot):
    cluster = boot(accounting=True).start()
    script = ("#SBATCH --gres=gpu:1 --comment=dynapower:steady", "sleep 100")
    cluster.submit(*script)
    cluster.submit(*script, arguments=["--qos=high", "--account=chemistry"], user=OTHER_USER)
    assert "Invalid qos" in cluster.sbatch(*script, arguments=["--qos=unknown"]).stderr

    queue = cluster.as_user("squeue", "--noheader", "--sort=i", "--format=%u %a %q").stdout
    assert queue.splitlines() == [
        f"{USER.pw_name} physics normal",
        f"{OTHER_USER.pw_name} chemistry high",
    ]
    wait_for(lambda: cluster.nodes[0].rig.limits_w.count(300) == 2, 60)
