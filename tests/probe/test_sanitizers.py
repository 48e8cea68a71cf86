"""The probe, the stand-ins and the program, all built with the compiler's sanitizers."""

import platform

import pytest

from hatch_build import compile_probe
from tests.probe.jobs import OTHER_TOOL, PROFILE, Job
from tests.standins.build import build_awkward, build_cuda
from tests.support.needs import ROOT, need_program


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def sanitized(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    flags = ["-O1", "-g1", f"-fsanitize={request.param}", "-fno-sanitize-recover=all"]
    build_cuda(folder, *flags)
    build_awkward(folder, *flags)
    compile_probe(ROOT, folder / "probe.so", flags)
    return folder


@pytest.fixture
def job(sanitized, rig, daemon, folder):
    # The stand-in driver never unloads a module. Leaks of the probe's own are still reported.
    (folder / "leaks").write_text("leak:libcuda.so\n")
    environment = rig.environment | {
        "LD_LIBRARY_PATH": str(sanitized),
        "LSAN_OPTIONS": f"suppressions={folder / 'leaks'}:print_suppressions=0",
        "TSAN_OPTIONS": "atexit_sleep_ms=0",
    }
    # Older sanitizers fail at random where the kernel spreads addresses widely.
    command = [need_program("setarch"), platform.machine(), "-R", sanitized / "awkward"]
    return Job(command, environment, daemon, sanitized / "probe.so")


def test_threads_full_tables_and_an_exit_during_a_flush(job):
    threads = [f"thread=kernel{number}:200" for number in range(8)]
    steps = (
        "init",
        *threads,
        "graph=50",
        "join",
        "settle",
        "distinct=4200",
        "settle",
        "await-flush",
        "exit=4",
    )
    daemon = job.run(*steps, STANDIN_CUPTI_FLUSH_MS="20", STANDIN_CUPTI_UNTIMED_EVERY="97")
    assert job.status == 4, job.output
    assert daemon.batches
    assert daemon.lost


def test_a_profiler_arriving_among_threads(job, sanitized):
    start = (f"load={sanitized / 'profiler.so'}", "init", "thread", "thread", "await-flush")
    daemon = job.run(*start, *PROFILE[:2], "join", *PROFILE[2:])
    assert job.status == 0, job.output
    assert daemon.reasons == [OTHER_TOOL]


def test_a_fork_during_a_flush(job):
    # In a child, the leak checker complains of any other thread that the parent had.
    variables = {"ASAN_OPTIONS": "detect_leaks=0", "STANDIN_CUPTI_FLUSH_MS": "50"}
    job.run("init", "launch=gemm:100", "await-flush", "fork", **variables)
    assert "the child's status was 0x700" in job.output
