"""What can be seen of a simulated GPU: as little, as late and as noisily as on a real node."""

import math
import random
from collections import deque
from collections.abc import Sequence

from dynapower.control.decision import Observation
from dynapower.kernels.mix import Mix, Usage
from dynapower.sim.work import CLOCK_STEP_MHZ

TICK_S = 0.2
KERNEL_NOISE, POWER_NOISE = 0.02, 0.03
DRIFT, DRIFT_S = 0.01, 60.0
CLOCK_JITTER_MHZ = 8.0
LATEST_RECORDS_S = 1.0

_TICKS_PER_SECOND = round(1 / TICK_S)
_DRIFT_KEPT = math.exp(-1 / DRIFT_S)


class Sensors:
    def __init__(self, seed: str, has_probe: bool = True) -> None:
        self._draw = random.Random(f"sensors/{seed}")
        self._has_probe = has_probe
        self._drift = self._draw.gauss(0, DRIFT)
        self._ticks = self._draw.randrange(_TICKS_PER_SECOND)
        self._next_second()
        self._powers_w: deque[float] = deque(maxlen=_TICKS_PER_SECOND)
        self._on_the_way: deque[tuple[float, Mix]] = deque()
        self._reported_s: float | None = None

    def observe(self, now_s: float, usage: Usage, power_w: float, clock_mhz: float) -> Observation:
        """Takes a tick's truth. Launches must already be scaled by `apparent_speed`."""
        draw = self._draw
        self._powers_w.append(power_w * self._power_error)
        steps = round(draw.gauss(clock_mhz, CLOCK_JITTER_MHZ) / CLOCK_STEP_MHZ)
        waiting = self._on_the_way
        if usage and self._has_probe:
            mix = Mix(self._reported_s or now_s - TICK_S, now_s, usage)
            waiting.append((now_s + (LATEST_RECORDS_S - TICK_S) * draw.random(), mix))
            self._reported_s = now_s
        mixes: Sequence[Mix] = ()
        while waiting and waiting[0][0] <= now_s:
            mixes = [*mixes, waiting.popleft()[1]]
        self._ticks += 1
        if self._ticks % _TICKS_PER_SECOND == 0:
            self._next_second()
        mean_w = sum(self._powers_w) / len(self._powers_w)
        return Observation(now_s, mean_w, max(steps, 1) * CLOCK_STEP_MHZ, mixes)

    def _next_second(self) -> None:
        gauss = self._draw.gauss
        self._drift = self._drift * _DRIFT_KEPT + gauss(0, DRIFT * math.sqrt(1 - _DRIFT_KEPT**2))
        # Counts rise and durations fall by one factor, so neither can correct the other.
        self.apparent_speed = 1 + self._drift + gauss(0, KERNEL_NOISE)
        self._power_error = 1 + gauss(0, POWER_NOISE)
