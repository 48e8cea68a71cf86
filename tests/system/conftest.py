import pytest

from tests.support.site import STEADY
from tests.system.cluster import Cluster


@pytest.fixture
def cluster(site, rig):
    cluster = Cluster(site, rig)
    try:
        site.configure(gpu_order="slurm", policies=STEADY)
        cluster.wait_until_idle()
        yield cluster
    finally:
        cluster.close()
