"""Runs a simulated job on GPUs that wait for each other, a tick at a time."""

import math
import random
from collections import deque
from collections.abc import Sequence

from dynapower.control.decision import Controller, Decision, Observation
from dynapower.kernels.mix import Kernel, Usage
from dynapower.models.ladder import Setting
from dynapower.sim.sensors import TICK_S, Sensors
from dynapower.sim.work import Activity, Program

# How long a setting takes to take hold. Nobody has measured it.
DELAY_S = (0.2, 2.0)
ALL_REDUCE = Kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 16, 512)


class Device:
    """`share` is its part of the work, relative to the busiest GPU of the job."""

    def __init__(
        self,
        setting: Setting,
        seed: str,
        has_probe: bool = True,
        share: float = 1.0,
        delay_s: tuple[float, float] = DELAY_S,
    ) -> None:
        self.setting = self.asked = setting
        self.share, self._delay_s = share, delay_s
        self.sensors = Sensors(seed, has_probe)
        self._draw = random.Random(f"delays/{seed}")
        self.landing: deque[tuple[float, Setting]] = deque()
        self.energy_j = 0.0
        self.changes_s: list[float] = []
        self.power_w = self.clock_mhz = 0.0
        self.flows: list[tuple[Kernel, float, float]] = []

    def ask(self, elapsed_s: float, setting: Setting) -> None:
        if setting != self.asked:
            self.asked = setting
            lands_s = elapsed_s + self._draw.uniform(*self._delay_s)
            self.landing.append((max(lands_s, self.landing[-1][0] if self.landing else 0), setting))
            self.changes_s.append(elapsed_s)

    def work_at(self, activity: Activity, speed: float, has_peers: bool) -> None:
        """Works out the GPU's part while the job as a whole moves at `speed`."""
        pace = activity.pace(self.setting)
        busy = activity.load * self.share * speed / pace.speed
        self.clock_mhz = pace.clock_mhz
        self.power_w = activity.idle_w + (pace.power_w - activity.idle_w) * busy
        self.flows = [(k, rate * speed, share * busy) for k, rate, share in activity.launches]
        if has_peers and self.flows:
            self.flows.append((ALL_REDUCE, 50 * speed, 1.01 - busy))


class Machine:
    def __init__(self, program: Program, devices: Sequence[Device], start_s: float = 0.0) -> None:
        self._program, self.devices, self._start_s = program, devices, start_s
        self.elapsed_s = 0.0
        self._ticks = 0
        self.activity: Activity | None = None
        self._left_s = self._speed = 0.0
        self._lands_s = math.inf
        # [elapsed_s, limit_w, activity] of the first GPU, whenever either changes.
        self.timeline: list[tuple[float, float, str]] = []
        self._next_stretch()

    @property
    def is_done(self) -> bool:
        return self.activity is None

    def ask(self, device: Device, setting: Setting) -> None:
        device.ask(self.elapsed_s, setting)
        if device.landing:
            self._lands_s = min(self._lands_s, device.landing[0][0])

    def tick(self) -> list[Observation]:
        self._ticks += 1
        end_s = self._ticks * TICK_S
        usages: list[Usage] = [{} for _ in self.devices]
        before_j = [device.energy_j for device in self.devices]
        while self.elapsed_s < end_s and self.activity:
            finish_s = self.elapsed_s + self._left_s / self._speed
            until_s = min(end_s, finish_s, self._lands_s)
            seconds = until_s - self.elapsed_s
            for device, usage in zip(self.devices, usages, strict=True):
                _run(device, usage, seconds)
            self.elapsed_s = until_s
            self._left_s -= seconds * self._speed
            if until_s >= finish_s:
                self._next_stretch()
            elif until_s >= self._lands_s:
                self._land()
        now_s = self._start_s + end_s
        return [
            device.sensors.observe(now_s, usage, (device.energy_j - j) / TICK_S, device.clock_mhz)
            for device, usage, j in zip(self.devices, usages, before_j, strict=True)
        ]

    def _next_stretch(self) -> None:
        self.activity, self._left_s = self._program(self.elapsed_s) or (None, 0.0)
        self._retune()

    def _land(self) -> None:
        for device in self.devices:
            while device.landing and device.landing[0][0] <= self.elapsed_s:
                device.setting = device.landing.popleft()[1]
        self._lands_s = min((d.landing[0][0] for d in self.devices if d.landing), default=math.inf)
        self._retune()

    def _retune(self) -> None:
        activity, devices = self.activity, self.devices
        if activity is None:
            return
        speed = min(activity.pace(d.setting).speed / (activity.load * d.share) for d in devices)
        if activity.load < 1 or activity.tracing:
            speed = min(speed, 1 / (1 + activity.tracing))  # the host sets the pace
        self._speed = speed
        for device in devices:
            device.work_at(activity, speed, len(devices) > 1)
        entry = (self.elapsed_s, devices[0].setting.limit_w, activity.name)
        if not self.timeline or self.timeline[-1][1:] != entry[1:]:
            self.timeline.append(entry)


def _run(device: Device, usage: Usage, seconds: float) -> None:
    device.energy_j += device.power_w * seconds
    if seconds <= 0:
        return
    counted_s = seconds * device.sensors.apparent_speed
    for kernel, rate, busy in device.flows:
        before = usage.get(kernel, (0.0, 0.0))
        usage[kernel] = (before[0] + rate * counted_s, before[1] + busy * seconds)


def drive(machine: Machine, controllers: Sequence[Controller], ceiling_w: float) -> None:
    """Runs the job to its end, each GPU under its controller."""
    latest: list[Decision | None] = [None] * len(controllers)
    while True:
        observations = machine.tick()
        if machine.is_done:
            return
        for index, controller in enumerate(controllers):
            decision = controller.step(observations[index])
            if decision is not latest[index]:
                latest[index] = decision
                setting = Setting(decision.limit_w or ceiling_w, decision.clock_mhz)
                machine.ask(machine.devices[index], setting)
