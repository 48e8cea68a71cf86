"""What an administrator's override comes to on one GPU."""

from dynapower.control.decision import Decision
from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import GpuInfo, Reading
from dynapower.node.orders import Override
from dynapower.node.steering import Bounds
from dynapower.policy.units import Limit, UnitError


class Unsteerable(DynaPowerError):
    pass


def watts_for(limit: Limit, info: GpuInfo, reading: Reading) -> float:
    """Refuses what this GPU could never be set to."""
    low_w, high_w = info.min_limit_w, info.max_limit_w
    if reading.is_mig:
        raise Unsteerable("this GPU is under MIG, and is only observed")
    if not (low_w and high_w and info.has_limit_range):
        raise Unsteerable("this GPU's limit cannot be changed")
    if not low_w <= limit.watts(high_w) <= high_w:
        raise UnitError(f"{limit} is outside this GPU's range of {low_w:.0f} to {high_w:.0f} W")
    return limit.watts(high_w)


def decision_of(override: Override, bounds: Bounds) -> Decision:
    """It stays under the site's ceilings. A job's own cap is part of what it replaces."""
    wanted_w = override.power_limit_w
    limit_w = min(max(wanted_w, bounds.floor_w), bounds.site_w)
    reason = f"{limit_w:.0f} W: an administrator's override"
    if wanted_w > bounds.site_w:
        what = "the limit found" if limit_w == bounds.found_w else "the site's max_power_limit"
        reason += f" asks for {wanted_w:.0f} W, which is above {what}"
    elif wanted_w < limit_w:
        reason += f" asks for {wanted_w:.0f} W, which is below the site's min_power_limit"
    return Decision(limit_w, "override", f"{reason}.")
