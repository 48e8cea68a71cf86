"""Which GPUs Slurm means. Its positions are neither NVML's indices nor minor numbers."""

import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Sequence

from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import GpuInfo
from dynapower.policy.schema import GpuOrder
from dynapower.text import printable

ASK_WITHIN_S, ANSWER_LASTS_S = 20.0, 60.0
MOST_GPUS = 256

_GRES_LINE = re.compile(r"Gres Name=gpu .*?\bCount=(\d+) .*?\bFile=(\S+)")
_DEVICE_FILE = re.compile(r"/nvidia(?:(\d+)|\[([\d,-]+)\])(?=,|$)")
_CURE = "Set daemon.gpu_order to minor or pci, whichever gres.conf follows"


class SlurmGpus:
    def __init__(self, gpus: Sequence[GpuInfo], order: GpuOrder) -> None:
        self._gpus, self._order = gpus, order
        self._lock = threading.Lock()
        self._answers: dict[tuple[str, str], tuple[float, list[int]]] = {}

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
            raise DynaPowerError(f"NVML does not list all of Slurm's GPUs {printable(listed)}")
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
            return [gpu.uuid for gpu in sorted(gpus, key=lambda g: (g.pci_bus_id or "", g.index))]
        return [by_minor[minor] for minor in sorted(m for m in by_minor if m is not None)]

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
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/local/sbin", "/usr/sbin"])
    slurmd = shutil.which("slurmd", path=search)
    if slurmd is None:
        raise DynaPowerError(f"slurmd is not on the daemon's PATH. Add it there. Or: {_CURE}")
    try:
        return subprocess.run(
            [slurmd, "-G", *(["-N", node] if node else [])],
            env=os.environ | ({"SLURM_CONF": slurm_conf} if slurm_conf else {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=ASK_WITHIN_S,
            text=True,
            errors="replace",
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DynaPowerError(f"`slurmd -G` failed: {error}. {_CURE}") from error
