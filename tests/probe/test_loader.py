"""The edits to the loader's tables."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.probe.jobs import PROFILE, REFUSED
from tests.probe.test_portability import OLD_HEADERS
from tests.standins.build import CUPTI, compile_library, nvidias_headers
from tests.support.needs import ROOT, need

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


@pytest.mark.parametrize("release", ["11", "12", "13"])
def test_the_tables_can_be_edited_in_nvidias_own_libraries(folder, release):
    """It only loads them. Their symbols have versions, which are named after the hidden soname."""
    real = nvidias_headers().parent / "lib" / CUPTI
    if release != "13":
        real = next((OLD_HEADERS / release).glob("nvidia/cuda_cupti/lib/libcupti.so.*"), None)
        need(real, f"the libcupti of CUDA {release}: run `make headers`")
    program = compile_library(folder / "edit.so", ROOT / "daemon/probe/loader.c", "-ldl")
    linked = (HERE / "early.c", real, f"-Wl,-rpath,{real.parent}", "-Wl,-z,now", "-Wl,-z,relro")
    earlier, later = (compile_library(folder / name, *linked) for name in ("a.so", "b.so"))
    script = f"""
from ctypes import *
loader, cupti = CDLL("{program}"), CDLL("{real}")
loader.loader_hide.restype = loader.loader_redirect.restype = c_bool
handle, name = c_void_p(cupti._handle), create_string_buffer(b"cuptiFinalize")
assert loader.loader_hide(handle) and CDLL("{real}")._handle == cupti._handle
try:
    assert CDLL("{real.name}", mode=4)._handle != cupti._handle  # RTLD_NOLOAD
except OSError:
    pass
earlier, ours = CDLL("{earlier}"), CFUNCTYPE(c_int)(lambda: 1234)
redirection = (c_void_p * 4)(addressof(name), cast(ours, c_void_p))
assert loader.loader_redirect(handle, redirection, c_size_t(1))
assert cupti.cuptiFinalize() == earlier.finish() == CDLL("{later}").finish() == 1234
"""
    subprocess.run([sys.executable, "-c", script], env={}, check=True)
