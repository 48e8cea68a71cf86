"""`dynapower`."""

import sys


def main() -> None:
    # A script may name its phase often, and Typer would double the time that takes.
    if sys.argv[1:2] == ["phase"]:
        from dynapower.cli.script.commands import phase

        phase(sys.argv[2:])
    else:
        from dynapower.cli.app import app
        from dynapower.cli.console import launch

        launch(app)
