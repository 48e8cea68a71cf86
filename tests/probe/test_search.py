"""Which libcupti is loaded into a program that brings none."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.probe.jobs import NO_CUPTI, OTHER_TOOL, PROFILE, Job
from tests.standins.build import CUPTI, compile_library

WORK = ("init", "launch=gemm:100", "settle")


@pytest.fixture(scope="module")
def shelf(standins, tmp_path_factory):
    """Folders with one libcupti each. That in `faulty` cannot be traced with."""
    shelf, cuda = tmp_path_factory.mktemp("shelf"), standins / "libcuda.so.1"
    compile_library(shelf / "12/libcupti.so.12", "cupti.c", cuda, "-DVERSION=28")
    compile_library(shelf / "11/libcupti.so.11.8", "cupti.c", cuda, "-DVERSION=18")
    compile_library(shelf / "faulty" / CUPTI, "cupti.c", cuda, "-DVERSION=130000")
    newer = compile_library(shelf / "newer" / CUPTI, "cupti.c", cuda, "-DNEWER")
    bundled = ["-DNEWER", "-Wl,-z,now", "-Wl,-rpath,$ORIGIN"]
    compile_library(shelf / "newer/profiler.so", "profiler.c", newer, cuda, *bundled)
    for name, library in {"driver": cuda, "13": standins / CUPTI}.items():
        (shelf / name).mkdir()
        shutil.copy(library, shelf / name)
    return shelf


@pytest.fixture
def bare(job, shelf):
    """A job with only the driver on its library path."""
    job.environment["LD_LIBRARY_PATH"] = str(shelf / "driver")
    return job


def path_of(shelf, *names):
    return ":".join(str(shelf / name) for name in names)


def test_with_none_to_be_found_it_says_so(bare, shelf):
    daemon = bare.run(*WORK[:2], DYNAPOWER_CUPTI_PATH=f":relative::{shelf / 'absent'}:")
    assert daemon.reasons == [NO_CUPTI]


@pytest.mark.parametrize(
    ("driver", "chosen"), [(13000, "13"), (12040, "12"), (11080, "11")], ids=str
)
def test_the_newest_sound_one_that_suits_the_driver_is_chosen(bare, shelf, folder, driver, chosen):
    variables = {"STANDIN_DRIVER_VERSION": str(driver)}
    variables["DYNAPOWER_CUPTI_PATH"] = path_of(shelf, "11", "12", "faulty", "13")
    assert mapped(bare, shelf, folder, WORK, variables) - {"faulty"} == {chosen}
    assert bare.daemon.launches == {"gemm": 100}


def mapped(job, shelf, folder, steps, variables):
    with job.running(*steps, f"await-file={folder / 'end'}", **variables) as traced:
        job.daemon.read_until(lambda: job.daemon.batches)
        maps = Path(f"/proc/{traced.pid}/maps").read_text().splitlines()
        (folder / "end").touch()
    paths = {line.split()[-1] for line in maps if "libcupti" in line}
    return {path.removeprefix(f"{shelf}/").partition("/")[0] for path in paths}


def test_the_one_beside_the_programs_cuda_runtime_comes_first(bare, shelf, folder):
    runtime = compile_library(shelf / "12/libcudart.so.12", "stepped_clock.c")
    variables = {"DYNAPOWER_CUPTI_PATH": path_of(shelf, "13")}
    assert mapped(bare, shelf, folder, (f"load={runtime}", *WORK), variables) == {"12"}


@pytest.mark.parametrize("folders", [("cu13", "cu13"), ("cuda_runtime", "cuda_cupti")])
def test_the_one_in_the_jobs_wheels_can_be_opened_by_path_and_then_needed_by_name(
    bare, standins, awkward, folder, folders
):
    """As PyTorch does where its libraries' own search path does not lead to the wheels."""
    runtimes, cuptis = (folder / "nvidia" / name / "lib" for name in folders)
    runtime = compile_library(runtimes / "libcudart.so.13", "stepped_clock.c")
    cuptis.mkdir(parents=True, exist_ok=True)
    later = (f"load={shutil.copy(standins / CUPTI, cuptis)}", f"load={standins / 'profiler.so'}")
    assert bare.run(f"load={runtime}", *WORK, *later, *PROFILE).launches == {"gemm": 100}


def test_a_library_loaded_later_gets_the_newer_one_that_it_needs(bare, shelf, daemon, folder):
    later = (f"load={shelf / 'newer/profiler.so'}", "call=profiler_use_newer")
    steps = (*WORK, *later, f"await-file={folder / 'end'}")
    with bare.running(*steps, DYNAPOWER_CUPTI_PATH=path_of(shelf, "13")):
        daemon.read_until(lambda: daemon.reasons)
        (folder / "end").touch()
    assert "the newer call gave 42" in bare.output
    assert (daemon.launches, daemon.reasons) == ({"gemm": 100}, [OTHER_TOOL])


def test_python_is_given_one_too_and_can_import_a_newer_one_later(bare, shelf, daemon, folder):
    script = f"""
import ctypes, os, time
ctypes.CDLL("libcuda.so.1").cuInit(0)
ctypes.CDLL("{shelf / "newer/profiler.so"}").profiler_use_newer()
while "DYNAPOWER_JOB" in os.environ and not os.path.exists("{folder / "end"}"):
    time.sleep(0.01)
"""
    python = Job([sys.executable, "-c", script], bare.environment, daemon)
    with python.running(DYNAPOWER_CUPTI_PATH=path_of(shelf, "13")):
        daemon.read_until(lambda: daemon.reasons)
        (folder / "end").touch()
    assert (python.output, daemon.reasons) == ("the newer call gave 42\n", [OTHER_TOOL])
