"""Checks on a real GPU. They only observe: no setting is changed."""

import os

import pytest

from dynapower.gpu.interface import GpuError
from dynapower.gpu.nvml import Nvml
from dynapower.kernels.mix import Kernel, total_usage
from dynapower.kernels.wire import Batch
from tests.standins.rig import step
from tests.support.tracing import trace, with_nvidias_cupti


@pytest.fixture(scope="module")
def gpus():
    try:
        nvml = Nvml()
    except GpuError as error:
        pytest.skip(f"needs a real GPU: {error}")
    with nvml:
        yield nvml.gpus


def test_telemetry_is_plausible(gpus):
    assert gpus
    for gpu in gpus:
        info, reading = gpu.info, gpu.read()
        assert info.uuid.startswith("GPU-")
        assert 0 < reading.sm_clock_mhz < 5000
        assert reading.temperature_c is None or 0 < reading.temperature_c < 120
        if info.has_limit_range:
            assert info.min_limit_w <= reading.limit_w <= info.max_limit_w
            assert 0 < reading.power_w < 1.5 * info.max_limit_w


def test_the_probe_reports_every_kernel_on_the_gpu_that_ran_it(gpus, standins, folder):
    uuid = gpus[-1].info.uuid
    environment = with_nvidias_cupti(os.environ) | {"CUDA_VISIBLE_DEVICES": uuid}
    command = [standins / "replay", "1", step("spin", 1), "pause:1500000"]
    _, messages = trace(command, folder, environment)
    assert all(isinstance(each, Batch) and each.gpu_uuid == uuid for each in messages), messages
    assert total_usage(messages) == {Kernel("spin", 64, 128): (2000, pytest.approx(1, rel=0.2))}
