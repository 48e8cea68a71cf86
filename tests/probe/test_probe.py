"""The C probe, loaded by the stand-in driver into a program that knows nothing of it."""

import pytest

from dynapower.kernels.mix import Kernel, total_usage
from tests.standins.rig import step
from tests.support.tracing import trace

# Records that arrive after the program's last fifth of a second are not sent.
LINGER = "pause:700000"


def traced(rig, folder, *steps, **variables):
    return trace([rig.replay, "1", *steps], folder, rig.environment | variables)


def test_every_kernel_is_reported_for_the_gpu_that_ran_it(rig, folder):
    steps = (step("gemm", 0.3), step("copy", 0.1, kernel_us=100), LINGER)
    _, batches = traced(rig, folder, *steps, CUDA_VISIBLE_DEVICES="2,0")
    assert total_usage(batches) == {
        Kernel("gemm", 64, 128): (600, pytest.approx(0.3, rel=0.01)),
        Kernel("copy", 64, 128): (1000, pytest.approx(0.1, rel=0.01)),
    }
    assert {(batch.gpu_uuid, batch.lost) for batch in batches} == {(rig.at_position(2).uuid, 0)}


def test_a_lower_limit_shows_in_the_durations(rig, folder):
    rig.at_position(0).limit_mw = 200_000
    _, batches = traced(rig, folder, step("gemm", 0.1), LINGER)
    assert total_usage(batches)[Kernel("gemm", 64, 128)][1] > 0.15


def test_long_names_that_differ_only_at_the_end_stay_apart(rig, folder):
    _, batches = traced(rig, folder, *(step("x" * 900 + end, 0.01) for end in "ab"), LINGER)
    assert len({kernel.name for kernel in total_usage(batches)}) == 2


def test_more_kernels_than_its_tables_hold_are_reported_as_lost(rig, folder):
    many = [step(f"k{number}", 1e-6, kernel_us=1) for number in range(5000)]
    _, batches = traced(rig, folder, *many, LINGER, step("after", 0.01), LINGER)
    assert any(batch.lost for batch in batches)
    assert batches[-1].usage.keys() == {Kernel("after", 64, 128)}


@pytest.mark.parametrize(
    ("field", "value", "why"),
    [("has_profiler", 1, "profiler"), ("cupti_version", 140000, "unknown")],
)
def test_it_stands_down_and_says_why(rig, folder, field, value, why):
    setattr(rig.node, field, value)
    output, (message,) = traced(rig, folder, step("gemm", 0.3), DYNAPOWER_JOB="17")
    assert message.job_id == "17"
    assert why in message.reason
    assert output.startswith("ran 600 kernels")
