"""What the rest of the product knows of a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from dynapower.errors import DynaPowerError

# By NVML's bit.
THROTTLE_REASONS = {
    0x1: "idle",
    0x4: "power_cap",
    0x8: "hardware_slowdown",
    0x10: "sync_boost",
    0x20: "software_thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
    0x100: "display",
    0x200: "board_limit",
    0x400: "reliability",
}


class GpuError(DynaPowerError):
    pass


class GpuRefusal(GpuError):
    """The driver turned the call down, so nothing has changed."""


@dataclass(frozen=True)
class GpuInfo:
    """What does not change while the driver runs. Only the UUID is the GPU's identity."""

    uuid: str
    name: str
    index: int
    minor: int | None = None
    pci_bus_id: str | None = None
    min_limit_w: float | None = None
    max_limit_w: float | None = None
    default_limit_w: float | None = None
    clocks_mhz: tuple[int, ...] = ()
    # The GPUs that the driver counts, with those that do not answer.
    driver_count: int | None = None
    is_persistent: bool | None = None

    @property
    def has_limit_range(self) -> bool:
        return (self.min_limit_w or 0) < (self.max_limit_w or 0)


class Reading(NamedTuple):
    """Whatever the card or the driver lacks is None."""

    power_w: float | None = None
    # Since the driver was loaded.
    energy_j: float | None = None
    temperature_c: float | None = None
    sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    utilization: float | None = None
    memory_utilization: float | None = None
    throttle_reasons: tuple[str, ...] | None = None
    # The limit that was asked for, and the one in force, which firmware may hold lower.
    limit_w: float | None = None
    enforced_limit_w: float | None = None
    is_mig: bool = False
    # The processes that compute on it.
    pids: tuple[int, ...] | None = None


class Gpu(Protocol):
    """Every call ends within a deadline, or raises GpuError. One caller at a time."""

    @property
    def info(self) -> GpuInfo: ...

    def read(self) -> Reading: ...

    def set_limit(self, watts: float) -> None:
        """Returns only once the new limit has been read back."""

    def set_clock_ceiling(self, mhz: int | None) -> None:
        """None lifts the ceiling. NVML cannot read one back."""


class Driver(Protocol):
    """The GPUs' driver, from when it is opened until it is let go of."""

    @property
    def gpus(self) -> Sequence[Gpu]: ...

    def mend(self, is_one_missed: bool) -> None:
        """Tries to reach the GPUs that fail, and adds those that are back. It may take long."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class FixedGpus:
    """A driver for GPUs that neither come nor go."""

    gpus: Sequence[Gpu]

    def mend(self, is_one_missed: bool) -> None:
        pass

    def close(self) -> None:
        pass
