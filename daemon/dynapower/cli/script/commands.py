"""`dynapower-init`, `dynapower-cleanup` and `dynapower phase`.

A script may be under `set -e`, so only its owner's own mistake makes these exit non-zero.
"""

import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from dynapower.cli import asks
from dynapower.cli.script import wording
from dynapower.cli.script.errand import Errand
from dynapower.cli.script.rounds import go_round
from dynapower.cli.script.shell import shell_code
from dynapower.cli.surroundings import environment_as_given
from dynapower.defaults import RELAY
from dynapower.errors import DynaPowerError
from dynapower.text import did_you_mean, printable

STDOUT, STDERR = 1, 2
# The module's shell functions name a descriptor here, and run what is written to it.
_SHELL_FD = "DYNAPOWER_SHELL_FD"
_REACH = "From a batch script or salloc it acts on every node, and under srun on the task's own."


def init() -> None:
    if message := os.environ.get(RELAY):
        from dynapower.cli.script.relay import serve

        serve(message)
        return
    about = "Put this job under a policy, or figures of its own. With no option, say what holds."
    parser = _Parser("dynapower-init", about, can_export=True)
    for option in asks.OPTIONS:
        parser.add_argument(
            option.flag, metavar=option.metavar, help=option.help.replace("%", "%%")
        )
    given = parser.read(sys.argv[1:])
    try:
        typed = asks.checked(vars(given))
    except DynaPowerError as error:
        _fail(str(error))
    _run(Errand("ask", typed) if typed else Errand("show"), given)


def cleanup() -> None:
    about = "Withdraw what dynapower-init asked for, so that the job is back under what it had."
    _run(
        Errand("withdraw"), _Parser("dynapower-cleanup", about, can_export=True).read(sys.argv[1:])
    )


def phase(words: Sequence[str]) -> None:
    parser = _Parser("dynapower phase", "Say which phase of its policy this job is in.")
    parser.add_argument("name", metavar="NAME", nargs="?", help="One of the policy's phases.")
    parser.add_argument("--auto", action="store_true", help="Let DynaPower recognise it again.")
    given = parser.read(words)
    if (given.name is None) != given.auto:
        parser.error("give either a phase's name or --auto")
    name = given.name and given.name.strip()
    if name is not None and not 0 < len(name) <= 256:
        parser.error("a phase's name has 1 to 256 characters")
    _run(Errand("phase", phase=name), given)


class _Parser(argparse.ArgumentParser):
    def __init__(self, name: str, about: str, can_export: bool = False) -> None:
        super().__init__(name, description=about, epilog=_REACH, allow_abbrev=False)
        form = self.add_mutually_exclusive_group()
        form.add_argument("--json", action="store_true", help="Print JSON.")
        if can_export:
            why = f'For eval "$({name} --export)": print the probe\'s variables as they now are.'
            form.add_argument("--export", action="store_true", help=why)

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        given, unknown = self.parse_known_args(words)
        if unknown:
            word = unknown[0].partition("=")[0]
            advice = did_you_mean(word, self._option_string_actions) if word[:1] == "-" else ""
            if not word.startswith("-") and "--policy" in self._option_string_actions:
                advice = " Name a policy with --policy."
            _fail(f"{self.prog} does not take {word[:60]!r}.{advice or self._see_help()}", 2)
        return given

    def error(self, message: str) -> NoReturn:
        _fail(f"{message}.{self._see_help()}", 2)

    def _see_help(self) -> str:
        return f" See `{self.prog} --help`."


def _run(errand: Errand, given: argparse.Namespace) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        _do(errand, given)
    except DynaPowerError as error:
        _fail(str(error))
    except Exception as error:
        _say(f"warning: this failed, and the job runs on: {error!r}")


def _do(errand: Errand, given: argparse.Namespace) -> None:
    environ = environment_as_given()
    outcome = go_round(errand, environ)
    answers = [report for report in outcome.reports if report.has_job]
    if answers and all(report.state == "mistaken" for report in answers):
        _fail(answers[0].notices[0])

    is_exporting = getattr(given, "export", False)
    code_fd = STDOUT if is_exporting else int(environ.get(_SHELL_FD) or 0)
    notices: list[str] = []
    if code_fd:
        code, notices = shell_code(errand, outcome.here, environ)
        _write(code_fd, os.fsencode(code))
    if given.json:
        view = wording.as_json(outcome)
        view["warnings"] += notices
        _write(STDOUT, f"{json.dumps(view, indent=2)}\n".encode())
    else:
        _say(wording.result(errand, outcome), STDERR if is_exporting else STDOUT)
    for warning in (*wording.warnings(outcome), *notices):
        _say(f"warning: {warning}")


def _fail(why: str, exit_status: int = 1) -> NoReturn:
    _say(why)
    sys.exit(exit_status)


def _say(line: str, descriptor: int = STDERR) -> None:
    _write(descriptor, f"dynapower: {printable(line, 2000)}\n".encode())


def _write(descriptor: int, content: bytes) -> None:
    """Unbuffered: what a full disk or a closed pipe left in a buffer would change the status."""
    with suppress(OSError):
        while content:
            content = content[os.write(descriptor, content) :]
