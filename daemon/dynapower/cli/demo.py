"""`dynapower demo`."""

from typing import Annotated

import typer

from dynapower.cli.console import AsJson, print_json


def demo(
    seconds: Annotated[int, typer.Option(min=2, max=3600, help="About how long it takes.")] = 50,
    as_json: AsJson = False,
) -> None:
    """Watch the real daemon and hooks manage a simulated node. Needs no GPU and no root."""
    from dynapower.cli import demo_node, demo_view

    with demo_node.started(seconds) as node:
        if as_json:
            for _ in node.watch():
                pass
            print_json(node.finish())
        else:
            demo_view.show(node)
