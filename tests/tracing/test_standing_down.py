"""Whatever keeps `dynapower.trace()` from tracing, the job runs on and is told why, once."""

from pathlib import Path

import pytest

from dynapower.defaults import PROBE
from dynapower.kernels.wire import REASONS
from dynapower.tracing.layout import Reason

TWICE = """
trace = dynapower.trace()
assert dynapower.trace() is trace and not trace.is_tracing and not state.is_enabled
assert trace.reason in repr(trace)
print(trace.reason, file=sys.stderr)
sys.exit(3)
"""
TORCH_PROFILER = (
    "import types; "
    "sys.modules['torch.autograd.profiler'] = types.SimpleNamespace(_is_profiler_enabled=True)"
)


def reason_given(run, before="", **variables):
    warning, reason = run(before + TWICE, exit_status=3, **variables)
    assert warning == f"dynapower: trace() sends no kernels: {reason}."
    return reason


@pytest.mark.parametrize(
    ("before", "why", "reported"),
    [
        ("sys.modules['cupti.cupti'] = None", "`cupti` extra", REASONS[Reason.NO_CUPTI]),
        ("state.is_broken = True", "NOT_INITIALIZED", REASONS[Reason.REFUSED]),
        ("state.has_profiler = True", "profiler", "profiler"),
        (TORCH_PROFILER, "profiler", "profiler"),
        ("os.environ['CUDA_INJECTION64_PATH'] = '/opt/tool.so'", "another tool", "profiler"),
    ],
)
def test_it_tells_the_job_and_the_daemon_why_it_cannot_start(run, desk, before, why, reported):
    assert why in reason_given(run, before)
    assert desk.stand_downs
    for message in desk.stand_downs:
        assert (message.job_id, message.is_profiled) == ("17", reported == "profiler")
        assert reported in message.reason


def test_it_keeps_out_of_mps(run, desk, folder):
    (folder / "control").touch()
    assert "MPS" in reason_given(run, CUDA_MPS_PIPE_DIRECTORY=str(folder))
    assert desk.stand_downs


def test_it_keeps_off_the_release_that_crashes_in_a_flush(run, desk, rig):
    rig.node.cupti_version = 130000
    assert "can crash" in reason_given(run, "ctypes.CDLL('libcupti.so.13')")
    assert desk.stand_downs
    rig.node.cupti_version = 130001
    assert run("ctypes.CDLL('libcupti.so.13'); assert dynapower.trace().is_tracing") == []


def test_it_loads_no_second_cupti_beside_an_older_one(run, desk, standins, folder):
    older = folder / "libcupti.so.12"
    older.write_bytes((standins / "libcupti.so.13").read_bytes().replace(b"so.13\0", b"so.12\0"))
    assert "older than 13" in reason_given(run, f"ctypes.CDLL('{older}')")
    assert desk.stand_downs


@pytest.mark.parametrize(
    ("variables", "why"),
    [
        ({"DYNAPOWER_SOCKET": "/nonexistent/api.sock"}, "cannot reach the daemon"),
        ({"DYNAPOWER_JOB": ""}, "in no job"),
        ({"DYNAPOWER_JOB": "1 HTTP/1.0\r\n"}, "not a job's id"),
        ({"DYNAPOWER_PROBE": "0"}, "DYNAPOWER_PROBE turns tracing off"),
    ],
)
def test_with_nowhere_to_send_cupti_is_left_alone(run, variables, why):
    assert why in reason_given(run, **variables)


@pytest.mark.parametrize("before", ["", "start_cuda(); del os.environ['CUDA_INJECTION64_PATH']"])
def test_the_c_probe_is_left_to_do_the_counting(run, desk, before):
    probe = {"CUDA_INJECTION64_PATH": str(PROBE), "DYNAPOWER_PROBE_SOCKET": "/nonexistent/probe"}
    assert "C probe" in reason_given(run, before, **probe)
    assert (desk.requests, desk.arrivals) == ([], [])


@pytest.mark.parametrize(
    "before",
    [
        f"start_cuda(); os.environ['CUDA_INJECTION64_PATH'] = '{PROBE}'",
        f"os.environ['CUDA_INJECTION64_PATH'] = '/nonexistent/{PROBE.name}'",
    ],
    ids=["too late", "outside the container"],
)
def test_a_c_probe_that_cannot_be_injected_is_no_obstacle(run, before):
    assert run(f"{before}\nassert dynapower.trace().is_tracing") == []


@pytest.mark.parametrize(
    ("event", "is_profiled"),
    [
        ("state.has_profiler = True", True),
        (TORCH_PROFILER, True),
        ("state.is_broken = True", False),
    ],
    ids=["profiler", "torch", "CUPTI fails"],
)
def test_it_stands_down_for_good_when_overtaken(run, desk, event, is_profiled):
    (warning,) = run(f"""
        start_cuda()
        trace = dynapower.trace()
        launch("before")
        until_sent()
        {event}
        until(lambda: not trace.is_tracing)
        flushes = state.flushes
        state.has_profiler = state.is_broken = False
        sys.modules.pop("torch.autograd.profiler", None)
        assert not dynapower.trace().is_tracing
        for _ in range(1000):
            launch("after")
        time.sleep(0.3)
        assert (state.flushes, state.registrations) == (flushes, 1)
    """)
    assert ("profiler" in warning) == is_profiled
    assert desk.launches == 1
    assert {message.is_profiled for message in desk.stand_downs} == {is_profiled}


def test_while_records_flow_it_never_holds_the_subscription(run, desk):
    run("""
        start_cuda()
        dynapower.trace()
        while state.flushes < 5:
            launch("gemm")
        assert state.subscriptions == 1
    """)
    assert desk.launches


def test_a_cell_that_is_run_again_after_the_cure_starts_tracing(run, desk):
    (warning,) = run("""
        start_cuda()
        module, sys.modules["cupti.cupti"] = sys.modules["cupti.cupti"], None
        trace = dynapower.trace()
        sys.modules["cupti.cupti"] = module
        assert dynapower.trace() is trace and trace.is_tracing and trace.reason is None
        launch("gemm")
    """)
    assert "`cupti` extra" in warning
    assert desk.launches == 1


def test_bad_arguments_raise_nothing(run):
    script = """
        assert "TypeError" in dynapower.trace("balanced", gpus=1.5).reason
        assert "empty" in dynapower.trace("balanced", gpus=[]).reason
        assert "TypeError" in dynapower.trace(object(), gpus=0).reason
        assert dynapower.trace().stop() == []
    """
    assert len(run(script, DYNAPOWER_JOB="")) == 4


def test_a_warning_that_cannot_be_written_does_not_change_the_exit_status(python):
    with Path("/dev/full").open("w") as full:
        job = python(
            "dynapower.trace(); sys.stderr = None; dynapower.trace('x', gpus=[])", {}, full
        )
        assert (job.communicate()[0], job.returncode) == ("", 0)
        assert python("dynapower.trace()", {}, full).wait() == 0
