"""Chooses the Python that a version is made from."""

import json
import os
import shutil
import sys
from pathlib import Path

from dynapower.cli.doctor.reach import barrier
from dynapower.cli.installer.programs import run
from dynapower.errors import DynaPowerError

_SYSTEM = "/usr/bin:/usr/local/bin"
_CURE = (
    "Install the system's own (`dnf install python3.11` or `apt-get install python3.11`), "
    "or name another with --python"
)
# In a virtual environment, the second is the Python that it was made from.
_DESCRIBE = """
import json, os, sys
version = "%d.%d" % sys.version_info[:2]
print(json.dumps([version, getattr(sys, "_base_executable", sys.executable), os.__file__]))
"""


def choose_python(named: str | None, supported: list[str]) -> Path:
    """The system's, oldest first, so that installing a newer one changes nothing. Then this one."""
    if named:
        return _checked(shutil.which(named) or named, supported)
    system = (shutil.which(f"python{version}", path=_SYSTEM) for version in supported)
    problems = []
    for candidate in (*filter(None, system), sys.executable):
        try:
            return _checked(candidate, supported)
        except DynaPowerError as problem:
            problems.append(problem)
    raise problems[0]


def _checked(program: str, supported: list[str]) -> Path:
    """With links followed, since `python3` may come to mean another."""
    failure = f"{program} does not run with a bare environment, as the hooks have. {_CURE}"
    try:
        answer = run(failure, Path(program).absolute(), "-Es", "-c", _DESCRIBE)
        version, base, library = json.loads(answer)
    except ValueError as error:
        raise DynaPowerError(f"{program} is not a Python. {_CURE}") from error
    python = Path(os.path.realpath(base))
    if tuple(map(int, version.split("."))) < (3, 11):
        raise DynaPowerError(f"{program} is Python {version}, and 3.11 or later is needed. {_CURE}")
    if version not in supported:
        raise DynaPowerError(
            f"{program} is Python {version}, and these wheels are for {', '.join(supported)}. "
            f"Name one of those with --python, or run `make wheels NODE_PYTHONS={version}`"
        )
    for what, path, needs in (("Python", python, "rx"), ("Python's library", Path(library), "r")):
        for finding in barrier(what, path, needs):
            raise DynaPowerError(f"{finding.text} {_CURE}")
    return python
