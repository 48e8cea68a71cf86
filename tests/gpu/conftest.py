"""Checks on a real GPU. They only observe: no setting is changed."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pynvml
import pytest

from dynapower.gpu.interface import GpuError
from dynapower.gpu.nvml import Nvml
from tests.gpu import build, jobs
from tests.gpu.report import Report
from tests.gpu.settings import IS_REHEARSAL, KIT

_report = Report()


@pytest.fixture(scope="session")
def gpus():
    try:
        nvml = Nvml()
    except GpuError as error:
        pytest.skip(f"needs a real GPU: {str(error).partition('. ')[0]}")
    with nvml:
        if not nvml.gpus:
            pytest.skip("needs a real GPU: the driver lists none")
        names = ", ".join(sorted({gpu.info.name for gpu in nvml.gpus}))
        _report.hardware = {"gpu": names, "gpus": len(nvml.gpus), "driver": _driver_version()}
        yield nvml.gpus


@pytest.fixture(scope="session")
def uuids(gpus):
    """The whole GPUs that CUDA shows us, in its order."""
    try:
        seen = jobs.describe()
    except subprocess.CalledProcessError as error:
        pytest.fail(f"NVML finds a GPU, but CUDA does not start: {error.stderr}", pytrace=False)
    _report.hardware["cuda"] = seen["cuda"]
    whole = {gpu.info.uuid for gpu in gpus if not gpu.read().is_mig}
    if not whole.intersection(seen["uuids"]):
        pytest.skip("needs a whole GPU that CUDA can use, and not a MIG instance")
    return [uuid for uuid in seen["uuids"] if uuid in whole]


@pytest.fixture(scope="session")
def uuid(uuids, gpus):
    """The one that the checks load."""
    gpu = next(gpu for gpu in gpus if gpu.info.uuid == uuids[-1])
    _report.hardware |= {"gpu": gpu.info.name, "other_processes": len(gpu.read().pids or ())}
    return gpu.info.uuid


@pytest.fixture(scope="session")
def replay(tmp_path_factory):
    if (KIT / "bin" / "replay").exists():
        return KIT / "bin" / "replay"
    if not shutil.which((os.environ.get("CC") or "cc").split()[0]):
        pytest.skip("needs a C compiler, or the programs from `make gpu-kit`")
    return build.build_replay(tmp_path_factory.mktemp("replay"))


@pytest.fixture(scope="session")
def spin(tmp_path_factory):
    if IS_REHEARSAL:
        pytest.skip("needs a real GPU: the CUDA runtime does not start on the stand-in driver")
    if (KIT / "bin" / "spin").exists():
        return KIT / "bin" / "spin"
    if not (nvcc := build.find_nvcc()):
        pytest.skip("needs nvcc, or the program that `make gpu-kit` builds with it")
    return build.build_spin(nvcc, tmp_path_factory.mktemp("spin"))


@pytest.fixture
def figures(request):
    """What a check puts here is reported, even if it then fails."""
    return _report.entry(_name(request.node.nodeid)).setdefault("figures", {})


@pytest.fixture
def run(uuid, folder, figures):
    """Runs a job on the GPU, and labels the check's figures with the CUPTI that it used."""

    def run(command, has_probe=True, planned_s=0.0, **variables):
        variables = {"CUDA_VISIBLE_DEVICES": uuid} | variables
        outcome = jobs.run_job(command, folder, variables, has_probe, planned_s)
        if outcome.cuptis:
            figures["cupti"] = " and ".join(map(_cupti_version, sorted(outcome.cuptis)))
        return outcome

    return run


def pytest_runtest_logreport(report):
    if "gpu/" in report.nodeid and (report.when == "call" or not report.passed):
        entry = _report.entry(_name(report.nodeid))
        entry["outcome"] = report.outcome
        if report.skipped:
            entry["why"] = report.longrepr[2].removeprefix("Skipped: ")


def pytest_terminal_summary(terminalreporter):
    if _report.hardware:
        _report.write()
        terminalreporter.section("measured")
        for line in _report.lines():
            terminalreporter.line(line)
    elif _report.checks:
        terminalreporter.line("No GPU was used, so tests/gpu measured nothing.")


def _name(node_id):
    return node_id.rpartition("::")[2].removeprefix("test_")


def _driver_version():
    pynvml.nvmlInit()
    try:
        return pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError:
        return "unknown"
    finally:
        pynvml.nvmlShutdown()


@functools.cache
def _cupti_version(path):
    try:
        return str(jobs.describe(path)["cupti"])
    except (subprocess.SubprocessError, KeyError):
        return Path(path).name
