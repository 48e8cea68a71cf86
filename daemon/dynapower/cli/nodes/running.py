"""Carries a command out: on this node's socket, or on the nodes that were named."""

from collections.abc import Callable, Mapping, Sequence

import typer

from dynapower.cli.client import Client
from dynapower.cli.console import print_json, say
from dynapower.cli.nodes import output
from dynapower.cli.nodes.options import Where
from dynapower.cli.nodes.report import Ask, Shown
from dynapower.errors import DynaPowerError
from dynapower.text import printable

# NVML may take half a minute to give up on a GPU.
WITHIN_S, CHANGE_WITHIN_S = 10.0, 60.0


def run(where: Where, ask: Ask[Sequence[str]], as_json: bool) -> None:
    """For a command whose result is a few lines."""
    if not where.is_here:
        return run_on_many(where, ask, as_json, output.print_folded)
    report = ask(Client(timeout_s=CHANGE_WITHIN_S))
    if as_json:
        print_json(report.answer)
    else:
        for line in report.shown:
            print(printable(line, 2000))
    for note in report.notes:
        say(note)
    if report.problems:
        raise DynaPowerError("\n".join(report.problems))
    return None


def run_on_many(
    where: Where, ask: Ask[Shown], as_json: bool, show: Callable[[Mapping[str, Shown]], None]
) -> None:
    from dynapower.cli.nodes.fanout import Fanout
    from dynapower.cli.nodes.identity import load_tls, load_token
    from dynapower.cli.nodes.line import Access
    from dynapower.cli.nodes.selection import select
    from dynapower.cli.nodes.settings import load_settings

    settings = load_settings(where)
    targets = select(where, settings)
    waits_s = settings.timeout or WITHIN_S, settings.timeout or CHANGE_WITHIN_S
    access = Access(load_token(settings), load_tls(settings), settings.port, *waits_s)
    fanout = Fanout(ask, access, settings.fanout)
    outcomes = fanout.run(targets)
    try:
        if as_json:
            print_json(output.as_json(outcomes))
        elif shown := {name: each.report.shown for name, each in outcomes.items() if each.report}:
            show(shown)
    finally:  # even when stdout was a `head` that has gone
        output.say_troubles(outcomes)
    if output.undone(outcomes):
        raise typer.Exit(128 + fanout.stopped_by if fanout.stopped_by else 1)
