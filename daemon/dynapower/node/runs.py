"""Which GPUs a job from outside Slurm may have."""

from collections.abc import Sequence

from dynapower.errors import DynaPowerError
from dynapower.node.job import Job
from dynapower.node.station import GpuStatus


class Conflict(DynaPowerError):
    pass


def free_gpus(wanted: Sequence[str], gpus: Sequence[GpuStatus], jobs: Sequence[Job]) -> list[str]:
    if any(not job.uuids for job in jobs):
        raise Conflict("a Slurm job is here whose GPUs are not known. Try again later")
    taken = {uuid for job in jobs for uuid in job.uuids}
    uuids = list(dict.fromkeys(_uuid_of(item, gpus) for item in wanted))
    uuids = uuids or [gpu.info.uuid for gpu in gpus if gpu.info.uuid not in taken]
    if not uuids or taken.intersection(uuids):
        what = "a GPU that was asked for" if uuids else "every GPU"
        raise Conflict(f"{what} belongs to another job. See `dynapower status`")
    return uuids


def _uuid_of(wanted: str, gpus: Sequence[GpuStatus]) -> str:
    infos, is_uuid = [gpu.info for gpu in gpus], wanted.startswith("GPU-")
    found = [i for i in infos if (i.uuid.startswith(wanted) if is_uuid else wanted == f"{i.index}")]
    if len(found) != 1:
        raise Conflict(f"{wanted[:50]!r} is not one GPU's index or UUID. See `dynapower status`")
    return found[0].uuid
