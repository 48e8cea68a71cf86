"""Root may set limits and keep records, and job owners can reach the daemon. Nothing is written."""

import os
import re
import shlex
import shutil
import stat
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from dynapower.cli.doctor.finding import Finding, fault, ok, or_else, skipped, warning
from dynapower.cli.doctor.reach import barrier
from dynapower.cli.doctor.survey import Survey

CAP_SYS_ADMIN = 21
LEAST_FREE_BYTES = 20_000_000


def check(survey: Survey) -> Iterator[Finding]:
    yield _may_set_limits(survey.daemon_pid)
    if survey.daemon:
        yield _state_folder(survey.daemon.state_dir)
    if survey.daemon_pid is None and not os.path.lexists(survey.socket_path):
        return
    sockets = barrier("the daemon's socket", survey.socket_path, "w")
    if survey.daemon and os.path.lexists(survey.daemon.probe_socket):
        sockets = chain(sockets, barrier("the probe's socket", survey.daemon.probe_socket, "w"))
    yield from or_else(sockets, ok(f"Job owners can reach {survey.socket_path}."))


def _may_set_limits(daemon_pid: int | None) -> Finding:
    """It is the daemon's rights that count. With none running, it would have ours."""
    process = Path(f"/proc/{daemon_pid}")
    is_daemon = bool(daemon_pid) and os.access(process / "status", os.R_OK)
    process, who = (process, "The daemon") if is_daemon else (Path("/proc/self"), "This shell")
    status = dict(re.findall(r"^(\w+):\s*(.*)$", (process / "status").read_text(), re.MULTILINE))
    if uid := int(status["Uid"].split()[1]):
        if is_daemon:
            return fault(
                f"The daemon runs as user {uid}, who cannot set a limit.", "Run it as root."
            )
        return warning("Only root can set a limit, and you are not root.", "Run this with sudo.")
    if not int(status["CapEff"], 16) >> CAP_SYS_ADMIN & 1:
        cure = "Add it to the container's capabilities, or to the unit's CapabilityBoundingSet."
        return fault(f"{who} lacks CAP_SYS_ADMIN, which the driver needs to set a limit.", cure)
    uid_map = process / "uid_map"
    if uid_map.exists() and uid_map.read_text().split() != ["0", "0", str(2**32 - 1)]:
        cure = "Run the daemon on the host, or in a container that shares the host's users."
        return warning(f"{who} is root only in a user namespace, which drivers disregard.", cure)
    return ok(f"{who} is root with CAP_SYS_ADMIN, as setting a limit needs.")


def _state_folder(folder: Path) -> Finding:
    there = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    elsewhere = "or set daemon.state_dir to another folder."
    if not os.path.isdir(there):  # noqa: PTH112, as Path.is_dir may raise
        return fault(f"The state folder cannot be at {there}.", f"Move that file, {elsewhere}")
    status = there.stat()
    if there == folder and status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return fault(
            f"Others can write to {folder}, and so choose the limits that GPUs are put back to.",
            f"Run `chmod 700 {shlex.quote(str(folder))}`.",
        )
    if not os.access(there, os.W_OK | os.X_OK):
        if os.geteuid():
            return skipped(f"Only root can check the state folder {folder}.")
        why = f"{there} cannot be written. With no journal, no limit is lowered."
        return fault(why, f"Mount it read-write, {elsewhere}")
    if (free := shutil.disk_usage(there).free) < LEAST_FREE_BYTES:
        why = f"{there} has {free / 1e6:.0f} MB free. With no journal, no limit is lowered."
        return fault(why, f"Free some space, {elsewhere}")
    return ok(f"The state folder {folder} can be {'written' if there == folder else 'made'}.")
