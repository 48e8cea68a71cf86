import pytest

from tests.support.site import STEADY
from tests.system.cluster import Cluster


@pytest.fixture
def cluster(site, rig, request):
    cluster = Cluster(site, rig, **getattr(request, "param", {}))
    try:
        site.configure(gpu_order="slurm", policies=STEADY)
        cluster.wait_until_idle()
        yield cluster
    finally:
        cluster.close()
