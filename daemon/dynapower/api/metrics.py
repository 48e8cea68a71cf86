"""What Prometheus scrapes. Anyone may read it, so it names no user and no kernel."""

from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from dynapower import __version__
from dynapower.api.health import Health
from dynapower.gpu.interface import THROTTLE_REASONS
from dynapower.node.job import Account
from dynapower.node.node import Node, State
from dynapower.node.station import GpuStatus

Labels = dict[str, str]


def _hertz(mhz: float | None) -> float | None:
    return None if mhz is None else mhz * 1e6


_GPU: dict[str, tuple[str, Callable[[GpuStatus], float | None]]] = {
    "up": ("Whether the GPU answers and can be put back.", lambda g: g.problem is None),
    "power_watts": ("Power drawn.", lambda g: g.reading.power_w),
    "energy_joules_total": ("Energy since the driver loaded.", lambda g: g.reading.energy_j),
    "power_limit_watts": ("The limit asked for.", lambda g: g.reading.limit_w),
    "enforced_power_limit_watts": ("The limit in force.", lambda g: g.reading.enforced_limit_w),
    "found_power_limit_watts": ("The limit that will be put back.", lambda g: g.found_limit_w),
    "min_power_limit_watts": ("The lowest limit possible.", lambda g: g.info.min_limit_w),
    "max_power_limit_watts": ("The highest limit possible.", lambda g: g.info.max_limit_w),
    "temperature_celsius": ("Core temperature.", lambda g: g.reading.temperature_c),
    "predicted_temperature_celsius": (
        "The peak that the thermal guard expects.",
        lambda g: g.predicted_temperature_c,
    ),
    "sm_clock_hertz": ("SM clock.", lambda g: _hertz(g.reading.sm_clock_mhz)),
    "memory_clock_hertz": ("Memory clock.", lambda g: _hertz(g.reading.memory_clock_mhz)),
    "clock_ceiling_hertz": ("The SM clock ceiling set.", lambda g: _hertz(g.decision.clock_mhz)),
    "utilization_ratio": ("Share of time with a kernel running.", lambda g: g.reading.utilization),
    "memory_utilization_ratio": (
        "Share of time with memory in use.",
        lambda g: g.reading.memory_utilization,
    ),
    "changes_total": ("Changes made to the limit or clock ceiling.", lambda g: g.changes),
}
_JOB: dict[str, tuple[str, Callable[[Account], float | None]]] = {
    "energy_joules_total": ("GPU energy measured on this node.", lambda job: job.energy_j),
    "kernel_launches_total": (
        "Kernels completed.",
        lambda job: job.launches if job.job.is_traced else None,
    ),
    "kernels": (
        "Distinct kernels running now.",
        lambda job: sum(s.kernel_count for s in job.stays.values()) if job.job.is_traced else None,
    ),
    "max_slowdown_ratio": (
        "The slowdown allowed.",
        lambda job: job.job.terms.policy.finite_slowdown,
    ),
    "estimated_slowdown_ratio": (
        "The slowdown so far, by the governor's estimate.",
        lambda job: found.slowdown if (found := job.estimated) else None,
    ),
    "estimated_saving_ratio": (
        "The share of energy saved so far, by the governor's estimate.",
        lambda job: found.saving if (found := job.estimated) else None,
    ),
}


class NodeCollector:
    def __init__(self, node: Node, health: Health) -> None:
        self._node, self._health = node, health

    def collect(self) -> Iterator[Metric]:
        yield _family("build_info", "The daemon's version.", [({"version": __version__}, 1)])
        yield _family(
            "config_last_reload_successful",
            "0 while the file on disk is refused, and the last good one is in use.",
            [({}, self._health.is_config_good)],
        )
        is_dry_run = self._node.config.site.dry_run
        yield _family("dry_run", "1 while the site lets no GPU be changed.", [({}, is_dry_run)])
        yield _family(
            "probe_refusals_total",
            "Probe connections turned away or dropped.",
            [({}, self._health.refused_probes)],
        )
        states = (({"state": state}, state == self._node.state) for state in get_args(State))
        yield _family("state", "Whether the daemon is running, paused or disabled.", states)
        is_good = not self._node.records.problems
        yield _family("records_up", "0 while a database cannot be used.", [({}, is_good)])
        yield from _gpu_families(self._node.gpus())
        yield from _job_families(self._node.accounts())


def _gpu_families(gpus: list[GpuStatus]) -> Iterator[Metric]:
    identities = (
        {"uuid": g.info.uuid, "name": g.info.name, "index": str(g.info.index)} for g in gpus
    )
    yield _family("gpu_info", "The GPU's model and NVML index.", ((i, 1) for i in identities))
    for name, (meaning, read) in _GPU.items():
        yield _family(f"gpu_{name}", meaning, (({"uuid": g.info.uuid}, read(g)) for g in gpus))
    throttles = (
        ({"uuid": g.info.uuid, "reason": reason}, reason in g.reading.throttle_reasons)
        for g in gpus
        if g.reading.throttle_reasons is not None
        for reason in THROTTLE_REASONS.values()
    )
    yield _family("gpu_throttled", "Whether this holds the clock down.", throttles)
    causes = (
        ({"uuid": g.info.uuid, "cause": g.decision.cause, "phase": g.decision.phase or ""}, 1)
        for g in gpus
    )
    yield _family("gpu_decision_info", "The reason for the limit, and the phase.", causes)


def _job_families(jobs: list[Account]) -> Iterator[Metric]:
    places = (
        ({"job_id": each.job.id, "uuid": uuid, "policy": each.job.terms.policy.name}, 1)
        for each in jobs
        for uuid in each.stays
    )
    yield _family("job_info", "Joins a job to its GPUs.", places)
    for name, (meaning, read) in _JOB.items():
        yield _family(f"job_{name}", meaning, (({"job_id": j.job.id}, read(j)) for j in jobs))


def _family(name: str, meaning: str, samples: Iterable[tuple[Labels, float | None]]) -> Metric:
    name = f"dynapower_{name}"
    family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(name, meaning)
    for labels, value in samples:
        if value is not None:
            family.add_sample(name, labels, float(value))
    return family
