"""Runs a scenario under the governor, and again unmanaged and untraced, and compares the two."""

import random
from dataclasses import dataclass

from dynapower.control.account import estimate
from dynapower.control.decision import Decision
from dynapower.control.governor import Conditions, Governor
from dynapower.control.planner import Goal
from dynapower.control.steady import Steady
from dynapower.models.ladder import Ladder, Setting
from dynapower.records.store import ModelStore
from dynapower.sim.machine import Device, Machine, drive
from dynapower.sim.scenarios import CEILING_W, FLOOR_W, PROBE_COST_S, Scenario, Setup
from dynapower.sim.score import is_over_budget
from dynapower.sim.server import Server
from dynapower.sim.work import CLOCK_STEP_MHZ, LOWEST_CLOCK_MHZ, TOP_CLOCK_MHZ

# Nodes do not hear of a job at the same moment.
GPUS_PER_NODE, NODE_LAG_S = 4, 1.5
_CLOCKS_MHZ = range(LOWEST_CLOCK_MHZ, TOP_CLOCK_MHZ + 1, CLOCK_STEP_MHZ)


@dataclass(frozen=True)
class Trial:
    """A server's slowdown is that of its time spent serving."""

    scenario: str
    elapsed_s: float
    energy_j: float
    saving: float
    slowdown: float
    is_over_budget: bool
    reported_saving: float | None
    reported_slowdown: float | None
    p99_latency_s: float | None = None
    unmanaged_p99_latency_s: float | None = None


def run_trial(name: str, scenario: Scenario, goal: Goal, work_s: float, seed: int) -> Trial:
    job_id = f"{seed}/{name}"
    start_s = random.Random(job_id).uniform(0, 1e5)
    plain, setup = scenario(job_id, work_s, 0.0), scenario(job_id, work_s, PROBE_COST_S)
    unmanaged = _machine(plain, job_id, start_s, has_probe=False)
    drive(unmanaged, [Steady(Decision(None, "observed", ""))], CEILING_W)
    machine = _machine(setup, job_id, start_s, setup.has_probe)
    clocks_mhz = _CLOCKS_MHZ if setup.allows_clocks else ()
    ladder = Ladder(FLOOR_W, CEILING_W, clocks_mhz, has_peers=len(setup.shares) > 1)
    conditions = Conditions(job_id, PROBE_COST_S)
    with ModelStore.in_memory() as store:
        store.put("modelled", setup.stored, [])
        library = store.library("modelled")
        governors = [
            Governor(start_s - NODE_LAG_S * (n // GPUS_PER_NODE), goal, ladder, conditions, library)
            for n in range(len(setup.shares))
        ]
        drive(machine, governors, CEILING_W)
    energy_j, unmanaged_j = (sum(d.energy_j for d in m.devices) for m in (machine, unmanaged))
    taken_s, needed_s = machine.elapsed_s, unmanaged.elapsed_s
    latencies_s: list[float] = []
    if isinstance(setup.program, Server) and isinstance(plain.program, Server):
        taken_s, needed_s = setup.program.serving_s, plain.program.serving_s
        latencies_s = [setup.program.p99_latency_s, plain.program.p99_latency_s]
    estimates = [found for governor in governors if (found := estimate(governor.ledgers()))]
    saved_j = sum(each.saved_j for each in estimates)
    return Trial(
        name,
        machine.elapsed_s,
        energy_j,
        1 - energy_j / unmanaged_j,
        taken_s / needed_s - 1,
        is_over_budget(taken_s, needed_s, goal.max_slowdown),
        saved_j / (energy_j + saved_j) if estimates else None,
        max((each.slowdown for each in estimates), default=None),
        *latencies_s,
    )


def _machine(setup: Setup, job_id: str, start_s: float, has_probe: bool) -> Machine:
    devices = [
        Device(Setting(CEILING_W), f"{job_id}/{index}", has_probe, share)
        for index, share in enumerate(setup.shares)
    ]
    return Machine(setup.program, devices, start_s)
