"""Turns a measured sweep of power limits into models."""

from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

import numpy as np

from dynapower.kernels.mix import Kernel
from dynapower.models.entries import KernelModel, Lesson, PhaseModel
from dynapower.models.response import Point, Response

# What one timing in a sweep is taken to be good to, unless the sweep shows more scatter.
TIMING_ERROR = 0.005


class Measurement(NamedTuple):
    limit_w: float
    time_s: float
    power_w: float
    clock_mhz: float | None = None


@dataclass(frozen=True)
class Sweep:
    """One fixed piece of work, timed at several limits."""

    workload: str
    gpu: str
    kernel: Kernel
    measurements: tuple[Measurement, ...]

    def by_limit(self) -> list[Measurement]:
        """One mean for each limit, in rising order."""
        means = []
        ordered = sorted(self.measurements, key=lambda row: row.limit_w)
        for limit_w, group in groupby(ordered, key=lambda row: row.limit_w):
            rows = list(group)
            clocks = [row.clock_mhz for row in rows if row.clock_mhz]
            time_s, power_w = fmean(r.time_s for r in rows), fmean(r.power_w for r in rows)
            means.append(Measurement(limit_w, time_s, power_w, fmean(clocks) if clocks else None))
        return means

    def response(self) -> Response:
        """The sweep as measured, with no smoothing."""
        rows = self.by_limit()
        return _response(rows, [row.time_s for row in rows], 0.0)


def fit_sweep(sweep: Sweep) -> Lesson:
    rows = sweep.by_limit()
    times = _never_rising([row.time_s for row in rows])
    fitted = dict(zip((row.limit_w for row in rows), times, strict=True))
    scatter = fmean((row.time_s / fitted[row.limit_w] - 1) ** 2 for row in sweep.measurements)
    error = max(TIMING_ERROR, scatter**0.5)
    response = _response(rows, times, error)
    observed_s = sum(row.time_s for row in sweep.measurements)
    sensitivity, spread = _fit_sensitivity(response, error)
    kernel = KernelModel(sweep.kernel, sensitivity, spread, response.draw_w, "imported", observed_s)
    phase = PhaseModel(sweep.workload, {sweep.kernel: 1.0}, response, "imported", observed_s)
    return Lesson(phase, (kernel,))


def _response(rows: list[Measurement], times: list[float], error: float) -> Response:
    top = rows[-1]
    return Response(
        tuple(
            Point(
                row.limit_w,
                time_s / times[-1] - 1,
                0.0 if row is top else error * time_s / times[-1],
                row.power_w,
                row.clock_mhz / top.clock_mhz if row.clock_mhz and top.clock_mhz else None,
            )
            for row, time_s in zip(rows, times, strict=True)
        )
    )


def _never_rising(values: list[float]) -> list[float]:
    """Isotonic regression by pooling neighbours: more power never makes work slower."""
    pools: list[list[float]] = []
    for value in values:
        pools.append([value])
        while len(pools) > 1 and fmean(pools[-2]) < fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    return [fmean(pool) for pool in pools for _ in pool]


def _fit_sensitivity(response: Response, error: float) -> tuple[float, float]:
    clock = response.clock_fraction(response.settings)
    if clock is None or clock.min() > 0.98:
        return 1.0, 0.5  # with no fall in the clock to compare with, assume the worst
    stretch = 1 / clock - 1
    slope = stretch @ response.slowdown(response.settings) / (stretch @ stretch)
    return float(np.clip(slope, 0, 1)), min(0.5, error / float(np.linalg.norm(stretch)))
