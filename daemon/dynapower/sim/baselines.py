"""Reimplementations of two published methods, from their descriptions, to compare against.

They are not the authors' code. They get the observations that the governor gets.
"""

import math
from collections import deque
from collections.abc import Generator
from statistics import fmean
from typing import NamedTuple

from dynapower.control.decision import Decision, Observation
from dynapower.control.steady import Steady

Script = Generator[None, Observation, None]


class Window(NamedTuple):
    launches_per_s: float
    power_w: float


def _launches(seen: Observation) -> float:
    return sum(used[0] for mix in seen.mixes for used in mix.usage.values())


class _Search(Steady):
    """Follows a script that sets limits and measures, then holds the last limit."""

    def __init__(self, floor_w: float, ceiling_w: float) -> None:
        super().__init__(Decision(None, "reference", "Waiting to search."))
        self._floor_w, self._ceiling_w = floor_w, ceiling_w
        self._script: Script | None = None

    def step(self, seen: Observation) -> Decision:
        if self._script:
            try:
                self._script.send(seen)
            except StopIteration:
                self._script = None
        return self.decision

    def _follow(self, script: Script) -> None:
        next(script)
        self._script = script

    def _set(self, limit_w: float) -> None:
        self.decision = Decision(limit_w, "fixed", f"{limit_w:.0f} W.")

    def _measure(
        self, launches: float = 0.0, seconds: float = 0.0
    ) -> Generator[None, Observation, Window]:
        """Watches until that many launches and seconds have been reported."""
        counted = covered_s = 0.0
        powers_w = []
        while counted <= launches or covered_s < seconds - 1e-6:
            seen = yield
            counted += _launches(seen)
            covered_s += sum(mix.end_s - mix.start_s for mix in seen.mixes)
            powers_w.append(seen.power_w or 0.0)
        return Window(counted / covered_s, fmean(powers_w))


class Zeus(_Search):
    """Zeus's power limit optimiser with its slowdown selector (You, Chung, Chowdhury, 2023).

    A simulated job has no training loop, so a quarter of a second of work counts as a step.
    """

    STRIDE_W, STEP_S, WARM_UP_STEPS, MEASURED_STEPS = 25, 0.25, 10, 40

    def __init__(self, floor_w: float, ceiling_w: float, max_slowdown: float) -> None:
        super().__init__(floor_w, ceiling_w)
        self._follow(self._sweep(max_slowdown))

    def _sweep(self, max_slowdown: float) -> Script:
        step = (yield from self._measure()).launches_per_s * self.STEP_S
        rates = {}
        limit_w = self._ceiling_w
        while limit_w >= self._floor_w:
            self._set(limit_w)
            yield from self._measure(self.WARM_UP_STEPS * step)
            rates[limit_w] = (yield from self._measure(self.MEASURED_STEPS * step)).launches_per_s
            limit_w -= self.STRIDE_W
        slowest = rates[self._ceiling_w] / (1 + max_slowdown)
        self._set(min(limit for limit, rate in rates.items() if rate >= slowest))


class Depo(_Search):
    """DEPO's golden-section search for least energy, from the SPLiT tools.

    It takes no slowdown budget.
    """

    WINDOW_S, STEADY_WITHIN, SMOOTHING = 1.2, 0.03, 50

    def __init__(self, floor_w: float, ceiling_w: float) -> None:
        super().__init__(floor_w, ceiling_w)
        self._follow(self._search())

    def _search(self) -> Script:
        yield from self._wait_for_steady_power()
        yield from self._cost(self._ceiling_w)
        ratio = (math.sqrt(5) - 1) / 2
        low, high = self._floor_w, self._ceiling_w
        left_cost = right_cost = None
        while high - low > (self._ceiling_w - self._floor_w) / 25:
            left, right = high - ratio * (high - low), low + ratio * (high - low)
            if left_cost is None:
                left_cost = yield from self._cost(left)
            if right_cost is None:
                right_cost = yield from self._cost(right)
            if right_cost < left_cost:
                low, left_cost, right_cost = left, right_cost, None
            else:
                high, left_cost, right_cost = right, None, left_cost
        self._set((low + high) / 2)

    def _cost(self, limit_w: float) -> Generator[None, Observation, float]:
        self._set(limit_w)
        window = yield from self._measure(seconds=self.WINDOW_S)
        return window.power_w / window.launches_per_s

    def _wait_for_steady_power(self) -> Script:
        powers_w: deque[float] = deque(maxlen=self.SMOOTHING)
        means_w: deque[float] = deque(maxlen=self.SMOOTHING)
        while True:
            for _ in range(6):
                powers_w.append((yield).power_w or 0.0)
                means_w.append(fmean(powers_w))
            if max(means_w) - min(means_w) < self.STEADY_WITHIN * fmean(means_w):
                return
