"""`make bench-pacing`: energy budgets and deadlines on the measured curves, in the simulator."""

import argparse
import os
from dataclasses import replace
from functools import partial
from statistics import fmean, median
from typing import NamedTuple

# Before numpy loads: the simulator forks, and its matrices are tiny.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from dynapower.kernels.mix import Mix
from dynapower.node.orders import Orders
from dynapower.node.station import Station
from dynapower.node.steering import Terms
from dynapower.policy.schema import Global, Policy
from dynapower.records.folder import Records
from dynapower.records.sweep_csv import read_sweeps
from dynapower.sim.machine import Device, Machine
from dynapower.sim.parallel import in_parallel
from dynapower.sim.replay import CurveJob
from dynapower.sim.sensors import TICK_S
from dynapower.sim.work import Activity, Stretch, in_turn, measured_physics, nameless_kernels
from tests.support.needs import MEASURED_DATA
from tests.support.virtual_node import VirtualClock, VirtualGpu

# A budget is only tried on work for which the best limit saves this much.
LEAST_SAVING = 0.03


class Run(NamedTuple):
    elapsed_s: float
    energy_j: float
    changes: int
    work_s: float


def run(job, seed, time_limit_s=None, **policy):
    """Through a real station. Slurm would end the job at its time limit, and so does this."""
    identity, clock = f"{seed}/{job.gpu}/{job.name}", VirtualClock()
    gpu = VirtualGpu(0, job.ceiling_w)
    gpu.info = replace(gpu.info, min_limit_w=job.floor_w, max_limit_w=job.ceiling_w)
    physics = measured_physics(job.curves[0], identity, job.ceiling_w)
    activity = Activity(job.name, physics, nameless_kernels(identity))
    policy = Policy.model_validate({"name": "bench", **policy})
    device = Device(gpu.setting, identity, has_probe=any(policy.budgets))
    program = in_turn([Stretch(activity, job.work_s)], job.work_s)
    machine = gpu.machine = Machine(program, [device], clock.now_s)
    site = Global.model_validate({"probe_cost": "0"})
    work_s = 0.0
    with Records(None) as records:
        station = Station(gpu, records, clock, Orders(clock, records.audit))
        station.admit(Terms(identity, 0, policy, site, clock.now_s, time_limit_s=time_limit_s))
        while not machine.is_done and machine.elapsed_s < (time_limit_s or 1e9):
            clock.now_s += TICK_S
            work_s += TICK_S * activity.pace(device.setting).speed
            for mix in gpu.tick():
                station.tenancies[0].inbox.add(0, Mix(*mix), True, clock.now_s)
            station.tick()
    return Run(machine.elapsed_s, device.energy_j, len(device.changes_s), work_s)


def energy_j(job, point):
    return point.power_w * (1 + point.slowdown) * job.work_s


def budgeted(job, seed, depth, is_timed):
    """The budget is `depth` of the way from the job's unmanaged energy to the least possible."""
    points = job.at_fixed_limits.points
    costs_j = [energy_j(job, point) for point in points]
    if min(costs_j) > (1 - LEAST_SAVING) * costs_j[-1]:
        return None
    budget_j = costs_j[-1] - depth * (costs_j[-1] - min(costs_j))
    within = [p for p, cost_j in zip(points, costs_j, strict=True) if cost_j <= budget_j]
    best = min(within or [points[costs_j.index(min(costs_j))]], key=lambda point: point.slowdown)
    horizon = (
        {"time_limit_s": 2 * job.work_s} if is_timed else {"expected_runtime": f"{job.work_s}s"}
    )
    got = run(job, seed, energy_budget=f"{budget_j}J", **horizon)
    slowdown = got.elapsed_s / job.work_s - 1
    return got.energy_j / budget_j, slowdown, best.slowdown, got.changes, got.energy_j / costs_j[-1]


def endless(job, seed, share):
    """It works until its time limit, on a share of what it would have used by then."""
    points, limit_s = job.at_fixed_limits.points, job.work_s
    pace_w = share * points[-1].power_w
    within = [point for point in points if point.power_w <= pace_w]
    if not within:
        return None
    longer = CurveJob(job.sweeps, 2 * limit_s, 2 * limit_s)
    got = run(longer, seed, limit_s, energy_budget=f"{pace_w * limit_s}J")
    best = min(point.slowdown for point in within)
    return (
        got.energy_j / (pace_w * limit_s),
        limit_s / got.work_s - 1,
        best,
        got.changes,
        got.energy_j / (points[-1].power_w * limit_s),
    )


def due(job, seed, rule, slack, knows_length):
    deadline_s = job.work_s * (1 + slack)
    policy = (
        {"max_slowdown": "unbounded"} if rule == "governor" else {"power_limit": f"{job.floor_w}W"}
    )
    if knows_length:
        policy["expected_runtime"] = f"{job.work_s}s"
    got = run(job, seed, deadline=f"{deadline_s}s", **policy)
    saving = 1 - got.energy_j / energy_j(job, job.at_fixed_limits.points[-1])
    return got.elapsed_s <= deadline_s, got.elapsed_s / job.work_s - 1, saving


def budget_row(name, results):
    used, slowdown, best, changes, energy = zip(*filter(None, results), strict=True)
    unused = [1 - share for share in used if share <= 1]
    cells = [
        name,
        f"{len(unused)} of {len(used)}",
        f"{median(unused):.1%}" if unused else "",
        f"{max(0, max(used) - 1):.1%}",
        f"{1 - fmean(energy):.1%}",
        f"{median(slowdown):.1%} / {median(best):.1%}",
        f"{median(changes):.0f} / {max(changes)}",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def budgets(jobs, seed):
    print("| Horizon, budget | Met | Unused | Worst excess | Saved | Slowdown / best | Changes |")
    for depth in (-0.5, 0.3, 0.6, 0.9, 1.5):
        results = in_parallel(partial(budgeted, seed=seed, depth=depth, is_timed=False), jobs)
        budget_row(f"`expected_runtime`, depth {depth}", results)
    results = in_parallel(partial(budgeted, seed=seed, depth=0.6, is_timed=True), jobs)
    budget_row("Time limit of twice its length, depth 0.6", results)
    for share in (0.9, 0.75):
        results = in_parallel(partial(endless, seed=seed, share=share), jobs)
        budget_row(f"Runs to its time limit, {share:.0%} of its draw", results)


def deadlines(jobs, seed):
    print("| Policy | Slack | `expected_runtime` | Met | Slowdown | Saved |")
    for rule, slack, knows_length in (
        ("lowest limit", 0.1, True),
        ("lowest limit", 0.1, False),
        ("governor", 0.1, True),
        ("governor", 0.1, False),
    ):
        case = partial(due, seed=seed, rule=rule, slack=slack, knows_length=knows_length)
        met, slowdown, saving = zip(*in_parallel(case, jobs), strict=True)
        figures = f"{sum(met)} of {len(met)} | {fmean(slowdown):.1%} | {fmean(saving):.1%}"
        print(f"| {rule} | {slack:.0%} | {'given' if knows_length else 'none'} | {figures} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=float, default=900, help="seconds at full power")
    parser.add_argument("--every", type=int, default=2, help="take one workload in this many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=("budgets", "deadlines"))
    options = parser.parse_args()
    sweeps = read_sweeps(MEASURED_DATA / "curves" / "curves.csv")[:: options.every]
    jobs = [CurveJob([sweep], options.work, options.work) for sweep in sweeps]
    print(f"In the simulator: {len(jobs)} workloads, {options.work:g} s each at full power.")
    for table in (budgets, deadlines):
        if options.only in (None, table.__name__):
            table(jobs, options.seed)


if __name__ == "__main__":
    main()
