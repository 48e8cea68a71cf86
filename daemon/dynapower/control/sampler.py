"""Cuts kernel records and telemetry into samples: whole iterations on one settled rung."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from dynapower.control.phases import Phase, Placed
from dynapower.control.rhythm import MOST_MIXES
from dynapower.control.settling import Settling, Span
from dynapower.kernels.mix import AnyUsage, Mix, total_usage

# Samples are short while a rung is new, when they are needed soon, and longer after that.
SAMPLE_S, LONG_SAMPLE_S, LONG_AFTER_S = 0.95, 2.95, 6.0
# What is left over when a rung or phase ends still counts if it is this long.
SHORTEST_SAMPLE_S = 0.35
# NVML's power reading is the mean of the last second.
POWER_LAG_S = 0.9


class Sample(NamedTuple):
    phase: Phase
    rung: int
    seconds: float
    end_s: float
    usage: AnyUsage
    clocks_mhz: list[float]
    power_w: float | None
    power_seconds: float


class Stay(NamedTuple):
    """Time that a phase spent on a rung, sampled or not."""

    phase: Phase
    rung: int
    seconds: float


class _Run(NamedTuple):
    """An unbroken stretch of one phase on one rung."""

    phase: Phase
    span: Span
    since_s: float


class Sampler:
    def __init__(self, now_s: float, settling: Settling) -> None:
        self._settling = settling
        self.waiting: deque[Placed] = deque()
        # When, the power and the clock.
        self.readings: deque[tuple[float, float | None, float | None]] = deque(maxlen=2000)
        self._run: _Run | None = None
        self._open: list[Mix] = []
        self._read_s = self.charged_s = now_s

    @property
    def latest_s(self) -> float:
        return self.waiting[-1].mix.end_s if self.waiting else self._read_s

    def drain(self) -> Iterator[Sample | Stay]:
        """Goes through the mixes for which the rung in force is now known."""
        waiting, known_until_s = self.waiting, self._settling.known_until_s
        while waiting and waiting[0].mix.end_s <= known_until_s:
            mix, phase, starts = waiting.popleft()
            if mix.end_s <= self._read_s:
                continue
            run = self._run
            is_whole = mix.start_s >= self._read_s - 1e-6
            if not (
                run and phase is run.phase and is_whole and mix.end_s <= run.span.clean_until_s
            ):
                if run and phase is not run.phase and not run.phase.rhythm:
                    del self._open[-1:]  # it may straddle the change, and has the new clock
                yield from self._end_run(is_at_boundary=starts)
                span = self._settling.spans(self._read_s, mix.end_s)[0]
                since_s = span.since_s if run and phase is run.phase else self._read_s
                self._run = run = _Run(phase, span, max(since_s, span.clean_from_s))
                starts = starts and is_whole and mix.end_s <= span.clean_until_s
            elif starts and self._open:
                wanted_s = LONG_SAMPLE_S if mix.start_s - run.since_s > LONG_AFTER_S else SAMPLE_S
                if mix.start_s - self._open[0].start_s >= wanted_s:
                    yield self._cut(run)
            if self._open or (starts and mix.start_s >= run.span.clean_from_s - 1e-6):
                self._open.append(mix)
            if len(self._open) > MOST_MIXES:
                self._open = []
            self._read_s = mix.end_s
        yield from self._charge()

    def _end_run(self, is_at_boundary: bool) -> Iterator[Sample | Stay]:
        yield from self._charge()
        run, mixes = self._run, self._open
        is_long_enough = mixes and mixes[-1].end_s - mixes[0].start_s >= SHORTEST_SAMPLE_S
        if run and is_long_enough and (is_at_boundary or not run.phase.rhythm):
            yield self._cut(run)
        self._open = []

    def _charge(self) -> Iterator[Stay]:
        start_s, end_s = self.charged_s, self._read_s
        if self._run and end_s > start_s:
            self.charged_s = end_s
            for span in reversed(self._settling.spans(start_s, end_s)):
                yield Stay(self._run.phase, span.rung, end_s - max(span.since_s, start_s))
                end_s = span.since_s

    def _cut(self, run: _Run) -> Sample:
        mixes, self._open = self._open, []
        start_s, end_s = mixes[0].start_s, mixes[-1].end_s
        readings, steady_s = self.readings, run.since_s + POWER_LAG_S
        powers_w, clocks_mhz, count = [], [], 0
        while readings and readings[0][0] <= end_s:
            at_s, power_w, clock_mhz = readings.popleft()
            if at_s > start_s:
                count += 1
                if clock_mhz:
                    clocks_mhz.append(clock_mhz)
                if power_w and at_s >= steady_s:
                    powers_w.append(power_w)
        seconds = end_s - start_s
        return Sample(
            run.phase,
            run.span.rung,
            seconds,
            end_s,
            total_usage(mixes),
            clocks_mhz,
            sum(powers_w) / len(powers_w) if powers_w else None,
            seconds * len(powers_w) / max(count, 1),
        )
