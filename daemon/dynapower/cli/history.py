"""`dynapower history`."""

from collections.abc import Mapping
from typing import Annotated
from urllib.parse import urlencode

import typer

from dynapower.cli.client import Client
from dynapower.cli.console import AsJson, print_json, print_table, shown
from dynapower.cli.gpu_words import Json, moment
from dynapower.cli.nodes.options import Where, on_nodes
from dynapower.cli.nodes.report import Daemon, Report
from dynapower.cli.nodes.running import run_on_many
from dynapower.text import printable

_HEADER = ("NODE", "ENDED", "JOB", "USER", "POLICY", "ELAPSED", "ENERGY", "SAVING", "SLOWDOWN")
# Each with the time at which its job ended.
_Rows = list[tuple[float, list[str]]]


@on_nodes
def history(
    where: Where,
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help="[default: any]")] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="At most this many a node.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show your jobs that have ended on this node, newest first."""
    query = {"limit": limit} | ({"job_id": printable(job)} if job else {})
    route = f"/v1/history?{urlencode(query)}"

    def ask(daemon: Daemon) -> Report[_Rows]:
        jobs = daemon.call("GET", route)
        return Report(jobs, [(float(each["ended_at_s"]), _row(each)) for each in jobs])

    if not where.is_here:
        run_on_many(where, ask, as_json, _print_merged)
    elif as_json:
        print_json(Client().call("GET", route))
    else:
        _print_here(Client().call("GET", route))


def _print_here(jobs: list[Json]) -> None:
    for each in jobs:
        first, *rest = each["summary"] or [f"Job {each['id']}, policy {each['policy']}."]
        when = moment(each["ended_at_s"])
        print(f"{when}  {printable(first, 500)}")
        for line in rest:
            print(f"{'':{len(when)}}  {printable(line, 500)}")
    if not jobs:
        print("No such job of yours has ended on this node.")


def _row(job: Json) -> list[str]:
    minutes, seconds = divmod(round(job["elapsed_s"]), 60)
    estimated = job.get("estimated", {})
    cells = [
        moment(job["ended_at_s"]),
        job["id"],
        job["user"] or job["uid"],
        job["policy"],
        f"{minutes // 60}:{minutes % 60:02}:{seconds:02}",
        shown(job["energy_j"] / 3.6e6 if "energy_j" in job else None, ".3f", " kWh"),
        shown(estimated.get("saving"), ".1%"),
        "<" * bool(estimated.get("is_bound")) + shown(estimated.get("slowdown"), ".1%"),
    ]
    return [printable(str(cell), 64) for cell in cells]


def _print_merged(nodes: Mapping[str, _Rows]) -> None:
    rows = [(at_s, [name, *cells]) for name, each in nodes.items() for at_s, cells in each]
    if rows:
        print_table(_HEADER, (cells for _, cells in sorted(rows, key=lambda row: -row[0])))
    else:
        print("No such job has ended on the nodes that answered.")
