"""The GPU that Slurm gives a job is the one that the daemon would steer."""

import os
from collections.abc import Iterator, Sequence

from dynapower.cli.doctor.finding import Finding, fault, ok, skipped, warning
from dynapower.cli.doctor.survey import Survey
from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import GpuInfo
from dynapower.node.gpu_order import SlurmGpus, minors_in
from dynapower.policy.schema import GpuOrder


def check(survey: Survey) -> Iterator[Finding]:
    gpus = [gpu.info for gpu in survey.gpus]
    if not gpus or survey.slurm.conf is None or survey.daemon is None:
        yield skipped("Comparing needs GPUs, Slurm's configuration and ours.")
        return
    order = survey.daemon.gpu_order
    try:
        minors = minors_in(survey.slurm.gres_report)
    except DynaPowerError as error:
        yield _unanswered(order, error)
        return
    by_minor = {gpu.minor: gpu for gpu in gpus}
    meant = [by_minor.get(minor) for minor in minors]
    rows = [
        {
            "position": position,
            "minor": minor,
            "index": gpu.index if gpu else None,
            "uuid": gpu.uuid if gpu else None,
        }
        for position, (minor, gpu) in enumerate(zip(minors, meant, strict=True))
    ]
    if absent := [f"/dev/nvidia{minor}" for minor in minors if minor not in by_minor]:
        cure = "Correct gres.conf, or bring that GPU back."
        yield fault(f"Slurm hands out {', '.join(absent)}, which NVML does not list.", cure, rows)
    elif order != "slurm" and not _agrees(gpus, order, meant):
        yield fault(
            f"gpu_order: {order} disagrees with `slurmd -G`: one job's limit would slow another.",
            "Set daemon.gpu_order to slurm, and restart the daemon.",
            rows,
        )
    else:
        yield ok(f"gpu_order: {order} agrees with `slurmd -G`.", rows)


def _agrees(gpus: Sequence[GpuInfo], order: GpuOrder, meant: Sequence[GpuInfo | None]) -> bool:
    try:
        taken = SlurmGpus(gpus, order).uuids(f"0-{len(meant) - 1}", "", "")
    except DynaPowerError:
        return False
    return taken == [gpu.uuid for gpu in meant if gpu]


def _unanswered(order: GpuOrder, error: DynaPowerError) -> Finding:
    why = f"Slurm's numbering is unknown: {error}."
    if os.geteuid():
        return skipped(why, "Run as root.")
    cure = "Make `slurmd -G` list the GPUs. If slurmd runs with -N, set SLURMD_NODENAME here."
    if order == "slurm":
        return fault(f"{why} Jobs are left alone.", cure)
    return warning(f"{why} gpu_order: {order} is taken on trust.", cure)
