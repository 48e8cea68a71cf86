"""Decides which of a job's nodes an errand goes to, and gathers what they report."""

import os
from typing import NamedTuple

from dynapower.cli.script.errand import Errand, Report, carry_out
from dynapower.cli.surroundings import Component, Environment, components, is_in_step, job_ids
from dynapower.errors import DynaPowerError


class Outcome(NamedTuple):
    job_id: str
    node_count: int
    reports: list[Report]
    # From the node that this process is on, if that is one of the job's.
    here: Report | None
    # It was run inside a step, and so went to one node only.
    is_one_of_many: bool = False


def go_round(errand: Errand, environ: Environment) -> Outcome:
    job, ids = components(environ), job_ids(environ)
    if not ids:
        raise DynaPowerError(
            "this is not inside a job. Run it in a batch script, under salloc or srun, or under "
            "`dynapower run`"
        )
    node_count = sum(each.node_count for each in job) or 1
    node = environ.get("SLURMD_NODENAME") or os.uname().nodename
    if not job or is_in_step(environ):
        reports = [carry_out(errand, job_id, node) for job_id in ids]
        reports = [each for each in reports if each.has_job] or reports[:1]
        return Outcome(ids[0], node_count, reports, reports[0], node_count > 1)

    # This node goes first: it finds a mistake before anything changes, and needs no controller.
    here = None
    if "SLURMD_NODENAME" in environ or node_count == 1:
        here = carry_out(errand, ids[0], node)
        if not here.has_job and not _is_on_a_node(environ, job[0]):
            here = None  # the shell of salloc, on a login node
    if here and (node_count == 1 or here.state == "mistaken"):
        return Outcome(ids[0], node_count, [here], here)
    return Outcome(ids[0], node_count, _from_every_node(errand, job, environ, here), here)


def _is_on_a_node(environ: Environment, first: Component) -> bool:
    node = environ.get("SLURMD_NODENAME")
    return node is not None and (first.node_count > 1 or first.node_list in ("", node))


def _from_every_node(
    errand: Errand, job: list[Component], environ: Environment, here: Report | None
) -> list[Report]:
    from dynapower.cli.script.relay import node_names, relay  # a job of one node starts sooner

    reports = []
    for component, relayed in zip(job, relay(errand, job, environ), strict=True):
        heard = {here.node: here} if here and here.job_id == component.job_id else {}
        heard |= {report.node: report for report in relayed.reports}
        reports += sorted(heard.values(), key=lambda report: (len(report.node), report.node))
        if (missing := component.node_count - len(heard)) > 0:
            names = [name for name in node_names(component, environ) if name not in heard]
            why = [f"{relayed.problem.rstrip('.')}."] if relayed.problem else []
            for name in names or [f"one of {component.node_list or 'its nodes'}"] * missing:
                reports.append(Report(name, component.job_id, "unreached", notices=why))
    return reports
