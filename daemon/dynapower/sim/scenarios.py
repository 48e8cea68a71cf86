"""Jobs that measured curves cannot stand for, on a modelled GPU with a range of 200 to 700 W."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dynapower.kernels.mix import Usage
from dynapower.models.entries import PhaseModel
from dynapower.models.response import Point, Response
from dynapower.sim.server import Server
from dynapower.sim.timelines import as_work
from dynapower.sim.work import (
    Activity,
    Program,
    Stretch,
    in_turn,
    modelled_physics,
    nameless_kernels,
)

FLOOR_W, CEILING_W, IDLE_W = 200.0, 700.0, 80.0
PROBE_COST_S = 2e-6
CHECKPOINT_EVERY_S, CHECKPOINT_S = 180.0, 12.0


@dataclass(frozen=True)
class Setup:
    program: Program
    # Each GPU's part of the work.
    shares: Sequence[float] = (1.0,)
    has_probe: bool = True
    allows_clocks: bool = False
    stored: Sequence[PhaseModel] = ()


# Is given the seed, the seconds of work, and what tracing costs for each launch.
Scenario = Callable[[str, float, float], Setup]

_HOST = Activity("host", modelled_physics(IDLE_W, IDLE_W, 0.0), idle_w=IDLE_W)


def _kernels(
    name: str, seed: str, cost_s: float, draw_w: float, sensitivity: float, per_second: float = 2000
) -> Activity:
    """The seed varies the draw and the sensitivity by a little."""
    vary = random.Random(f"{seed}/{name}").uniform
    physics = modelled_physics(draw_w * vary(0.95, 1), IDLE_W, sensitivity * vary(0.8, 1))
    kernels = nameless_kernels(name, per_second=per_second)
    return Activity(name, physics, kernels, tracing=per_second * cost_s, idle_w=IDLE_W)


def _steady(activity: Activity, work_s: float) -> Program:
    return in_turn([Stretch(activity, work_s)], work_s)


def _steps(step_s: float, seed: str, work_s: float, cost_s: float) -> Setup:
    step = [
        Stretch(_kernels("forward", seed, cost_s, 640, 0.6), 0.3 * step_s),
        Stretch(_kernels("backward", seed, cost_s, 660, 0.5), 0.55 * step_s),
        Stretch(_kernels("optimiser", seed, cost_s, 480, 0.1), 0.1 * step_s),
        Stretch(_HOST, 0.05 * step_s),
    ]
    steps = round(CHECKPOINT_EVERY_S / step_s)
    return Setup(in_turn([*step * steps, Stretch(_HOST, CHECKPOINT_S)], work_s))


def _input_starved(seed: str, work_s: float, cost_s: float) -> Setup:
    return Setup(_steady(replace(_kernels("starved", seed, cost_s, 640, 0.8), load=0.7), work_s))


def _launch_bound(seed: str, work_s: float, cost_s: float) -> Setup:
    tiny = _kernels("tiny", seed, cost_s, 520, 0.7, per_second=15_000)
    # Half of the time the host sets the pace, and pays for tracing. The other half the GPU does.
    heavy = _kernels("heavy", seed, cost_s, 640, 0.6, per_second=15_000)
    return Setup(in_turn([Stretch(replace(tiny, load=0.8), 0.05), Stretch(heavy, 0.05)], work_s))


def _turns_steep(seed: str, work_s: float, cost_s: float) -> Setup:
    """The kernels and the draw stay the same, so nothing announces the change."""
    flat, steep = (_kernels("turning", seed, cost_s, 640, each) for each in (0.12, 1.0))
    return Setup(in_turn([Stretch(flat, work_s / 2), Stretch(steep, work_s / 2)], work_s))


def _wrong_model(seed: str, work_s: float, cost_s: float) -> Setup:
    steep = _kernels("steep", seed, cost_s, 680, 1.0)
    free_lunch = Response((Point(FLOOR_W, 0, 0, FLOOR_W), Point(CEILING_W, 0, 0, 680)))
    shares = {launch.kernel: launch.busy_share for launch in steep.launches}
    return Setup(
        _steady(steep, work_s), stored=[PhaseModel("wrong", shares, free_lunch, "imported", 1e6)]
    )


def _straggler(seed: str, work_s: float, cost_s: float) -> Setup:
    work = _kernels("parallel", seed, cost_s, 650, 0.6)
    return Setup(_steady(work, work_s), shares=(1.0, *[0.85] * 7))


def _parallel_steps(seed: str, work_s: float, cost_s: float) -> Setup:
    return replace(_steps(3, seed, work_s, cost_s), shares=(1.0,) * 4)


def _server(seed: str, work_s: float, cost_s: float) -> Setup:
    def demand(at_s: float) -> float:
        """Half of capacity, with a rush in the middle fifth."""
        return 0.92 if 0.4 < at_s / work_s < 0.6 else 0.5

    return Setup(Server(_kernels("request", seed, cost_s, 620, 0.35), _HOST, demand, work_s, seed))


def _low_draw(seed: str, work_s: float, cost_s: float) -> Setup:
    return Setup(_steady(_kernels("decode", seed, cost_s, 195, 0.15), work_s), allows_clocks=True)


def _no_probe(seed: str, work_s: float, _: float) -> Setup:
    return Setup(_steady(_kernels("unseen", seed, 0.0, 650, 0.7), work_s), has_probe=False)


def timeline(slices: list[Usage], seed: str, work_s: float, cost_s: float) -> Setup:
    return Setup(in_turn(as_work(slices, seed, 650, IDLE_W, cost_s), work_s))


SCENARIOS: dict[str, Scenario] = {
    **{f"steps-{step_s:g}s": partial(_steps, step_s) for step_s in (0.3, 1, 3, 10)},
    "input-starved": _input_starved,
    "launch-bound": _launch_bound,
    "turns-steep": _turns_steep,
    "wrong-model": _wrong_model,
    "straggler": _straggler,
    "parallel-steps": _parallel_steps,
    "server": _server,
    "low-draw": _low_draw,
    "no-probe": _no_probe,
}
