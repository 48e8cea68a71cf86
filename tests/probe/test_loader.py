"""The edits to the loader's tables."""

from pathlib import Path

import pytest

from tests.probe.jobs import PROFILE, REFUSED
from tests.standins.build import CUPTI, compile_library

HERE = Path(__file__).parent


def test_cuda_started_by_a_constructor_runs_no_other_constructor_early(job, standins, folder):
    cuda, every = standins / "libcuda.so.1", "-Wl,--no-as-needed"
    first = compile_library(folder / "first.so", HERE / "early.c", "-DFIRST", every, cuda)
    second = compile_library(folder / "second.so", HERE / "early.c", every, first, standins / CUPTI)
    outer = compile_library(folder / "outer.so", "stepped_clock.c", every, second)
    job.run(f"load={outer}", LD_LIBRARY_PATH=f"{standins}:{folder}")
    assert job.output.startswith("cuInit gave 0\nthe second constructor ran\n")


@pytest.mark.parametrize("is_loaded_first", [True, False], ids=["redirecting", "hiding"])
def test_it_stands_down_where_the_edits_are_refused(job, standins, folder, is_loaded_first):
    strict = compile_library(folder / "strict.so", HERE / "strict.c")
    load = f"load={standins / 'profiler.so'}"
    start = (load, "init") if is_loaded_first else ("init", load)
    daemon = job.run(*start, "launch=early:10", *PROFILE, LD_PRELOAD=str(strict))
    assert (daemon.reasons, daemon.batches) == ([REFUSED], [])
