"""Curves of known shapes, for a GPU with a range of 200 to 700 W."""

from dynapower.kernels.mix import Kernel
from dynapower.models.sweep import Measurement, Sweep

LIMITS_W = range(200, 701, 25)


def curve(name, draw_w, slowdown_at):
    rows = (Measurement(w, 1 + slowdown_at(min(w, draw_w)), min(w, draw_w)) for w in LIMITS_W)
    return Sweep(name, "Modelled", Kernel(name), tuple(rows))


SHAPES = {
    sweep.workload: sweep
    for sweep in (
        curve("smooth", 680, lambda w: 0.6 * (((680 - 80) / (w - 80)) ** 0.4 - 1)),
        curve("gentle", 560, lambda w: 0.15 * (((560 - 80) / (w - 80)) ** 0.4 - 1)),
        curve("flat", 600, lambda w: 0),
        curve("cliff", 690, lambda w: max(0, 450 - w) / 40),
        curve("wasteful", 690, lambda w: (690 / w) ** 1.3 - 1),
        curve("low-draw", 150, lambda w: 0),
    )
}


def as_csv(sweeps):
    rows = [
        f"{sweep.workload},{sweep.gpu},{row.limit_w},{row.time_s},{row.power_w}"
        for sweep in sweeps
        for row in sweep.measurements
    ]
    return "\n".join(["workload,gpu,power_limit_w,time_s,power_w", *rows, ""])
