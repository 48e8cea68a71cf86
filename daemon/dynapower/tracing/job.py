"""The job that this process belongs to, as the daemon knows it."""

import os
import shlex
import sys
from pathlib import PurePath
from uuid import UUID

from dynapower.cli.client import Client
from dynapower.cli.surroundings import JOB, job_ids
from dynapower.errors import DynaPowerError
from dynapower.text import printable
from dynapower.tracing.driver import visible_uuids

# CUPTI's 2 us, cupti-python's records and our sums, and a margin. docs/python.md has the figures.
COST_PER_LAUNCH_S = 5e-6

# The run that `trace()` started, which a forked child is in too.
own_run_id: str | None = None


def enclosing_id() -> str | None:
    """Where it is set, DYNAPOWER_JOB says which component of a heterogeneous job this is."""
    ids, own = job_ids(os.environ), os.environ.get(JOB)
    return own if own in ids else next(iter(ids), None)


def start_run(client: Client, policy: str, gpus: list[str] | None) -> str:
    if gpus == []:
        raise DynaPowerError("`gpus` is empty")
    wanted = gpus or _visible(client)
    return str(client.call("POST", "/v1/runs", {"policy": policy, "gpus": wanted})["id"])


def start_task(client: Client, job_id: str) -> tuple[str, list[str]]:
    """The probe's socket, or nothing if the job is not to be traced; and the daemon's notices."""
    command = sys.orig_argv or ["python"]
    application = os.environ.get("DYNAPOWER_APPLICATION") or PurePath(command[0]).name
    task = {
        "work": printable(shlex.join(command)),
        "application": printable(application),
        "may_trace": not is_declined(),
        "cost_per_launch_s": COST_PER_LAUNCH_S,
    }
    answer = client.call("POST", f"/v1/jobs/{job_id}/tasks", task)
    return answer["environment"].get("DYNAPOWER_PROBE_SOCKET", ""), answer["notices"]


def is_declined() -> bool:
    return os.environ.get("DYNAPOWER_PROBE", "").lower() in ("0", "false", "no", "off")


def _visible(client: Client) -> list[str]:
    """With none, the daemon gives the run every free GPU."""
    if uuids := visible_uuids():
        return [f"GPU-{UUID(bytes=uuid)}" for uuid in uuids]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    wanted = (listed or "").replace(",", " ").split()
    if listed is not None and wanted in ([], ["-1"]):
        raise DynaPowerError("no GPU is visible to this process")
    # CUDA numbers the fastest GPU first, and NVML goes by the bus. Among equals they agree.
    if (
        any(map(str.isdigit, wanted))
        and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
        and len({gpu["name"] for gpu in client.call("GET", "/v1/gpus")}) > 1
    ):
        raise DynaPowerError(
            "this node's GPUs differ, so the numbers in CUDA_VISIBLE_DEVICES are ambiguous. "
            "Give `gpus`, or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
        )
    return wanted
