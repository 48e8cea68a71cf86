"""The installer's command line."""

import json
import os
import re
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path

from dynapower.cli.installer import actions
from dynapower.cli.installer.actions import Outcome
from dynapower.cli.installer.image import run_inside
from dynapower.cli.installer.layout import Layout
from dynapower.cli.installer.wheels import Wheels
from dynapower.errors import DynaPowerError

_PREFIX = "/opt/dynapower"
_HELP = """Keeps versions of DynaPower side by side. It needs no network, compiler or GPU.

actions:
  install      Add this folder's version, and switch to it. The default.
  add          Add it, but do not switch.
  switch NAME  Switch to a name that `list` shows, a version number, or `previous`.
  list         Show the versions, and which are in use.
  prune        Delete all but the current, the previous, and those in use.
  remove       Put the GPUs back, and delete every version that is not in use."""
_ACTIONS = ("install", "add", "switch", "list", "prune", "remove")


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "dynapower-install",
        description=_HELP,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("action", nargs="?", default="install", choices=_ACTIONS, metavar="ACTION")
    add("name", nargs="?", metavar="NAME")
    add("--prefix", type=Path, default=_own_prefix(), metavar="DIR", help="default: %(default)s")
    add("--root", type=Path, metavar="DIR", help="work inside this node image")
    add("--python", metavar="PROGRAM", help="default: the system's oldest that will do")
    add("--config", type=Path, metavar="FILE", help="for `remove`, if it is not in the usual place")
    add("--json", action="store_true", help="print the result as JSON")
    add("--wheels", type=Path, default=".", help=SUPPRESS)
    return parser


def _own_prefix() -> Path:
    versions = Path(sys.prefix).parent
    is_installed = versions.name == "versions" and Path(sys.prefix, "bin/dynapower").exists()
    return versions.parent if is_installed and sys.prefix != sys.base_prefix else Path(_PREFIX)


def main() -> None:
    parser = _parser()
    given = parser.parse_intermixed_args()
    if (given.action == "switch") != (given.name is not None):
        parser.error("`switch` takes a NAME, and no other action does")
    os.umask(0o022)
    try:
        sys.exit(_in_image(given) if given.root else _here(given))
    except DynaPowerError as error:
        sys.exit(f"dynapower-install: {error}")
    except OSError as error:
        cure = ". Run as root" if isinstance(error, PermissionError) else ""
        sys.exit(f"dynapower-install: {error.filename or given.prefix}: {error.strerror}{cure}")
    except KeyboardInterrupt:
        sys.exit(130)


def _in_image(given: Namespace) -> int:
    options = {"prefix": given.prefix, "python": given.python, "config": given.config}
    arguments = [f"--{key}={value}" for key, value in options.items() if value]
    arguments += filter(None, [given.action, given.name, given.json and "--json"])
    return run_inside(given.root, Wheels.read(given.wheels), arguments)


def _here(given: Namespace) -> int:
    prefix = Path(os.path.abspath(given.prefix))  # noqa: PTH100, as links must stay
    # slurm.conf, the hooks' PATH and the containers' mounts all have to spell it.
    if not re.fullmatch(r"[\w./+@-]+", str(prefix), re.ASCII):
        raise DynaPowerError(f"{str(prefix)!r} has an odd character. Give a plainer --prefix")
    layout = Layout(prefix)
    layout.check_ours()
    if given.action == "list":
        _list(layout, given.json)
        return 0
    outcome = _act(layout, given)
    if given.json:
        print(json.dumps(vars(outcome)))
    else:
        print("\n".join(outcome.lines) or "Nothing to do.")
    return 0


def _act(layout: Layout, given: Namespace) -> Outcome:
    if given.action in ("install", "add"):
        wheels = Wheels.read(given.wheels)
        layout.prefix.mkdir(parents=True, exist_ok=True)
        with layout.locked():
            added = actions.add(layout, wheels, given.python)
            if given.action == "add":
                return added
            switched = actions.switch(layout, str(added.name))
        return Outcome(added.changed or switched.changed, added.name, added.lines + switched.lines)
    if not layout.prefix.exists():
        return actions.switch(layout, given.name) if given.name else Outcome()
    with layout.locked():
        if given.action == "switch":
            return actions.switch(layout, given.name)
        if given.action == "prune":
            return actions.prune(layout)
        return actions.remove(layout, given.config)


def _list(layout: Layout, as_json: bool) -> None:
    links = {link: layout.linked(link) for link in ("current", "previous")}
    users = actions.listing(layout)
    if as_json:
        print(json.dumps({**links, "versions": list(users), "used_by": users}))
        return
    for name, pids in users.items():
        notes = [link for link, target in links.items() if target == name]
        notes += [actions.in_use_by(pids)] if pids else []
        print(f"{name:20}{', '.join(notes)}".rstrip())
    if not users:
        print(f"Nothing is installed in {layout.prefix}.")
