from contextlib import ExitStack, closing

import pytest

from tests.standins.rig import Rig
from tests.support.site import STEADY, Site
from tests.system.cluster import Cluster


def pytest_configure(config):
    config.addinivalue_line("markers", "slurm: boots a cluster")


def pytest_itemcollected(item):
    if {"boot", "cluster"} & set(item.fixturenames):
        item.add_marker("slurm")


@pytest.fixture
def boot(site, rig, standins):
    """Call it once for an idle cluster, with the options of `Cluster`. Its first node has the
    fixtures `site` and `rig`. The daemons are configured, but not started."""

    def further_node(name):
        folder = site.folder / name
        folder.mkdir()
        gpus = Rig(standins, folder, name)
        return cleanup.enter_context(closing(Site(folder, gpus.environment))), gpus

    def boot(nodes=1, **options):
        others = [further_node(f"n{number}") for number in range(2, nodes + 1)]
        cluster = cleanup.enter_context(closing(Cluster(site, rig, others, **options)))
        cluster.configure(policies=STEADY)
        cluster.wait_until_idle()
        return cluster

    with ExitStack() as cleanup:
        yield boot


@pytest.fixture
def cluster(boot, request):
    return boot(**getattr(request, "param", {}))


@pytest.fixture
def pair(boot, request):
    return boot(nodes=2, **getattr(request, "param", {}))
