import json

import pytest

from tests.support.site import SCRIPTS
from tests.support.waiting import wait_for
from tests.system.cluster import Cluster


@pytest.fixture
def cluster(site, rig):
    cluster = Cluster(site, rig)
    try:
        cluster.wait_until_idle()
        yield cluster
    finally:
        cluster.close()


def test_an_ordinary_user_checks_a_real_slurm_and_runs_nothing_beside_a_job(cluster, site):
    def levels():
        command = (SCRIPTS / "dynapower", "doctor", "--config", site.config, "--json")
        done = cluster.as_user(*command)
        assert not done.stderr
        found = {}
        for each in json.loads(done.stdout)["findings"]:
            found.setdefault(each["check"], []).append((each["level"], each["text"]))
        return found

    found = levels()
    assert [level for level, _ in found["hooks"] + found["squeue"]] == ["ok"] * 5, found
    assert "disagrees with `slurmd -G`" in found["numbering"][0][1]
    assert "Kernels ran on GPU 0" in found["tracing"][0][1]

    job_id = cluster.submit("touch started", "sleep 600")
    wait_for((cluster.jobs / "started").exists, 60)
    assert f"Slurm has job {job_id}" in levels()["tracing"][0][1]
