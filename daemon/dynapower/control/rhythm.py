"""Finds a job's iterations from the kernels that come back at steady intervals."""

from collections import deque
from collections.abc import Set
from typing import NamedTuple

from dynapower.kernels.mix import Kernel, Mix, Usage, busy_seconds

# Shorter iterations blur into one batch. Longer ones are followed as phases.
SHORTEST_S, LONGEST_S = 0.5, 15.0
# The last three intervals must agree this well.
STEADY_WITHIN = 0.25
MOST_KERNELS = 8192
# Stands for the end of a stretch with no kernels, which marks iterations as well as any kernel.
PAUSE = Kernel("(pause)")


class Rhythm(NamedTuple):
    marker: Kernel
    period_s: float


class RhythmFinder:
    def __init__(self) -> None:
        self._previous: Usage = {}
        self._onsets: dict[Kernel, deque[float]] = {}
        self._recent: deque[Mix] = deque(maxlen=int(LONGEST_S * 10))

    def add(self, mix: Mix) -> tuple[Set[Kernel], Rhythm | None]:
        """The kernels that have just begun to run, and the slowest steady rhythm among them."""
        onsets = mix.usage.keys() - self._previous.keys()
        self._previous = mix.usage
        self._recent.append(mix)
        span_s = mix.end_s - mix.start_s
        if span_s > SHORTEST_S and busy_seconds(mix.usage) < span_s / 2:
            onsets.add(PAUSE)
        if not onsets:
            return onsets, None
        if len(self._onsets) > MOST_KERNELS:
            self._onsets.clear()
        steady = [rhythm for kernel in onsets if (rhythm := self._note(kernel, mix.end_s))]
        return onsets, max(steady, key=lambda r: (r.period_s, r.marker), default=None)

    def last(self, seconds: float) -> list[Mix]:
        since_s = self._recent[-1].end_s - seconds
        return [mix for mix in self._recent if mix.end_s > since_s]

    def _note(self, kernel: Kernel, at_s: float) -> Rhythm | None:
        times = self._onsets.setdefault(kernel, deque(maxlen=4))
        times.append(at_s)
        if len(times) < 4:
            return None
        gaps = (times[1] - times[0], times[2] - times[1], times[3] - times[2])
        period_s = sum(gaps) / 3
        # Onsets are only known to the nearest batch.
        is_steady = max(gaps) - min(gaps) <= STEADY_WITHIN * period_s + 0.21
        return (
            Rhythm(kernel, period_s) if is_steady and SHORTEST_S <= period_s <= LONGEST_S else None
        )
