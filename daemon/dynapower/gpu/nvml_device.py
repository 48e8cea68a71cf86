"""One GPU through pynvml. Any call here may hang, so this runs only in the child process."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import pynvml as nvml

from dynapower.gpu.interface import THROTTLE_REASONS, GpuError, GpuInfo, Reading

# The energy counter reads low when polled faster than this. The rest is not needed sooner.
SLOW_READINGS_EVERY_S = 1.0
_ABSENT = (
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    nvml.NVML_ERROR_NO_PERMISSION,
    nvml.NVML_ERROR_NO_DATA,
    nvml.NVML_ERROR_NOT_FOUND,
)


class NvmlDevice:
    def __init__(self, index: int) -> None:
        self._handle = nvml.nvmlDeviceGetHandleByIndex(index)
        low_mw, high_mw = (
            self._ask(nvml.nvmlDeviceGetPowerManagementLimitConstraints) or (None,) * 2
        )
        persistence = self._ask(nvml.nvmlDeviceGetPersistenceMode)
        pci = self._ask(nvml.nvmlDeviceGetPciInfo)
        self.info = GpuInfo(
            uuid=nvml.nvmlDeviceGetUUID(self._handle),
            name=nvml.nvmlDeviceGetName(self._handle),
            index=index,
            minor=self._ask(nvml.nvmlDeviceGetMinorNumber),
            pci_bus_id=pci and pci.busId,
            min_limit_w=_scaled(low_mw, 1000),
            max_limit_w=_scaled(high_mw, 1000),
            default_limit_w=_scaled(self._ask(nvml.nvmlDeviceGetPowerManagementDefaultLimit), 1000),
            clocks_mhz=self._supported_clocks(),
            driver_count=nvml.nvmlDeviceGetCount(),
            is_persistent=None if persistence is None else bool(persistence),
        )
        self._slow, self._slow_due_s = Reading(), 0.0

    def read(self) -> Reading:
        if time.monotonic() >= self._slow_due_s:
            self._slow = self._read_slow()
            self._slow_due_s = time.monotonic() + SLOW_READINGS_EVERY_S
        mask = self._ask(nvml.nvmlDeviceGetCurrentClocksEventReasons)
        if mask is None:
            mask = self._ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        return self._slow._replace(
            power_w=_scaled(self._ask(nvml.nvmlDeviceGetPowerUsage), 1000),
            sm_clock_mhz=self._ask(nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_SM),
            throttle_reasons=None if mask is None else _reasons(mask),
            limit_w=_scaled(self._ask(nvml.nvmlDeviceGetPowerManagementLimit), 1000),
            enforced_limit_w=_scaled(self._ask(nvml.nvmlDeviceGetEnforcedPowerLimit), 1000),
        )

    def set_limit(self, watts: float) -> None:
        low_w, high_w = self.info.min_limit_w, self.info.max_limit_w
        # The binding would wrap a huge number round into a valid one.
        if low_w is None or high_w is None or not low_w <= watts <= high_w:
            raise GpuError(f"{watts:g} W is outside this GPU's range")
        milliwatts = round(watts * 1000)
        nvml.nvmlDeviceSetPowerManagementLimit(self._handle, milliwatts)
        read_back = nvml.nvmlDeviceGetPowerManagementLimit(self._handle)
        if abs(read_back - milliwatts) > 500:
            raise GpuError(f"the limit reads {read_back / 1000:g} W after setting {watts:g} W")

    def set_clock_ceiling(self, mhz: int | None) -> None:
        if mhz is None:
            nvml.nvmlDeviceResetGpuLockedClocks(self._handle)
        else:
            nvml.nvmlDeviceSetGpuLockedClocks(
                self._handle, min(self.info.clocks_mhz, default=0), mhz
            )

    def _read_slow(self) -> Reading:
        rates = self._ask(nvml.nvmlDeviceGetUtilizationRates)
        temperature = self._ask(nvml.nvmlDeviceGetTemperatureV, nvml.NVML_TEMPERATURE_GPU)
        if temperature is None:
            temperature = self._ask(nvml.nvmlDeviceGetTemperature, nvml.NVML_TEMPERATURE_GPU)
        processes = self._ask(nvml.nvmlDeviceGetComputeRunningProcesses)
        mig = self._ask(nvml.nvmlDeviceGetMigMode)
        return Reading(
            is_mig=bool(mig and mig[0]),
            pids=None if processes is None else tuple(each.pid for each in processes),
            energy_j=_scaled(self._ask(nvml.nvmlDeviceGetTotalEnergyConsumption), 1000),
            temperature_c=temperature,
            memory_clock_mhz=self._ask(nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_MEM),
            utilization=_scaled(rates and rates.gpu, 100),
            memory_utilization=_scaled(rates and rates.memory, 100),
        )

    def _supported_clocks(self) -> tuple[int, ...]:
        memory = self._ask(nvml.nvmlDeviceGetSupportedMemoryClocks)
        clocks = memory and self._ask(nvml.nvmlDeviceGetSupportedGraphicsClocks, max(memory))
        return tuple(sorted(clocks or ()))

    def _ask(self, query: Callable[..., Any], *arguments: int) -> Any:
        try:
            return query(self._handle, *arguments)
        except nvml.NVMLError as error:
            if error.value in _ABSENT:
                return None
            raise


@cache
def _reasons(mask: int) -> tuple[str, ...]:
    return tuple(name for bit, name in THROTTLE_REASONS.items() if mask & bit)


def _scaled(value: int | None, divisor: int) -> float | None:
    return None if value is None else value / divisor
