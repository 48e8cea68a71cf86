import pytest

from tests.probe.jobs import Daemon, Job
from tests.standins.build import build_awkward


@pytest.fixture(scope="session")
def awkward(standins):
    return build_awkward(standins)


@pytest.fixture
def daemon(folder):
    daemon = Daemon(folder / "probe.sock")
    daemon.start()
    yield daemon
    daemon.stop()


@pytest.fixture
def job(awkward, rig, daemon, folder):
    # Whether this machine runs MPS is nothing to the tests.
    return Job([awkward], rig.environment | {"CUDA_MPS_PIPE_DIRECTORY": str(folder)}, daemon)
