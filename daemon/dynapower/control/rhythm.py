"""Finds a job's iterations from the kernels that come back at steady intervals."""

from collections import deque
from typing import NamedTuple

from dynapower.kernels.mix import AnyUsage, Kernel, Mix, busy_seconds, is_packed
from dynapower.kernels.packed import Layout

# Shorter iterations blur into one batch. Longer ones are followed as phases.
SHORTEST_S, LONGEST_S = 0.5, 15.0
# The last three intervals must agree this well.
STEADY_WITHIN = 0.25
# An iteration with more mixes than this is given up on: five a second, for three of the longest.
MOST_MIXES = 240
# Stands for the end of a stretch with no kernels, which marks iterations as well as any kernel.
PAUSE = Kernel("(pause)")

_Times = tuple[float, ...]


class Rhythm(NamedTuple):
    marker: Kernel
    period_s: float


class RhythmFinder:
    """Sets of kernels are bits here: the lowest for `PAUSE`, and then one for each slot."""

    def __init__(self) -> None:
        self._layout = self._own_layout = Layout()
        self._running = self._onsets = 0
        # Kernels, by the last few times that they began to run. Hundreds share the same past.
        self._pasts: dict[_Times, int] = {(): -1}
        self._recent: deque[Mix] = deque(maxlen=int(LONGEST_S * 10))

    @property
    def has_onsets(self) -> bool:
        """Whether any kernel began to run in the latest mix."""
        return self._onsets != 0

    def has_begun(self, kernel: Kernel) -> bool:
        slot = -1 if kernel is PAUSE else self._layout.slots.get(kernel)
        return slot is not None and bool(self._onsets >> (slot + 1) & 1)

    def add(self, mix: Mix, longer_than_s: float) -> Rhythm | None:
        """The slowest steady rhythm among the kernels that have just begun, if it is that slow."""
        running = self._bits_of(mix.usage) << 1
        self._onsets, self._running = running & ~self._running, running
        self._recent.append(mix)
        span_s = mix.end_s - mix.start_s
        if span_s > SHORTEST_S and busy_seconds(mix.usage) < span_s / 2:
            self._onsets |= 1
        if not self._onsets:
            return None
        begun = self._note(mix.end_s)
        periods_s = [(_steady_period_s(times), bits) for times, bits in begun.items()]
        period_s = max(periods_s)[0]
        if period_s <= longer_than_s:
            return None
        markers = sum(bits for each_s, bits in periods_s if each_s == period_s)
        return Rhythm(max([*self._layout.among(markers >> 1), *[PAUSE] * (markers & 1)]), period_s)

    def last(self, seconds: float) -> list[Mix]:
        since_s = self._recent[-1].end_s - seconds
        return [mix for mix in self._recent if mix.end_s > since_s]

    def _bits_of(self, usage: AnyUsage) -> int:
        layout = usage.layout if is_packed(usage) else self._own_layout
        if layout is not self._layout:
            self._layout, self._running, self._pasts = layout, 0, {(): -1}
        return usage.bits if is_packed(usage) else layout.bits_for(usage)

    def _note(self, at_s: float) -> dict[_Times, int]:
        """Adds this onset to its kernels' pasts, and gives those."""
        onsets, pasts = self._onsets, self._pasts
        begun: dict[_Times, int] = {}
        for before in [times for times, bits in pasts.items() if bits & onsets]:
            bits, times = pasts.pop(before), (*before[-3:], at_s)
            begun[times] = begun.get(times, 0) | bits & onsets
            if others := bits & ~onsets:
                pasts[before] = others
        for times, bits in begun.items():
            pasts[times] = pasts.get(times, 0) | bits
        return begun


def _steady_period_s(times: _Times) -> float:
    """0 if there is none."""
    if len(times) < 4:
        return 0.0
    gaps = (times[1] - times[0], times[2] - times[1], times[3] - times[2])
    period_s = sum(gaps) / 3
    if not SHORTEST_S <= period_s <= LONGEST_S:
        return 0.0
    # Onsets are only known to the nearest batch.
    return period_s if max(gaps) - min(gaps) <= STEADY_WITHIN * period_s + 0.21 else 0.0
