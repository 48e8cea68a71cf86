"""NVML's readings, and how far its energy counter can be trusted."""

import statistics
import time
from itertools import pairwise

import pynvml
import pytest

from tests.gpu.jobs import HUNG_AFTER_S, running
from tests.gpu.settings import RUN_S
from tests.standins.rig import step


@pytest.fixture
def busy_gpu(uuid, gpus, replay, folder):
    """NVML's own handle, since the product reads the counter only once a second."""
    pynvml.nvmlInit()
    index = next(gpu.info.index for gpu in gpus if gpu.info.uuid == uuid)
    handle, log = pynvml.nvmlDeviceGetHandleByIndex(index), folder / "load.log"
    try:
        pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
        pynvml.nvmlDeviceGetPowerUsage(handle)
    except pynvml.NVMLError as error:
        pytest.skip(f"needs a GPU with an energy counter: {error}")
    # Long enough for any check, and it ends by itself if we are killed.
    command = [replay, 1, step("spin", 60 + 20 * RUN_S)]
    with running(command, {"CUDA_VISIBLE_DEVICES": uuid}, log) as load:
        deadline_s = time.monotonic() + HUNG_AFTER_S
        while pynvml.nvmlDeviceGetUtilizationRates(handle).gpu < 50:
            assert load.poll() is None and time.monotonic() < deadline_s, log.read_text()
            time.sleep(0.05)
        time.sleep(RUN_S)  # for the draw to level off
        yield handle
        assert load.poll() is None, log.read_text()
    pynvml.nvmlShutdown()


def read_energy(handle):
    """When the call ended, the joules, and how long it took."""
    start_s = time.monotonic()
    energy_j = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000
    return time.monotonic(), energy_j, time.monotonic() - start_s


def test_telemetry_is_plausible(gpus, figures):
    reads_s, lacking = [], set()
    for gpu in gpus:
        start_s = time.monotonic()
        info, reading = gpu.info, gpu.read()
        reads_s.append(time.monotonic() - start_s)
        lacking |= {name for name, value in reading._asdict().items() if value is None}
        figures.update(slowest_read_s=max(reads_s), lacking=sorted(lacking))
        assert info.uuid.startswith("GPU-")
        assert reading.sm_clock_mhz is None or 0 <= reading.sm_clock_mhz < 5000
        assert reading.temperature_c is None or 0 < reading.temperature_c < 120
        if info.has_limit_range:
            assert info.min_limit_w <= reading.limit_w <= info.max_limit_w
            assert 0 < reading.power_w < 1.5 * info.max_limit_w


def test_the_energy_counters_period(busy_gpu, figures):
    readings, end_s = [read_energy(busy_gpu)], time.monotonic() + RUN_S
    while time.monotonic() < end_s:
        time.sleep(0.0005)
        readings.append(read_energy(busy_gpu))
    changes_s = [later[0] for earlier, later in pairwise(readings) if later[1] != earlier[1]]
    figures["call_s"] = statistics.median(reading[2] for reading in readings)
    # A period that is no longer than this is only an upper bound.
    figures["polled_every_s"] = RUN_S / len(readings)
    assert all(later[1] >= earlier[1] for earlier, later in pairwise(readings))
    assert len(changes_s) > 1, "the counter does not move on a busy GPU"
    figures["period_s"] = statistics.median(b - a for a, b in pairwise(changes_s))


def test_the_energy_counters_bias_when_polled(busy_gpu, figures):
    """Against the power readings over the same time: below 0, the counter reads low."""
    for every_s in (0.01, 0.1, 1.0):
        first, powers_w = read_energy(busy_gpu), []
        while not powers_w or time.monotonic() < first[0] + 3 * RUN_S:
            time.sleep(every_s)
            last = read_energy(busy_gpu)
            powers_w.append(pynvml.nvmlDeviceGetPowerUsage(busy_gpu) / 1000)
        counted_w = (last[1] - first[1]) / (last[0] - first[0])
        figures[f"bias_every_{every_s:g}_s"] = counted_w / statistics.mean(powers_w) - 1
        assert counted_w > 0
    figures["power_w"] = statistics.mean(powers_w)
