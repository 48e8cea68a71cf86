"""Slurm can run its hooks, and each leads to ours. The SPANK plugin replaces the task hooks."""

import glob
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import dynapower
from dynapower.cli.doctor.finding import Finding, Level, fault, ok, or_else, skipped, warning
from dynapower.cli.doctor.plugstack import Plugin
from dynapower.cli.doctor.reach import barrier
from dynapower.cli.doctor.slurm_conf import SlurmConf
from dynapower.cli.doctor.survey import Survey
from dynapower.cli.doctor.wrappers import Route, code_of, interpreter_of, route_to_ours
from dynapower.defaults import PREFIX, SOCKET
from dynapower.errors import DynaPowerError

SHIPPED = "share/dynapower/slurm"
INSTALL_PLUGIN = f"Run `make -C {Path(PREFIX, SHIPPED, 'spank')} install`"
# Where the shipped scripts look for `dynapower-hook`, after their own installation.
SEARCHED = ("/opt/dynapower/bin", "/usr/local/bin", "/usr/bin", "/bin")
# The others turn Alloc on.
_ALLOC_FLAGS = {"alloc", "contain", "x11", "runinjob"}


class Hook(NamedTuple):
    key: str
    name: str
    is_roots: bool
    # What follows if Slurm cannot run it, and if it does not lead to ours.
    if_broken: str
    if_absent: str


HOOKS = (
    Hook("Prolog", "prolog", True, "the next job drains the node", "the daemon hears of no job"),
    Hook("Epilog", "epilog", True, "the next job drains the node", "limits outlast their jobs"),
    Hook("TaskProlog", "task-prolog", False, "every task fails", "no job's kernels are seen"),
    Hook("TaskEpilog", "task-epilog", False, "tasks end in an error", "no job prints a summary"),
)


def check(survey: Survey) -> Iterator[Finding]:
    conf = survey.slurm.conf
    if conf is None:
        cure = "If this node runs Slurm, set SLURM_CONF to its slurm.conf."
        if survey.slurm.problem:
            yield warning(f"Slurm's configuration is unknown: {survey.slurm.problem}.", cure)
        else:
            yield skipped("No Slurm was found.", cure)
        return
    plugins = _plugins(survey)
    has_plugin = any(each.is_ours and not survey.slurm.why_not_loaded(each) for each in plugins)
    # Hooks share an installation, and so its faults.
    yield from dict.fromkeys(
        each
        for hook in HOOKS
        for each in _of_hook(survey, conf, hook, is_needed=hook.is_roots or not has_plugin)
    )
    if any(each.is_pyxis for each in plugins):
        yield from _beside_pyxis(conf, has_plugin)
    yield from _of_settings(survey, conf)


def _plugins(survey: Survey) -> list[Plugin]:
    try:
        return survey.slurm.plugins
    except DynaPowerError:
        # The plugin's check reports it.
        return []


def _beside_pyxis(conf: SlurmConf, has_plugin: bool) -> Iterator[Finding]:
    if keys := [hook.key for hook in HOOKS if not hook.is_roots and conf.last(hook.key)]:
        first = "The plugin does the work of ours" if has_plugin else INSTALL_PLUGIN
        yield warning(
            f"Pyxis is loaded beside {' and '.join(keys)}. Task hooks break Pyxis jobs: Slurm "
            "looks for the task prolog inside the container.",
            f"{first}. Take the task hooks out of {conf.path}, and run `scontrol reconfigure`.",
        )


def _of_hook(survey: Survey, conf: SlurmConf, hook: Hook, is_needed: bool) -> Iterator[Finding]:
    listed = conf.all(hook.key)
    if len(listed) > 1 and (not hook.is_roots or survey.slurm.takes_only_last(hook.key)):
        cure = "Keep one line, and have its script call the others."
        yield warning(f"{hook.key} is set {len(listed)} times. Slurm takes the last.", cure)
        listed = listed[-1:]
    scripts = []
    for value in listed:
        # A configless cluster may send its scripts along with slurm.conf.
        pattern = str(conf.path.parent / value)
        found = sorted(glob.glob(pattern)) if hook.is_roots else [pattern]  # noqa: PTH207
        for script in map(Path, found or [pattern]):
            yield from _can_run(script, hook)
            scripts.append(script)
    route = next(filter(None, (route_to_ours(script, hook.name) for script in scripts)), None)
    if route is None:
        yield from [_not_reached(conf, hook, scripts)] if is_needed else []
        return
    reached = ok(f"{hook.key} reaches {route.scripts[-1]}.")
    yield from or_else((*_of_route(route, hook), *_of_socket(survey, route, hook)), reached)


def _can_run(script: Path, hook: Hook) -> Iterator[Finding]:
    lead, quoted = f"{hook.key}: {script}", shlex.quote(str(script))
    try:
        is_file, mode = script.is_file(), script.stat().st_mode
    except PermissionError:
        if hook.is_roots:
            yield skipped(f"{lead} is hidden from you.", "Run as root.")
        else:
            yield from barrier(f"the {hook.key}", script, "rx")
        return
    except OSError:
        cure = "Install it on this node, or correct slurm.conf."
        yield fault(f"{lead} is missing, so {hook.if_broken}.", cure)
        return
    interpreter = interpreter_of(script)
    if not is_file:
        cure = "Name a file, or a glob that matches only files."
        yield fault(f"{lead} is not a file, so {hook.if_broken}.", cure)
    elif not mode & 0o111:
        yield fault(f"{lead} is not executable, so {hook.if_broken}.", f"Run `chmod +x {quoted}`.")
    elif interpreter and not os.path.lexists(interpreter):
        cure = "Install that, or correct the script's first line."
        yield fault(f"{lead} needs the missing {interpreter}, so {hook.if_broken}.", cure)
    elif not hook.is_roots:
        yield from barrier(f"the {hook.key}", script, "rx")


def _not_reached(conf: SlurmConf, hook: Hook, scripts: list[Path]) -> Finding:
    ours = Path(PREFIX, SHIPPED, hook.name)
    if not scripts:
        cure = f"Add {hook.key}={ours} to {conf.path}, and run `scontrol reconfigure`."
        if not hook.is_roots:
            cure = f"{INSTALL_PLUGIN} for the SPANK plugin. Or, without Pyxis: {cure}"
        finding = fault(f"{hook.key} is not set, so {hook.if_absent}.", cure)
    elif any(os.path.lexists(each) and not os.access(each, os.R_OK) for each in scripts):
        return skipped(f"{hook.key} cannot be followed, since you cannot read it.", "Run as root.")
    elif any(_hides_a_call(code_of(script)) for script in scripts):
        cure = f"Run a job to see, or call {ours} by its full path."
        return warning(f"{hook.key} names DynaPower in a way that cannot be followed.", cure)
    else:
        listed = ", ".join(map(str, scripts))
        cure = f"Call {ours} from it, or link ours into the folder that a glob covers."
        finding = fault(f"{hook.key} ({listed}) does not reach ours, so {hook.if_absent}.", cure)
    # Jobs are steered just as well without their summaries.
    return finding._replace(level=Level.WARNING) if hook.name == "task-epilog" else finding


def _hides_a_call(code: str) -> bool:
    """Whether a line names us beside a variable that could not be filled in."""
    lines = (line for line in code.splitlines() if "PATH=" not in line)
    return any("dynapower" in line.lower() and "$" in line for line in lines)


def _of_route(route: Route, hook: Hook) -> Iterator[Finding]:
    """Our scripts exit 0 whatever happens, so nothing else would show these."""
    last = route.scripts[-1]
    for caller, script in zip(route.scripts, route.scripts[1:], strict=False):
        is_sourced = any(f"{word} {script}" in code_of(caller) for word in (".", "source", "sh"))
        if not is_sourced and not script.stat().st_mode & 0o111:
            cure = f"Run `chmod +x {shlex.quote(str(script))}`."
            yield fault(f"{hook.key}: {script} is not executable, so {hook.if_absent}.", cure)
        elif not hook.is_roots:
            yield from barrier(f"the {hook.key}", script, "r" if is_sourced else "rx")
    prefix, is_shipped, _ = os.path.realpath(last).rpartition(f"/{SHIPPED}/")
    folders = [f"{prefix}/bin", *SEARCHED] if is_shipped else SEARCHED
    program = shutil.which(route.program, path=":".join(folders))
    if program is None:
        cure = f"Name the script in {Path(PREFIX, SHIPPED)}, or a link to it, and not a copy."
        yield fault(f"{hook.key}: {last} cannot find {route.program}, so {hook.if_absent}.", cure)
        return
    python = interpreter_of(Path(program))
    if python and not os.path.lexists(os.path.realpath(python)) and not os.geteuid():
        cure = "Install DynaPower again, with a Python that this node has."
        yield fault(f"{program} needs the missing {python}, so the hooks do nothing.", cure)
    elif not hook.is_roots:
        yield from open_to_owners(Path(program), python)


def open_to_owners(program: Path, python: Path | None) -> Iterator[Finding]:
    needed = [("the hook client", program, "rx"), *([("Python", python, "x")] if python else [])]
    if python and os.path.realpath(python.parent) == os.path.realpath(Path(sys.executable).parent):
        needed += [("Python's library", Path(os.__file__), "r")]
        needed += [("DynaPower's code", Path(dynapower.__file__), "r")]
    # One closed folder is often in the way of them all.
    first = next((finding for each in needed for finding in barrier(*each)), None)
    yield from [first] if first else []


def _of_socket(survey: Survey, route: Route, hook: Hook) -> Iterator[Finding]:
    socket = survey.daemon.socket if survey.daemon else Path(SOCKET)
    if os.path.realpath(socket) == os.path.realpath(SOCKET):
        return
    if not any("DYNAPOWER_SOCKET" in code_of(script) for script in route.scripts):
        # A task's hooks have the job's variables, where a site may have put it.
        yield (fault if hook.is_roots else warning)(
            f"{hook.key} looks for the daemon at {SOCKET}, and daemon.socket is {socket}.",
            f"Call ours from a wrapper that exports DYNAPOWER_SOCKET={socket}.",
        )


def _of_settings(survey: Survey, conf: SlurmConf) -> Iterator[Finding]:
    for pattern in conf.globbed_includes:
        cure = "Give each file an Include line of its own."
        yield warning(f"Slurm does not expand `Include {pattern}`, so those are not read.", cure)
    if not _ALLOC_FLAGS & set(conf.last("PrologFlags").lower().split(",")):
        yield warning(
            "PrologFlags lacks Alloc, so the nodes of one job may fall out of step.",
            f"Add Alloc to PrologFlags in {conf.path}, and run `scontrol reconfigure`.",
        )
    frequency = conf.last("GpuFreqDef")
    if frequency and survey.config and survey.config.site.allow_clock_control:
        yield warning(
            f"With GpuFreqDef={frequency} and allow_clock_control, Slurm and DynaPower both set "
            "clocks, and each undoes the other.",
            "Remove GpuFreqDef, or set allow_clock_control to false.",
        )
