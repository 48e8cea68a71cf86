"""Which GPUs Slurm means. Its positions are neither NVML's indices nor minor numbers."""

import re
import threading
import time
from collections.abc import Collection, Sequence

from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import GpuInfo
from dynapower.node.slurm import ask
from dynapower.policy.schema import GpuOrder
from dynapower.text import printable

ANSWER_LASTS_S = 60.0
MOST_GPUS = 256

_GRES_LINE = re.compile(r"Gres Name=gpu .*?\bCount=(\d+) .*?\bFile=(\S+)")
_DEVICE_FILE = re.compile(r"/nvidia(?:(\d+)|\[([\d,-]+)\])(?=,|$)")
_CURE = "Set daemon.gpu_order to minor or pci, whichever gres.conf follows"


class SlurmGpus:
    def __init__(self, gpus: Sequence[GpuInfo], order: GpuOrder) -> None:
        self._gpus, self._order = gpus, order
        self._lock = threading.Lock()
        self._answers: dict[tuple[str, str], tuple[float, list[int]]] = {}
        self._under_mig: Collection[str] = ()

    def see(self, gpus: Sequence[GpuInfo], under_mig: Collection[str]) -> None:
        self._gpus, self._under_mig = gpus, under_mig

    def uuids(self, listed: str, node: str, slurm_conf: str) -> list[str]:
        """`listed` is SLURM_JOB_GPUS. This may run `slurmd -G`, which can take seconds."""
        found = []
        for item in listed.replace(",", " ").split():
            if item.startswith("GPU-"):
                found.append(next((gpu.uuid for gpu in self._gpus if gpu.uuid == item), None))
                continue
            uuids = self._by_position(node, slurm_conf)
            found += [uuids[at] if at < len(uuids) else None for at in _numbers(item)]
        if None in found:
            cure = ". With MIG, set daemon.gpu_order to slurm" if self._under_mig else ""
            raise DynaPowerError(
                f"NVML does not list all of Slurm's GPUs {printable(listed)}{cure}"
            )
        return list(dict.fromkeys(uuid for uuid in found if uuid))

    def _by_position(self, node: str, slurm_conf: str) -> Sequence[str | None]:
        gpus = self._gpus
        by_minor = {gpu.minor: gpu.uuid for gpu in gpus}
        if self._order == "slurm":
            return [by_minor.get(minor) for minor in self._minors(node, slurm_conf)]
        # With a GPU missing, those after it would each be taken for a neighbour.
        if any((gpu.driver_count or 0) > len(gpus) for gpu in gpus):
            raise DynaPowerError("a GPU is missing from NVML, so positions cannot be trusted")
        if self._order == "pci":
            uuids = [gpu.uuid for gpu in sorted(gpus, key=lambda g: (g.pci_bus_id or "", g.index))]
        else:
            uuids = [by_minor[minor] for minor in sorted(m for m in by_minor if m is not None)]
        # Each MIG instance has a position of its own, which moves all that follow.
        first_mig = next(
            (at for at, uuid in enumerate(uuids) if uuid in self._under_mig), len(uuids)
        )
        return uuids[: first_mig + 1]

    def _minors(self, node: str, slurm_conf: str) -> list[int]:
        with self._lock:
            asked_s, minors = self._answers.get((node, slurm_conf), (-ANSWER_LASTS_S, []))
            if not minors or time.monotonic() - asked_s > ANSWER_LASTS_S:
                minors = minors_in(_ask_slurmd(node, slurm_conf))
                self._answers[node, slurm_conf] = (time.monotonic(), minors)
            return minors


def minors_in(report: str) -> list[int]:
    """The minor number at each position, from the output of `slurmd -G`."""
    minors = []
    for count, files in _GRES_LINE.findall(report):
        named = [n for one, many in _DEVICE_FILE.findall(files) for n in _numbers(one or many)]
        if len(named) != int(count):
            raise DynaPowerError(f"`slurmd -G` names the GPU files {printable(files)}. {_CURE}")
        minors += named
    if not minors:
        last_line = printable(report.strip().rpartition("\n")[2])
        raise DynaPowerError(f"`slurmd -G` lists no GPU files ({last_line}). {_CURE}")
    return minors


def _numbers(ranges: str) -> list[int]:
    numbers: list[int] = []
    for part in ranges.split(","):
        found = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part, re.ASCII)
        if not found or int(found[2] or found[1]) >= MOST_GPUS:
            raise DynaPowerError(f"{printable(part, 50)!r} is not a GPU's position or UUID")
        numbers += range(int(found[1]), int(found[2] or found[1]) + 1)
    return numbers


def _ask_slurmd(node: str, slurm_conf: str) -> str:
    try:
        return ask(["slurmd", "-G", *(["-N", node] if node else [])], slurm_conf).stdout
    except DynaPowerError as error:
        raise DynaPowerError(f"{error}. Mend that for the daemon. Or: {_CURE}") from error
