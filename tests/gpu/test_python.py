"""`dynapower.trace()` on cupti-python."""

import sys
from importlib.metadata import PackageNotFoundError, version

import pytest

from dynapower.kernels.mix import Kernel, total_usage
from dynapower.tracing.job import COST_PER_LAUNCH_S
from tests.gpu.build import PROGRAMS
from tests.gpu.jobs import describe
from tests.gpu.report import overhead
from tests.gpu.settings import IS_REHEARSAL, LINGER_S, REPEATS, RUN_S
from tests.support.needs import ROOT


@pytest.fixture
def launcher(run, figures):
    variables = {}
    if IS_REHEARSAL:  # its licence keeps the real package off the stand-ins
        variables["PYTHONPATH"], figures["cupti_python"] = f"{ROOT}/tests/tracing/fake", "a fake"
    else:
        try:
            figures["cupti_python"] = version("cupti-python")
        except PackageNotFoundError:
            pytest.skip("needs cupti-python, from the `cupti` extra")
        if describe()["cuda"] < 13000:
            pytest.skip("needs a driver for CUDA 13, as cupti-python 13 does")

    def start(mode, kernels, kernel_us, linger_s=0):
        command = [sys.executable, PROGRAMS / "launcher.py", mode, kernels, kernel_us, linger_s]
        return run(command, has_probe=False, **variables)

    return start


@pytest.mark.parametrize("when", ["early", "late"])
def test_trace_reports_every_kernel(launcher, when, uuid, figures):
    """Whether it is called before CUDA starts or after. It sends what is left as the job exits."""
    outcome = launcher(when, 1000, 200)
    figures["call_s"] = outcome.number(r"took ([\d.]+) s")
    usage = total_usage(outcome.desk.batches)
    assert not outcome.desk.stand_downs
    assert {kernel: used[0] for kernel, used in usage.items()} == {Kernel("spin", 64, 128): 1000}
    assert {(batch.gpu_uuid, batch.lost) for batch in outcome.desk.batches} == {(uuid, 0)}
    assert usage[Kernel("spin", 64, 128)][1] > 0.18


def test_overhead_of_trace(launcher, figures):
    kernels, untraced, traced = round(RUN_S * 100_000), [], []
    for _ in range(REPEATS):
        untraced.append(launcher("untraced", kernels, 1))
        traced.append(launcher("late", kernels, 1))
    figures.update(overhead(untraced, traced), charged_per_launch_s=COST_PER_LAUNCH_S)
    figures["records_lost"] = sum(batch.lost for run in traced for batch in run.desk.batches)
    assert all(run.desk.launches and not run.desk.stand_downs for run in traced)


def test_trace_does_not_deadlock_with_a_thread_that_launches_holding_the_gil(launcher):
    if IS_REHEARSAL:
        pytest.skip("needs a real GPU: the locks in question are CUPTI's own")
    outcome = launcher("threads", 2 * round(RUN_S * 50_000), 1, LINGER_S)
    assert 0 < outcome.desk.launches <= outcome.done


def test_a_child_forked_after_trace_can_still_start_cuda(launcher):
    outcome = launcher("forked", 100, 100)
    assert (outcome.done, outcome.desk.batches) == (100, [])
