"""The demo's node: two simulated GPUs run one program, under `balanced` and under `off`."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dynapower.api.service import Service
from dynapower.cli.client import Client
from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import FixedGpus
from dynapower.kernels.mix import Kernel
from dynapower.node.clock import Clock
from dynapower.policy.config import load_config
from dynapower.policy.schema import Daemon
from dynapower.sim.live import LiveGpu
from dynapower.sim.machine import Machine
from dynapower.sim.scenarios import IDLE_W, PROBE_COST_S
from dynapower.sim.work import Activity, Launches, Stretch, in_turn, modelled_physics

SPEED, PHASE_S, SITE_LIMIT_W = 10.0, 60.0, 650.0
POLICIES = ("balanced", "off")
_WORK = {
    "compute-bound": (640, 0.85, {"matrix_multiply": 0.85, "bias_and_activation": 0.15}),
    "memory-bound": (560, 0.15, {"stencil_sweep": 0.7, "gather_rows": 0.3}),
}
_LAUNCHES_PER_S = 1000


class Frame(NamedTuple):
    elapsed_s: float
    # What the managed job is really doing.
    activity: str
    gpus: list[dict[str, Any]]


class DemoNode:
    def __init__(self, gpus: list[LiveGpu], socket: Path, work_s: float) -> None:
        self._gpus, self._socket, self.work_s = gpus, socket, work_s
        self._client = Client(str(socket))
        self._machines: list[Machine] = []

    def watch(self) -> Iterator[Frame]:
        self._machines = [self._start_job(gpu) for gpu in self._gpus]
        managed = self._machines[0]
        while activity := managed.activity:
            yield Frame(managed.elapsed_s, activity.name, self._client.call("GET", "/v1/gpus"))
            time.sleep(0.1)

    def finish(self) -> dict[str, Any]:
        summary = self._hook("task-epilog", self._gpus[0]).stderr.splitlines()
        while not all(machine.is_done for machine in self._machines):
            time.sleep(0.05)
        for gpu in self._gpus:
            self._hook("epilog", gpu)
        managed, unmanaged = self._machines
        energy_j, unmanaged_j = (machine.devices[0].energy_j for machine in self._machines)
        return {
            "level": "simulated",
            "elapsed_s": managed.elapsed_s,
            "energy_j": energy_j,
            "unmanaged_elapsed_s": unmanaged.elapsed_s,
            "unmanaged_energy_j": unmanaged_j,
            "saving": 1 - energy_j / unmanaged_j,
            "slowdown": managed.elapsed_s / unmanaged.elapsed_s - 1,
            "found_limit_w": SITE_LIMIT_W,
            "final_limit_w": self._gpus[0].read().limit_w,
            "summary": summary,
        }

    def _start_job(self, gpu: LiveGpu) -> Machine:
        if problem := self._hook("prolog", gpu).stderr:
            raise DynaPowerError(f"the demo's prolog failed: {problem}")
        lines = self._hook("task-prolog", gpu).stdout.splitlines()
        prefix = "export DYNAPOWER_PROBE_SOCKET="
        probe = next((line.removeprefix(prefix) for line in lines if line.startswith(prefix)), None)
        turns = [Stretch(_activity(name, bool(probe)), PHASE_S) for name in _WORK]
        return gpu.start(in_turn(turns, self.work_s), probe)

    def _hook(self, name: str, gpu: LiveGpu) -> subprocess.CompletedProcess[str]:
        index = gpu.info.index
        ours = ("SLURM", "CUDA_INJECTION", "DYNAPOWER_")
        environ = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
        environ |= {
            "DYNAPOWER_SOCKET": str(self._socket),
            "SLURM_JOB_ID": str(1001 + index),
            "SLURM_JOB_UID": str(os.geteuid()),
            "SLURM_JOB_GPUS": str(index),
            "SLURM_JOB_COMMENT": f"dynapower:{POLICIES[index]}",
        }
        command = [sys.executable, "-P", "-m", "dynapower.cli.hook", name]
        return subprocess.run(command, env=environ, capture_output=True, text=True)


def _activity(name: str, is_traced: bool) -> Activity:
    draw_w, sensitivity, shares = _WORK[name]
    rate = _LAUNCHES_PER_S / len(shares)
    launches = [Launches(Kernel(kernel, 1024, 256), rate, shares[kernel]) for kernel in shares]
    tracing = _LAUNCHES_PER_S * PROBE_COST_S * is_traced
    physics = modelled_physics(draw_w, IDLE_W, sensitivity)
    return Activity(name, physics, launches, tracing=tracing, idle_w=IDLE_W)


@contextmanager
def started(seconds: float) -> Iterator[DemoNode]:
    clock, stopping = Clock(SPEED), threading.Event()
    gpus = [LiveGpu(index, clock, SITE_LIMIT_W) for index in range(len(POLICIES))]

    def keep_going(service: Service) -> None:
        while not stopping.is_set():
            for gpu in gpus:
                gpu.advance()
            service.poll(0.004)

    # A socket's path must be short, which TMPDIR may not be.
    parent = "/tmp" if len(tempfile.gettempdir()) > 60 else None
    with tempfile.TemporaryDirectory(prefix="dynapower-", dir=parent) as folder:
        place = {"state_dir": folder, "socket": f"{folder}/api.sock"}
        daemon = Daemon.model_validate({**place, "listen": "off", "gpu_order": "minor"})
        with Service(
            replace(load_config(None), daemon=daemon), partial(FixedGpus, gpus), clock
        ) as service:
            thread = threading.Thread(target=keep_going, args=(service,))
            thread.start()
            try:
                yield DemoNode(gpus, daemon.socket, seconds * SPEED)
            finally:
                stopping.set()
                thread.join()
