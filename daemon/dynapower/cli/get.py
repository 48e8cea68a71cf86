"""`dynapower get`."""

import json
import re
from typing import Annotated
from urllib.parse import quote

import typer

from dynapower.cli.console import AsJson
from dynapower.cli.nodes.options import Where, on_nodes
from dynapower.cli.nodes.report import Daemon, Lines, Report
from dynapower.cli.nodes.running import run
from dynapower.errors import DynaPowerError
from dynapower.text import did_you_mean, printable

LONGEST_ROUTE = 2000


@on_nodes
def get(
    where: Where,
    route: Annotated[
        str, typer.Argument(metavar="ROUTE", help="policies, capabilities, jobs/42, /healthz...")
    ],
    field: Annotated[
        str | None, typer.Option(metavar="NAME[.NAME]", help="Only this field, of each item.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Read any route of the API. Nodes that give the same answer are shown together."""
    path = _path(route)

    def ask(daemon: Daemon) -> Lines:
        answer = daemon.call("GET", path)
        for name in () if field is None else field.split("."):
            answer = _pick(answer, name)
        return Report(answer, json.dumps(answer, indent=None if field else 2).splitlines())

    run(where, ask, as_json)


def _path(route: str) -> str:
    if not route or len(route) > LONGEST_ROUTE or not route.isprintable():
        raise DynaPowerError(f"{printable(route, 60)!r} is not a route, such as policies")
    if re.fullmatch(r"/?metrics", route):
        raise DynaPowerError("/metrics is not JSON. Read it with curl or Prometheus")
    is_whole = re.match(r"/|v1/|healthz|openapi", route)
    return quote(f"/{route.lstrip('/')}" if is_whole else f"/v1/{route}", safe="/?&=%:,+")


def _pick(value: object, name: str) -> object:
    """An item that lacks the field gives null, unless all do."""
    items = value if isinstance(value, list) else [value]
    known = {key for item in items if isinstance(item, dict) for key in item}
    if items and name not in known and not any(isinstance(item, list) for item in items):
        problem = f"--field: the answer has no {printable(name, 60)!r}"
        raise DynaPowerError(f"{problem}.{did_you_mean(name, list(known)[:200])}")
    if isinstance(value, dict):
        return value[name]
    return [
        item.get(name) if isinstance(item, dict) else item and _pick(item, name) for item in items
    ]
