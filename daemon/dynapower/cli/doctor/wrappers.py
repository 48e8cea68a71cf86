"""Follows a site's hook to ours, by reading it. Running a prolog could do anything."""

import glob
import os
import re
from pathlib import Path
from typing import NamedTuple

MOST_BYTES, MOST_DEPTH, MOST_FILES = 200_000, 4, 300

_COMMENT = re.compile(r"(^|\s)#.*")
_ASSIGNMENT = re.compile(r"^\s*(?:export\s+|readonly\s+|local\s+)?(\w+)=(\S+)", re.MULTILINE)
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_OWN_FOLDER = re.compile(r"\$\(dirname (?:-- )?\$(?:0|\{0\}|\{BASH_SOURCE\[0\]\})\)|\$\{0%/\*\}")
_PATH = re.compile(r"(?<![\w$})/.])/[\w./*?\[\]+@-]+")
_RUN_PARTS = re.compile(r"\brun-parts\b.*")


class Route(NamedTuple):
    # From the file that Slurm runs to the one that runs `dynapower-hook`.
    scripts: tuple[Path, ...]
    # As that last script spells it.
    program: str


def route_to_ours(script: Path, hook: str) -> Route | None:
    """`hook` is what `dynapower-hook` must be given, such as task-prolog."""
    call = re.compile(rf"([^\s;&|(=]*dynapower-hook)\s+{hook}(?![\w-])")
    routes: list[tuple[Path, ...]] = [(script,)]
    seen = {os.path.realpath(script)}
    for scripts in routes:
        code = code_of(scripts[-1])
        if found := call.search(code):
            return Route(scripts, found[1])
        for path in _paths_in(code) if len(scripts) < MOST_DEPTH else ():
            if (real := os.path.realpath(path)) not in seen and len(seen) < MOST_FILES:
                seen.add(real)
                routes.append((*scripts, Path(path)))
    return None


def code_of(script: Path) -> str:
    """A script with no comments or quotes, and its plain variables filled in. Else nothing."""
    code = "\n".join(_COMMENT.sub("", line) for line in _text_of(script).splitlines())
    code = re.sub("[\"']", "", code)
    code = _OWN_FOLDER.sub(lambda _: str(script.parent), code)
    known: dict[str, str] = {}

    def filled(text: str) -> str:
        return _VARIABLE.sub(lambda use: known.get(use[1] or use[2], use[0]), text)

    for name, value in _ASSIGNMENT.findall(code):
        known[name] = filled(value)[:1000]
    return filled(code)


def interpreter_of(script: Path) -> Path | None:
    text = _text_of(script)
    # Where the path is too long for a #! line, pip has the shell start Python.
    found = re.match(r"#!/bin/sh\n'''exec' \"?(/[^\s\"]+)", text) or re.match(r"#! ?(/\S+)", text)
    return Path(found[1]) if found else None


def _text_of(script: Path) -> str:
    try:
        if not script.is_file():
            return ""
        with script.open("rb") as file:
            raw = file.read(MOST_BYTES)
    except OSError:
        return ""
    return "" if b"\0" in raw else os.fsdecode(raw)


def _paths_in(code: str) -> list[str]:
    patterns = _PATH.findall(code)
    for line in _RUN_PARTS.findall(code):
        patterns += [f"{folder}/*" for folder in _PATH.findall(line)]
    # Reading a file of the kernel's can block, or use up what it holds.
    patterns = [each for each in patterns if not each.startswith(("/proc/", "/sys/", "/dev/"))]
    return [path for each in patterns for path in sorted(glob.glob(each))]  # noqa: PTH207
