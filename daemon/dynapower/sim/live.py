"""A simulated GPU that runs against a clock, for the real daemon to manage."""

import socket
import threading
import uuid
from dataclasses import replace

from dynapower.gpu.interface import GpuError, GpuInfo, Reading
from dynapower.kernels.mix import Mix
from dynapower.kernels.wire import Batch, Encoder
from dynapower.models.ladder import Setting
from dynapower.node.clock import Clock
from dynapower.sim.machine import Device, Machine
from dynapower.sim.scenarios import CEILING_W, FLOOR_W, IDLE_W
from dynapower.sim.sensors import TICK_S
from dynapower.sim.work import Program

_AT_REST = Reading(IDLE_W, sm_clock_mhz=210, throttle_reasons=("idle",))


class LiveGpu:
    """Someone must call `advance` often. The job's kernels go to the probe socket, if given."""

    def __init__(self, index: int, clock: Clock, limit_w: float = CEILING_W) -> None:
        identity = f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'simulated {index}')}"
        self.info = GpuInfo(identity, "Simulated GPU", index, index, None, FLOOR_W, CEILING_W)
        self._clock, self._lock = clock, threading.Lock()
        self._limit_w, self._reading = limit_w, _AT_REST
        self.machine: Machine | None = None
        self._started_s = 0.0
        self._probe: socket.socket | None = None
        self._encoder = Encoder()

    def read(self) -> Reading:
        return replace(self._reading, limit_w=self._limit_w, enforced_limit_w=self._limit_w)

    def set_limit(self, watts: float) -> None:
        with self._lock:
            self._limit_w = watts
            if self.machine:
                self.machine.ask(self.machine.devices[0], Setting(watts))

    def set_clock_ceiling(self, mhz: int | None) -> None:
        raise GpuError("this simulated GPU has no clock control")

    def start(self, program: Program, probe_socket: str | None) -> Machine:
        if probe_socket:
            self._probe, self._encoder = (
                socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET),
                Encoder(),
            )
            self._probe.connect(probe_socket)
        with self._lock:
            self._started_s = self._clock.now()
            device = Device(Setting(self._limit_w), self.info.uuid, has_probe=bool(probe_socket))
            self.machine = Machine(program, [device], self._started_s)
            return self.machine

    def advance(self) -> None:
        mixes: list[Mix] = []
        with self._lock:
            machine = self.machine
            while machine and machine.elapsed_s + TICK_S <= self._clock.now() - self._started_s:
                (seen,) = machine.tick()
                mixes += seen.mixes
                self._reading = Reading(seen.power_w, sm_clock_mhz=seen.clock_mhz)
                if machine.is_done:
                    self.machine = machine = None
                    self._reading = _AT_REST
        for mix in mixes if self._probe else ():
            start_s, end_s = map(self._clock.to_wall, (mix.start_s, mix.end_s))
            self._send(Batch(self.info.uuid, start_s, end_s, mix.usage))
        if self._probe and not self.machine:
            self._probe.close()
            self._probe = None

    def _send(self, batch: Batch) -> None:
        for message in self._encoder.encode(batch):
            try:
                if self._probe:
                    self._probe.send(message, socket.MSG_DONTWAIT)
            except OSError:
                return  # as with the real probe, the job runs on
