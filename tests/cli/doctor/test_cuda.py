import subprocess

import pytest

from dynapower.gpu import cuda
from dynapower.gpu.cuda_kernel import PTX
from dynapower.gpu.interface import GpuError
from tests.support.needs import need_program


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_ptxas_accepts_the_kernel(tmp_path, target):
    (tmp_path / "load.ptx").write_text(PTX)
    command = [need_program("ptxas"), "--warning-as-error", "-arch", target, "load.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_library_that_crashes_as_it_loads_takes_only_the_child(tmp_path):
    source = "#include <signal.h>\n__attribute__((constructor)) void f(void) { raise(SIGKILL); }"
    command = [need_program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "bad.so"]
    subprocess.run(command, input=source, text=True, check=True)
    with pytest.raises(GpuError, match="was killed"):
        cuda.library_path(str(tmp_path / "bad.so"), "f")


def test_no_kernel_runs_on_another_gpu_than_the_one_meant(at_home, rig):
    wrong = {"CUDA_VISIBLE_DEVICES": rig.gpus[1].uuid}
    with (
        cuda.Errand("heavy", rig.gpus[0].uuid, variables=wrong) as load,
        pytest.raises(GpuError, match="in place of"),
    ):
        load.poll(30)
    assert not any(gpu.busy_until_s for gpu in rig.gpus)
