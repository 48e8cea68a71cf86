"""Picks the jobs that `dynapower simulate` was asked for, runs them and prints the results."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import fmean

from dynapower.cli.console import print_table, shown
from dynapower.control.planner import Goal
from dynapower.errors import DynaPowerError
from dynapower.models.sweep import Sweep
from dynapower.records.sweep_csv import read_sweeps
from dynapower.sim import scenarios
from dynapower.sim.parallel import in_parallel
from dynapower.sim.replay import CurveJob, Outcome, replay
from dynapower.sim.score import score
from dynapower.sim.timelines import read_timeline
from dynapower.sim.trial import Trial, run_trial
from dynapower.text import did_you_mean, printable

_REIMPLEMENTED = ("zeus", "depo")


def curve_jobs(
    path: Path,
    workload: str | None,
    gpu: str | None,
    phases: str | None,
    work_s: float,
    turn_s: float,
) -> list[CurveJob]:
    sweeps = _only(read_sweeps(path), "gpu", gpu, path)
    if phases is None:
        return [CurveJob([s], work_s, work_s) for s in _only(sweeps, "workload", workload, path)]
    names = [name.strip() for name in phases.split(",")]
    if workload is not None or len(names) < 2:
        raise DynaPowerError("--phases takes two or more workloads, A,B, in place of --workload")
    turns = [{s.gpu: s for s in _only(sweeps, "workload", name, path)} for name in names]
    shared = [model for model in turns[0] if all(model in turn for turn in turns)]
    jobs = [CurveJob([turn[model] for turn in turns], work_s, turn_s) for model in shared]
    if not jobs or any(job.floor_w >= job.ceiling_w for job in jobs):
        raise DynaPowerError("--phases needs workloads measured on one GPU, over the same limits")
    return jobs


def replay_curves(
    jobs: list[CurveJob], goal: Goal, controller: str, seed: int, runs: int, as_json: bool
) -> None:
    outcomes = []
    for batch in in_parallel(
        partial(replay, goal=goal, controller=controller, seed=seed, runs=runs), jobs
    ):
        if as_json:
            print("\n".join(json.dumps(vars(outcome)) for outcome in batch), flush=True)
        else:
            outcomes += batch
    if as_json:
        return
    header = ("WORKLOAD", "GPU", "RUN", "SAVING", "REPORTED", "SLOWDOWN", "REPORTED")
    print_table(header, [(o.workload, o.gpu, o.run, *_figures(o)) for o in outcomes])
    label = f"{controller} (a reimplementation)" if controller in _REIMPLEMENTED else controller
    oracle_saving = fmean(job.oracle_saving(goal) for job in jobs)
    print(f"\nSimulated, not measured on a GPU. Controller: {printable(label)}.")
    for run in range(1, runs + 1):
        total = score([o for o in outcomes if o.run == run], oracle_saving, goal.max_slowdown)
        print(
            f"Run {run}: mean saving {total.saving:.1%}, which is {shown(total.share, '.0%')} of "
            f"the {oracle_saving:.1%} of the best limit in hindsight. {total.over_budget} of "
            f"{total.jobs} job(s) over budget; worst slowdown {total.worst_slowdown:.1%}."
        )


def run_scenarios(
    name: str | None, timelines: list[Path], goal: Goal, work_s: float, seed: int, as_json: bool
) -> None:
    known = scenarios.SCENARIOS
    if name not in (None, "all", *known):
        raise DynaPowerError(f"there is no scenario {name!r}. Choose from: all, {', '.join(known)}")
    chosen = [(each, scenario) for each, scenario in known.items() if name in (each, "all")]
    for path in timelines:
        chosen.append(
            (path.name.partition(".")[0], partial(scenarios.timeline, read_timeline(path)))
        )
    trials = in_parallel(partial(_trial, goal, work_s, seed), chosen)
    if as_json:
        for trial in trials:
            print(json.dumps(asdict(trial)), flush=True)
        return
    header = ("SCENARIO", "SAVING", "REPORTED", "SLOWDOWN", "REPORTED", "NOTE")
    print_table(header, [(trial.scenario, *_figures(trial), _note(trial)) for trial in trials])
    print("\nSimulated on a modelled GPU, not measured on a real one.")


def _trial(goal: Goal, work_s: float, seed: int, named: tuple[str, scenarios.Scenario]) -> Trial:
    return run_trial(*named, goal, work_s, seed)


def _only(sweeps: list[Sweep], column: str, wanted: str | None, path: Path) -> list[Sweep]:
    found = [sweep for sweep in sweeps if wanted in (None, getattr(sweep, column))]
    if not found:
        known = dict.fromkeys(getattr(sweep, column) for sweep in sweeps)
        advice = did_you_mean(wanted or "", known) or f" It has: {printable(', '.join(known))}"
        raise DynaPowerError(f"{path} has no {column} {wanted!r} among those chosen.{advice}")
    return found


def _figures(each: Outcome | Trial) -> list[str]:
    figures = (each.saving, each.reported_saving, each.slowdown, each.reported_slowdown)
    return [shown(figure, ".1%") for figure in figures]


def _note(trial: Trial) -> str:
    note = "OVER BUDGET. " if trial.is_over_budget else ""
    if trial.p99_latency_s and trial.unmanaged_p99_latency_s:
        managed_ms, unmanaged_ms = 1e3 * trial.p99_latency_s, 1e3 * trial.unmanaged_p99_latency_s
        note += f"99th-percentile latency {managed_ms:.0f} ms, and {unmanaged_ms:.0f} ms unmanaged."
    return note
