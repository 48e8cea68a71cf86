"""What the commands say of an outcome."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from dynapower.cli.script.errand import Errand, Report, State
from dynapower.cli.script.rounds import Outcome

MOST_NAMED = 4
_TROUBLES: dict[State, str] = {
    "paused": "DynaPower is paused on {}, so this holds there only once it resumes.",
    "disabled": "DynaPower is disabled on {}. The job runs on there, unmanaged.",
    "no_daemon": "No daemon answers on {}. The job runs on there, and this has no effect on it.",
    "no_gpu": "The daemon knows of no GPU of the job's on {}.",
    "unreached": "Could not reach {}. The job runs on there, and this may have no effect on it.",
}


def result(errand: Errand, outcome: Outcome) -> str:
    """One line. Nodes may differ, by their GPUs or their configuration."""
    states = Counter(_state(errand, each) for each in outcome.reports if each.state == "ok")
    parts = [f"{state} on {_share(count, outcome)}" for state, count in states.most_common()]
    if not parts:
        return f"Job {outcome.job_id}: in effect on {_share(0, outcome)}."
    line = f"Job {outcome.job_id} is {', and '.join(parts)}."
    if errand.act == "withdraw" and (joules := _energy_j(outcome)) is not None:
        watt_hours = joules / 3600
        energy = f"{watt_hours / 1000:.2f} kWh" if watt_hours >= 1000 else f"{watt_hours:.2f} Wh"
        line += f" {energy} of GPU energy measured so far."
    return line


def warnings(outcome: Outcome) -> Iterator[str]:
    for state, trouble in _TROUBLES.items():
        if nodes := [each.node for each in outcome.reports if each.state == state]:
            yield trouble.format(_named(nodes))
    tellers: dict[str, list[str]] = {}
    for report in outcome.reports:
        for notice in dict.fromkeys(report.notices):
            if report.state in ("no_effect", "mistaken"):
                notice += " The job runs on as it was."
            tellers.setdefault(notice, []).extend([report.node] * report.has_job)
    everyone = sum(report.has_job for report in outcome.reports)
    for notice, nodes in tellers.items():
        yield f"On {_named(nodes)}: {notice}" if 0 < len(nodes) < everyone else notice


def as_json(outcome: Outcome) -> dict[str, Any]:
    done = [report for report in outcome.reports if report.state == "ok"]
    policies = Counter(report.policy for report in done).most_common(1)
    view = {
        "job_id": outcome.job_id,
        "policy": policies[0][0] if policies else None,
        "node_count": outcome.node_count,
        "nodes_in_effect": len(done),
        "energy_j": _energy_j(outcome),
        "nodes": [_present(report._asdict()) for report in outcome.reports],
        "warnings": list(warnings(outcome)),
    }
    return _present(view)


def _state(errand: Errand, report: Report) -> str:
    phase = f"in the phase {report.named_phase}"
    if errand.act == "phase":
        return phase if report.named_phase else "in whichever phase it is seen to be in"
    if errand.act == "withdraw":
        return f"back under the policy {report.policy}"
    rule = (report.rule or "").replace(": a limit of ", " ").replace("wise a limit of", "wise")
    state = f"under the policy {report.policy} ({rule})"
    return f"{state}, {phase}," if report.named_phase else state


def _share(count: int, outcome: Outcome) -> str:
    total = outcome.node_count
    if outcome.is_one_of_many and count:
        return f"this task's node, 1 of its {total}"
    return f"{count} of {total} node{'s' * (total > 1)}"


def _named(nodes: list[str]) -> str:
    names = list(dict.fromkeys(nodes))
    if len(nodes) == 1:
        return names[0]
    more = ", ..." * (len(names) > MOST_NAMED)
    return f"{len(nodes)} nodes ({', '.join(names[:MOST_NAMED])}{more})"


def _energy_j(outcome: Outcome) -> float | None:
    known = [report.energy_j for report in outcome.reports if report.energy_j is not None]
    return sum(known) if known else None


def _present(view: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in view.items() if value is not None}
