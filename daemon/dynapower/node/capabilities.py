"""The controls that a job can ask for, and which of them a GPU has."""

from collections.abc import Sequence

from dynapower.gpu.interface import GpuInfo
from dynapower.node.steering import Terms
from dynapower.policy.schema import Global

# It rises when a control or an ask is added, or changes its meaning.
INTERFACE_VERSION = 1


def lacking(info: GpuInfo, site: Global, is_mig: bool = False) -> dict[str, str | None]:
    """For each control: why this GPU lacks it, or None if it has it."""
    power = None if info.has_limit_range else "this GPU's power limit cannot be changed"
    power = "MIG instances share one limit" if is_mig else power
    clock = None if info.clocks_mhz else "this GPU's clock cannot be set"
    clock = clock if site.allow_clock_control else "the site does not allow clock control"
    return {
        "power_limit": power,
        "clock_ceiling": clock or power,
        "energy_budget": power,
        "sm_concurrency": "NVML has no such control",
        "memory_bandwidth": "NVML has no such control",
    }


def ignored_controls(terms: Terms, gpus: Sequence[GpuInfo]) -> dict[str, str]:
    """Those that the job's terms set and one of its GPUs lacks, each with the reason."""
    return {
        control: why
        for info in gpus
        for control, why in lacking(info, terms.site).items()
        if why and (getattr(terms.policy, control) or (control == "power_limit" and terms.cap))
    }
