"""The few lines that end a job's output."""

import math

from dynapower.node.job import Account, Ending, Estimated
from dynapower.node.tenancy import Hold

_HELD: dict[Hold, str] = {
    "shared": (
        "Not steered for {}, while the GPU was shared. "
        "The energy of that time is an estimate: an even split between its jobs."
    ),
    "profiled": "At full power for {}, while it was being profiled.",
    "pinned": "At full power for {}, since it sets its own clocks with --gpu-freq.",
    "suspended": "Suspended for {}, which earns no budget.",
    "thermal": "The thermal guard held it for {}. That cost at most {}, apart from the budget.",
    "enforced": "Not steered for {}, while firmware or the BMC enforced a lower limit.",
    "absent": "Not steered for {}, while the daemon was down or paused, or a GPU was failing.",
}
_ENDINGS: dict[Ending | None, str] = {
    "missed": "Its end was not reported, so the figures run to when that was noticed.",
    "absent": "The daemon was down at its end, so the figures run to the last that were saved.",
    "reboot": "The node rebooted, so the figures run to the last that were saved.",
    "disabled": "DynaPower was disabled while it ran, so the figures stop there.",
}


def summary(account: Account) -> list[str]:
    job = account.job
    policy = account.policy
    if policy.mode == "off":
        return []
    lines = [_measured(account) if account.stays else f"Job {job.id}, policy {policy.name}."]
    lowest = [stay.lowest_limit_w for stay in account.stays.values() if stay.lowest_limit_w]
    has_fixed = policy.power_limit or any(phase.power_limit for phase in policy.phases)
    if estimated := account.estimated:
        scope = " by the phases with a budget" if has_fixed else ""
        lines.append(_estimated(estimated, scope, policy.finite_slowdown))
    if lowest and (has_fixed or not estimated):
        lines.append(f"Limited to as little as {min(lowest):.0f} W.")
    if estimated and account.cannot_afford_tracing:
        lines.append(
            f"Tracing its kernels cost about {estimated.probe_slowdown:.1%}, which is more than "
            "the budget. This work will not be traced next time."
        )
    if job.is_traced and not account.launches and estimated and not (job.notices or account.held_s):
        lines.append("No kernel records arrived.")
    heat = _duration(math.ceil(account.heat_lost_s))
    lines += [_HELD[hold].format(_duration(s), heat) for hold, s in account.held_s.items()]
    lines += [_ENDINGS[job.ending]] if job.ending in _ENDINGS else []
    reasons = (stay.stand_down for stay in account.stays.values() if stay.stand_down)
    return [*lines, *dict.fromkeys(reasons), *job.notices]


def _measured(account: Account) -> str:
    job, energy_j, count = account.job, account.energy_j, len(account.stays)
    where = f"{count} GPU{'s' if count > 1 else ''}"
    if job.node_count > 1:
        where += f" of 1 of its {job.node_count} nodes"
    start = f"Job {job.id}, policy {account.policy.name}:"
    if energy_j is None:
        return f"{start} {_duration(account.elapsed_s)} on {where}. Power cannot be measured there."
    mean_w = energy_j / count / max(account.elapsed_s, 1e-3)
    return (
        f"{start} {_energy(energy_j)} of GPU energy measured in {_duration(account.elapsed_s)} "
        f"on {where} (mean {mean_w:.0f} W{' each' if count > 1 else ''})."
    )


def _estimated(found: Estimated, scope: str, budget: float | None) -> str:
    if found.is_bound:
        slower = f"at most {found.slowdown + found.slowdown_margin:.1%} slower by the SM clock"
    else:
        slower = f"{found.slowdown:.1%} +/- {found.slowdown_margin:.1%} slower"
    allowed = "" if budget is None else f" ({budget * 100:g}% allowed)"
    saved = f"{found.saving:.1%} +/- {found.saving_margin:.1%} energy saved{scope}"
    return f"Estimated: {saved}, {slower}{allowed}."


def _energy(joules: float) -> str:
    watt_hours = joules / 3600
    return f"{watt_hours / 1000:.2f} kWh" if watt_hours >= 1000 else f"{watt_hours:.2f} Wh"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
