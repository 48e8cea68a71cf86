"""Slurm will load the SPANK plugin, and the plugin can reach the hook client and the daemon."""

import os
from collections.abc import Iterator
from pathlib import Path

from dynapower.cli.doctor.checks.hooks import INSTALL_PLUGIN, open_to_owners
from dynapower.cli.doctor.finding import Finding, fault, ok, or_else, skipped, warning
from dynapower.cli.doctor.plugstack import Plugin, stack_file
from dynapower.cli.doctor.reach import barrier
from dynapower.cli.doctor.survey import Survey
from dynapower.cli.doctor.wrappers import interpreter_of
from dynapower.defaults import PREFIX, SOCKET

# As in slurm/spank/step.c.
USUAL_HOOK = "/opt/dynapower/bin/dynapower-hook"


def check(survey: Survey) -> Iterator[Finding]:
    conf = survey.slurm.conf
    if conf is None:
        yield skipped("No Slurm was found.")
        return
    ours = [plugin for plugin in survey.slurm.plugins if plugin.is_ours]
    if not ours:
        yield warning(
            f"The SPANK plugin is not in {stack_file(conf)}, so jobs have no --power-policy.",
            f"{INSTALL_PLUGIN}. It replaces the task hooks, which break Pyxis jobs.",
        )
        return
    plugin = ours[0]
    if len(ours) > 1:
        files = " and ".join(dict.fromkeys(str(each.listed_in) for each in ours))
        yield warning(f"The plugin is listed {len(ours)} times, in {files}.", "Keep one line.")
    if required := next((each for each in ours if each.is_required), None):
        yield warning(
            "The plugin is `required`, so sbatch and srun fail wherever it does not load, as "
            "after an upgrade of Slurm.",
            f"Write `optional` in {required.listed_in}.",
        )
    if why := survey.slurm.why_not_loaded(plugin):
        level, result = (fault, "starts no job") if plugin.is_required else (warning, "skips it")
        yield level(f"{plugin.path} {why}, so Slurm {result}.", f"{INSTALL_PLUGIN}.")
        return
    if survey.slurm.release is None:
        yield skipped("The plugin's release cannot be compared: `slurmd -V` does not answer.")
    is_sound = ok(f"{plugin.path} is listed, and was built for Slurm {plugin.built_for}.")
    yield from or_else(_of_reach(survey, plugin), is_sound)


def _of_reach(survey: Survey, plugin: Plugin) -> Iterator[Finding]:
    """The plugin fails no job, so only slurmd's log would show these."""
    yield from barrier("the plugin", plugin.path, "r")
    line = f"its line in {plugin.listed_in}"
    hook = plugin.setting("hook", USUAL_HOOK)
    cure = f"Put hook={Path(PREFIX, 'bin/dynapower-hook')} on {line}."
    if os.path.lexists(hook):
        yield from open_to_owners(hook, interpreter_of(hook))
        if hook.is_relative_to(PREFIX / "versions"):
            yield warning(f"The plugin's {hook} will be deleted after an upgrade.", cure)
    else:
        yield fault(f"The plugin's {hook} is missing, so no job's kernels are seen.", cure)
    called, socket = plugin.setting("socket", SOCKET), survey.daemon and survey.daemon.socket
    if socket and os.path.realpath(called) != os.path.realpath(socket):
        yield fault(
            f"The plugin looks for the daemon at {called}, and daemon.socket is {socket}.",
            f"Put socket={socket} on {line}.",
        )
