"""The GPU layer, through real pynvml."""

import os
import signal

import pytest

from dynapower.gpu import nvml as nvml_module
from dynapower.gpu.interface import GpuError, GpuRefusal
from dynapower.gpu.nvml import Nvml
from tests.standins import rig as standin
from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def _on_the_standins(rig, monkeypatch):
    for name, value in rig.environment.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def nvml():
    with Nvml() as nvml:
        yield nvml


def test_gpus_are_described_and_read(rig, nvml):
    assert [(g.info.uuid, g.info.minor) for g in nvml.gpus] == [(g.uuid, g.minor) for g in rig.gpus]
    info, reading = nvml.gpus[0].info, nvml.gpus[0].read()
    assert (info.min_limit_w, info.max_limit_w, max(info.clocks_mhz)) == (200, 700, 1980)
    assert (reading.power_w, reading.limit_w, reading.temperature_c) == (80, 600, 33)
    assert (reading.sm_clock_mhz, reading.utilization, reading.throttle_reasons) == (
        345,
        0,
        ("idle",),
    )
    assert reading.energy_j >= 80_000


def test_settings_reach_only_their_gpu(rig, nvml):
    nvml.gpus[2].set_limit(312.5)
    nvml.gpus[1].set_clock_ceiling(1200)
    assert rig.limits_w == [600, 600, 312.5, 600]
    assert [gpu.ceiling_mhz for gpu in rig.gpus] == [0, 1200, 0, 0]
    nvml.gpus[1].set_clock_ceiling(None)
    assert rig.gpus[1].ceiling_mhz == 0


def test_what_a_card_lacks_is_absent(rig):
    rig.gpus[0].lacking = 0xF
    with Nvml() as nvml:
        info, reading = nvml.gpus[0].info, nvml.gpus[0].read()
    assert not info.has_limit_range
    assert {reading.power_w, reading.energy_j, reading.limit_w, reading.temperature_c} == {None}
    assert reading.sm_clock_mhz == 345


@pytest.mark.parametrize("watts", [199, 701, 2**32 / 1000 + 400])
def test_a_limit_out_of_range_is_not_sent(rig, nvml, watts):
    with pytest.raises(GpuError, match="outside"):
        nvml.gpus[0].set_limit(watts)
    assert rig.gpus[0].writes == 0


def test_a_limit_is_read_back(rig, nvml):
    rig.gpus[0].fault = standin.IGNORES_WRITES
    with pytest.raises(GpuError, match="reads 600 W after setting 300 W"):
        nvml.gpus[0].set_limit(300)


def test_a_lack_of_privilege_names_the_cure(rig, nvml):
    rig.node.root_uid = os.geteuid() + 1
    with pytest.raises(GpuRefusal, match="Run as root"):
        nvml.gpus[0].set_limit(300)


@pytest.mark.parametrize("fault", [standin.HUNG, standin.LOST])
def test_a_sick_gpu_holds_up_no_other_and_may_recover(rig, nvml, fault, monkeypatch):
    rig.gpus[0].fault = fault
    with monkeypatch.context() as patch, pytest.raises(GpuError):
        patch.setattr(nvml_module, "CALL_S", 0.2)
        nvml.gpus[0].read()
    assert nvml.gpus[1].read().power_w == 80
    rig.gpus[0].fault = standin.HEALTHY
    assert wait_for(lambda: _power_w(nvml.gpus[0])) == 80


def test_a_child_that_dies_is_replaced(nvml):
    child = nvml.gpus[0].process.child
    os.kill(child.pid, signal.SIGKILL)
    child.wait()
    nvml.mend()
    assert [_power_w(gpu) for gpu in nvml.gpus] == [80] * 4


def test_a_gpu_that_was_missing_is_found_without_disturbing_the_others(rig):
    rig.gpus[1].fault = standin.LOST
    with Nvml() as nvml:
        first = nvml.gpus[0].process
        rig.gpus[1].fault = standin.HEALTHY
        nvml.mend(is_one_missed=True)
        assert [gpu.process is first for gpu in nvml.gpus] == [True, True, True, False]
        assert (nvml.gpus[3].info.uuid, _power_w(nvml.gpus[3])) == (rig.gpus[1].uuid, 80)


def test_one_new_child_serves_a_driver_that_was_reloaded(rig, nvml):
    old = nvml.gpus[0].process
    rig.reload_driver()
    assert _power_w(nvml.gpus[0]) is None
    nvml.mend()
    assert [gpu.read().limit_w for gpu in nvml.gpus] == [700] * 4
    assert len({gpu.process for gpu in nvml.gpus}) == 1
    assert not old.is_alive


def test_children_are_not_started_without_limit(rig, nvml, monkeypatch):
    monkeypatch.setattr(nvml_module, "FIRST_RETRY_S", 500.0)
    rig.gpus[0].fault = standin.LOST
    assert _power_w(nvml.gpus[0]) is None
    starts = []
    monkeypatch.setattr(nvml, "_start", lambda: starts.append(1))
    for _ in range(20):
        nvml.mend()
    assert len(starts) == 1


def test_a_driver_that_is_not_loaded_is_named(monkeypatch):
    monkeypatch.delenv("STANDIN_STATE")
    with pytest.raises(GpuError, match="driver is not loaded"):
        Nvml()


def _power_w(gpu):
    try:
        return gpu.read().power_w
    except GpuError:
        return None
