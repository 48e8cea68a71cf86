"""A profiler sees what it would without the probe, and the daemon hears of it."""

import pytest

from tests.probe.jobs import OTHER_TOOL, PROFILE
from tests.standins.build import CUPTI, compile_library
from tests.support.tracing import trace

CUPTI_12_9 = 28
# The probe has sent some kernels, and has a part-filled buffer out.
WORK = ("launch=early:100", "settle", "launch=unsent:10")
SEEN = "the profiler has seen 300 kernels"


@pytest.fixture(scope="module")
def load(standins, awkward, tmp_path_factory):
    folder, cuda = tmp_path_factory.mktemp("profilers"), standins / "libcuda.so.1"
    flags = {
        "lazy": [standins / CUPTI, "-Wl,-z,lazy"],
        "by-pointer": ["-DBY_POINTER", "-ldl"],
        "stealthy": ["-DBY_POINTER", "-DUNSUBSCRIBED", "-ldl"],
        "unsubscribed": [standins / CUPTI, "-DUNSUBSCRIBED"],
    }
    paths = {"sealed": standins / "profiler.so"} | {
        name: compile_library(folder / f"{name}.so", "profiler.c", cuda, *each)
        for name, each in flags.items()
    }
    return {name: f"load={path}" for name, path in paths.items()}


def test_a_tool_outside_the_program_keeps_cupti(job, rig):
    rig.node.has_profiler = 1
    assert job.run("init", "launch=gemm:100").reasons == [OTHER_TOOL]


@pytest.mark.parametrize(
    ("kind", "version"), [("sealed", CUPTI_12_9), ("unsubscribed", CUPTI_12_9), ("stealthy", 0)]
)
def test_a_profiler_that_began_before_cuda_keeps_its_records(job, rig, load, kind, version):
    rig.node.cupti_version = version
    daemon = job.run(load[kind], PROFILE[0], "init", *PROFILE[1:])
    assert SEEN in job.output
    assert (daemon.reasons, daemon.batches) == ([OTHER_TOOL], [])


@pytest.mark.parametrize(
    ("kind", "is_loaded_first"),
    [("sealed", True), ("lazy", True), ("by-pointer", False), ("unsubscribed", False)],
)
def test_a_profiler_that_arrives_later_is_handed_cupti(job, load, kind, is_loaded_first):
    start = (load[kind], "init") if is_loaded_first else ("init", load[kind])
    daemon = job.run(*start, *WORK, *PROFILE, "call=profiler_show_pool")
    assert SEEN in job.output
    assert daemon.launches["early"] == 100
    assert "profiled" not in daemon.launches
    assert daemon.reasons == [OTHER_TOOL]


@pytest.mark.parametrize("version", [CUPTI_12_9, 0], ids=["cannot-disable", "can-disable"])
def test_it_may_arrive_during_a_flush_while_other_threads_launch(job, rig, load, version):
    rig.node.cupti_version = version
    start = (load["sealed"], "init", "thread", "thread", "await-flush", PROFILE[0])
    daemon = job.run(*start, PROFILE[1], "join", *PROFILE[2:], STANDIN_CUPTI_FLUSH_MS="100")
    assert SEEN in job.output
    assert daemon.reasons == [OTHER_TOOL]


@pytest.mark.parametrize("wish", ["PROFILER_SERIALISES", "PROFILER_THREAD_BUFFERS"])
def test_tracing_is_switched_off_for_a_profiler_that_needs_it_off(job, rig, load, wish):
    rig.node.cupti_version = CUPTI_12_9
    steps = (load["sealed"], "init", "launch=early:10", "sync", *PROFILE[:3], PROFILE[-1])
    job.run(*steps, **{wish: "1"})
    assert SEEN in job.output


def test_it_may_finalise_cupti_and_profile_again(job, load):
    once = (*PROFILE[:3], PROFILE[-1], "call=profiler_finalize")
    steps = (load["sealed"], "init", "launch=early:10", "await-flush", "call=profiler_finalize")
    daemon = job.run(*steps, *once, *once, STANDIN_CUPTI_FLUSH_MS="50")
    assert "the profiler has seen 600 kernels" in job.output
    assert daemon.reasons == [OTHER_TOOL]


def test_one_that_kept_pointers_from_before_cuda_is_found_before_the_next_flush(
    job, load, daemon, folder
):
    steps = (load["by-pointer"], "init", *WORK, *PROFILE[:-1], f"await-file={folder / 'end'}")
    with job.running(*steps, PROFILE[-1], PROFILER_IS_UNHEARD="1"):
        daemon.read_until(lambda: daemon.reasons)
        (folder / "end").touch()
    assert SEEN in job.output
    assert (daemon.launches["early"], daemon.reasons) == (100, [OTHER_TOOL])


def test_beside_a_linked_one_it_is_found_by_the_buffer_that_stays_out(job, load, daemon, folder):
    start = (load["sealed"], load["by-pointer"], "init", "await-flush", "pause=20")
    steps = (*start, "launch=unsent:10", *PROFILE[:3], f"await-file={folder / 'end'}", PROFILE[-1])
    with job.running(*steps, PROFILER_IS_UNHEARD="15", STANDIN_CUPTI_LATE_MS="1000"):
        daemon.read_until(lambda: daemon.reasons)
        (folder / "end").touch()
    assert SEEN in job.output
    assert daemon.reasons == [OTHER_TOOL]


def test_one_that_could_not_be_seen_to_begin_is_found_by_its_records(awkward, rig, load, folder):
    """It has lost its records to the probe by then, so the runs cannot be compared."""
    rig.node.cupti_version = CUPTI_12_9
    command = [
        awkward,
        load["stealthy"],
        PROFILE[0],
        "init",
        PROFILE[1],
        "await-flush",
        "pause=500",
    ]
    _, messages = trace(command, folder, rig.environment | {"PROFILER_TRACES_CALLS": "1"})
    assert messages[-1].is_profiled
