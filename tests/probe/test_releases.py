"""Which releases of CUDA and CUPTI are traced, and what is done about their known faults."""

import pytest

from tests.probe.jobs import FAULTY_CUPTI, MPS, OLD_CUDA, STOPPED, TOO_COSTLY, UNKNOWN_CUPTI
from tests.support.tracing import trace

CUPTI_12_9, CUPTI_13_0_UPDATE_1 = 28, 130001


@pytest.mark.parametrize("version", [18, CUPTI_12_9, CUPTI_13_0_UPDATE_1])
def test_a_known_release_is_traced(job, rig, version):
    rig.node.cupti_version = version
    assert job.run("init", "launch=gemm:100", "settle").launches == {"gemm": 100}


@pytest.mark.parametrize(
    ("version", "reason"),
    [(17, OLD_CUDA), (29, UNKNOWN_CUPTI), (140000, UNKNOWN_CUPTI), (130000, FAULTY_CUPTI)],
)
def test_any_other_is_left_alone(job, rig, version, reason):
    rig.node.cupti_version = version
    daemon = job.run("init", "launch=gemm:100", "pause=250")
    assert (daemon.reasons, daemon.batches) == ([reason], [])


def test_a_driver_older_than_11_8_is_left_alone(job):
    assert job.run("init", "launch=gemm:100", STANDIN_DRIVER_VERSION="11070").reasons == [OLD_CUDA]


@pytest.fixture
def mps_job(job, folder):
    (folder / "control").touch()
    job.environment["STANDIN_MPS"] = "1"
    return job


@pytest.mark.parametrize(
    ("cupti", "capability"), [(CUPTI_12_9, 9), (CUPTI_13_0_UPDATE_1, 8)], ids=["old", "ampere"]
)
def test_under_mps_it_stands_down_where_a_cooperative_kernel_hangs(
    mps_job, rig, daemon, folder, cupti, capability
):
    rig.node.cupti_version = cupti
    steps = ("init", "cooperative=sum", f"await-file={folder / 'end'}", "cooperative=sum")
    with mps_job.running(*steps, STANDIN_CAPABILITY=str(capability)):
        daemon.read_until(lambda: daemon.reasons)
        (folder / "end").touch()
    assert daemon.reasons == [MPS]


def test_under_mps_it_traces_where_that_is_mended(mps_job):
    assert mps_job.run("init", "await-flush", "cooperative=sum", "settle").launches == {"sum": 1}


def test_a_cupti_that_has_finalised_itself_is_not_started_again(job, daemon, folder):
    steps = ("init", "launch=gemm:500", f"await-file={folder / 'end'}", "pause=450")
    with job.running(*steps, STANDIN_CUPTI_FATAL_AFTER="100"):
        daemon.read_until(lambda: daemon.reasons)
        (folder / "end").touch()
    assert daemon.reasons == [STOPPED]


def test_it_stops_once_flushing_has_become_dear(job, daemon, folder):
    steps = ("init", "launch=gemm:100", f"await-file={folder / 'end'}")
    with job.running(*steps, STANDIN_CUPTI_FLUSH_CPU_MS="25"):
        daemon.read_until(lambda: daemon.reasons)
        (folder / "end").touch()
    assert daemon.reasons == [TOO_COSTLY]


def test_cuptis_share_of_gpu_memory_is_bounded(awkward, standins, rig, folder):
    command = [awkward, "init", f"load={standins / 'profiler.so'}", "call=profiler_show_pool"]
    output, _ = trace(command, folder, rig.environment)
    assert output.startswith("the pool's limit is 16\n")
