"""What can be checked with no GPU, but needs a tool that the other tests do without."""

import inspect
import re
import subprocess
from pathlib import Path

import pytest

from dynapower.tracing.tally import CONCURRENT_KERNEL
from tests.gpu.build import PROGRAMS, find_nvcc
from tests.gpu.jobs import run_job
from tests.gpu.settings import TORCH_PYTHON
from tests.tracing.fake.cupti import cupti as fake


@pytest.fixture
def cupti():
    return pytest.importorskip("cupti.cupti", reason="needs cupti-python, from the `cupti` extra")


def test_the_fake_cupti_python_has_the_real_ones_calls(cupti):
    """`dynapower.trace()` is tested on the fake, so these are all that it can be using."""
    functions = dict(inspect.getmembers(fake, inspect.isfunction))
    calls = [name for name in functions if not name.startswith("_") and name != "launch"]
    assert "activity_register_callbacks" in calls
    for name in calls:
        ours, theirs = (inspect.signature(getattr(each, name)) for each in (fake, cupti))
        assert list(ours.parameters) == list(theirs.parameters), name


def test_the_fake_cupti_python_has_the_real_ones_values_and_fields(cupti):
    for member in (*fake.ActivityKind, *fake.Result):
        assert getattr(cupti, type(member).__name__)[member.name] == member.value
    assert cupti.ActivityKind.CONCURRENT_KERNEL == CONCURRENT_KERNEL
    assert cupti.cuptiError(39).status == 39
    records = [getattr(cupti, n) for n in dir(cupti) if re.fullmatch(r"ActivityKernel\d+", n)]
    assert records
    assert all(hasattr(record, field) for record in records for field in fake.Record.__slots__)


def test_the_nvcc_program_builds_and_starts(spin):
    assert subprocess.run([spin]).returncode == 64


def test_the_launchers_ptx_assembles(folder):
    if not (nvcc := find_nvcc()):
        pytest.skip("needs nvcc")
    source = folder / "spin.ptx"
    source.write_text((PROGRAMS / "launcher.py").read_text().split('PTX = b"""')[1].split('"""')[0])
    ptxas = Path(nvcc).resolve().with_name("ptxas")
    subprocess.run([ptxas, "-arch=sm_80", "-o", folder / "spin.cubin", source], check=True)
    assert b"spin" in (folder / "spin.cubin").read_bytes()


def test_the_pytorch_program_runs_on_the_cpu(folder):
    def train(mode):
        command = [TORCH_PYTHON, PROGRAMS / "train.py", mode, "cpu", 0.1, 0]
        return run_job(command, folder, {}, has_probe=False)

    eager, profiled = train("eager"), train("profile")
    assert eager.done
    assert eager.number(r"gives (\S+)") == pytest.approx(profiled.number(r"gives (\S+)"), rel=1e-4)
    assert profiled.number(r"holds (\d+) kernels")
