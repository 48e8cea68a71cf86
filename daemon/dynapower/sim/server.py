"""A simulated server: requests arrive at random, queue, and are served one at a time."""

import random
from collections.abc import Callable

from dynapower.sim.work import Activity, Stretch

REQUEST_S = 0.04


class Server:
    """A program. `demand` gives the load, as a share of full-power capacity, at each time."""

    def __init__(
        self,
        serve: Activity,
        wait: Activity,
        demand: Callable[[float], float],
        open_s: float,
        seed: str,
    ) -> None:
        self._serve, self._wait, self._demand, self._open_s = serve, wait, demand, open_s
        self._draw = random.Random(f"requests/{seed}")
        self._arrives_s = 0.0
        self._started_s: float | None = None
        self.latencies_s: list[float] = []
        self.serving_s = 0.0

    def __call__(self, elapsed_s: float) -> Stretch | None:
        if self._started_s is not None:
            self.latencies_s.append(elapsed_s - self._arrives_s)
            self.serving_s += elapsed_s - self._started_s
            self._arrives_s += self._draw.expovariate(self._demand(self._arrives_s) / REQUEST_S)
            self._started_s = None
        if self._arrives_s > self._open_s:
            return None
        if self._arrives_s > elapsed_s + 1e-9:
            return Stretch(self._wait, self._arrives_s - elapsed_s)
        self._started_s = elapsed_s
        return Stretch(self._serve, REQUEST_S * self._draw.uniform(0.5, 1.5))

    @property
    def p99_latency_s(self) -> float:
        return sorted(self.latencies_s)[int(0.99 * len(self.latencies_s))]
