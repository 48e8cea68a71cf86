"""Finds a job's iterations from the kernels that come back at steady intervals."""

from collections import defaultdict, deque
from collections.abc import Set
from typing import NamedTuple

from dynapower.kernels.mix import AnyUsage, Kernel, Mix, busy_seconds, newcomers

# Shorter iterations blur into one batch. Longer ones are followed as phases.
SHORTEST_S, LONGEST_S = 0.5, 15.0
# The last three intervals must agree this well.
STEADY_WITHIN = 0.25
# An iteration with more mixes than this is given up on: five a second, for three of the longest.
MOST_MIXES = 240
# Stands for the end of a stretch with no kernels, which marks iterations as well as any kernel.
PAUSE = Kernel("(pause)")


class Rhythm(NamedTuple):
    marker: Kernel
    period_s: float


class RhythmFinder:
    def __init__(self) -> None:
        self._previous: AnyUsage = {}
        # The last few times at which each kernel began to run.
        self._onsets: dict[Kernel, tuple[float, ...]] = {}
        self._recent: deque[Mix] = deque(maxlen=int(LONGEST_S * 10))

    def add(self, mix: Mix) -> tuple[Set[Kernel], Rhythm | None]:
        """The kernels that have just begun to run, and the slowest steady rhythm among them."""
        onsets = newcomers(mix.usage, self._previous)
        self._previous = mix.usage
        self._recent.append(mix)
        span_s = mix.end_s - mix.start_s
        if span_s > SHORTEST_S and busy_seconds(mix.usage) < span_s / 2:
            onsets.add(PAUSE)
        return onsets, self._note(onsets, mix.end_s) if onsets else None

    def last(self, seconds: float) -> list[Mix]:
        since_s = self._recent[-1].end_s - seconds
        return [mix for mix in self._recent if mix.end_s > since_s]

    def _note(self, onsets: Set[Kernel], at_s: float) -> Rhythm | None:
        # Hundreds of kernels begin together, and those with the same past are judged once.
        alike: dict[tuple[float, ...], list[Kernel]] = defaultdict(list)
        for kernel in onsets:
            alike[self._onsets.get(kernel, ())].append(kernel)
        steady = []
        for before, kernels in alike.items():
            times = (*before[-3:], at_s)
            self._onsets.update(dict.fromkeys(kernels, times))
            if period_s := _steady_period_s(times):
                steady.append(Rhythm(max(kernels), period_s))
        return max(steady, key=lambda r: (r.period_s, r.marker), default=None)


def _steady_period_s(times: tuple[float, ...]) -> float | None:
    if len(times) < 4:
        return None
    gaps = (times[1] - times[0], times[2] - times[1], times[3] - times[2])
    period_s = sum(gaps) / 3
    if not SHORTEST_S <= period_s <= LONGEST_S:
        return None
    # Onsets are only known to the nearest batch.
    return period_s if max(gaps) - min(gaps) <= STEADY_WITHIN * period_s + 0.21 else None
