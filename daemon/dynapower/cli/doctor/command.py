"""The command's options, and how its findings are printed."""

from collections import Counter
from typing import Annotated

import typer

from dynapower.cli.console import AsJson, ConfigOption, config_path, print_json, print_table
from dynapower.cli.doctor.finding import Finding, Level, fault
from dynapower.errors import DynaPowerError
from dynapower.text import printable

_LONGEST = 1000


def doctor(
    config: ConfigOption = None,
    actuate: Annotated[
        bool,
        typer.Option("--actuate", help="Also load an idle GPU, and time changes to its limit."),
    ] = False,
    gpus: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="For --actuate: nvidia-smi's indices, or UUIDs. [default: one of each model]",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check this node, and say how to mend each fault. Changes nothing without --actuate."""
    if gpus is not None and not actuate:
        raise DynaPowerError("--gpus chooses the GPUs for --actuate. Give both, or neither")

    from dynapower.cli.doctor import actuation, checks
    from dynapower.cli.doctor.survey import Survey

    found: list[tuple[str, Finding]] = []

    def report(check: str, finding: Finding) -> None:
        found.append((check, finding))
        if not as_json:
            _print(check, finding)

    with Survey(config_path(config)) as survey:
        for name, check in checks.ALL.items():
            for finding in checks.run(check, survey):
                report(name, finding)
        try:
            for finding in actuation.actuate(survey, gpus) if actuate else ():
                report("actuate", finding)
        except DynaPowerError as error:
            report("actuate", fault(f"Nothing was measured: {error}."))
    counts = Counter(finding.level for _, finding in found)
    faults, warnings = counts[Level.FAULT], counts[Level.WARNING]
    if as_json:
        findings = [_view(check, finding) for check, finding in found]
        print_json({"faults": faults, "warnings": warnings, "findings": findings})
    else:
        print(f"\n{faults} fault(s), {warnings} warning(s), {counts[Level.SKIPPED]} skipped.")
    raise typer.Exit(1 if faults else 0)


def _print(check: str, finding: Finding) -> None:
    level = finding.level.upper() if finding.level is Level.FAULT else finding.level
    lead = f"{level:8} {check:12}"
    print(lead, printable(finding.text, _LONGEST), flush=True)
    if finding.cure:
        print(" " * len(lead), printable(finding.cure, _LONGEST), flush=True)
    if finding.rows:
        cells = (["-" if cell is None else cell for cell in row.values()] for row in finding.rows)
        print()
        print_table([key.upper() for key in finding.rows[0]], cells)
        print(flush=True)


def _view(check: str, finding: Finding) -> dict[str, object]:
    view = {
        "check": check,
        "level": finding.level,
        "text": printable(finding.text, _LONGEST),
        "cure": printable(finding.cure, _LONGEST),
        "rows": finding.rows,
    }
    return {key: value for key, value in view.items() if value}
