"""Finds this node's Slurm, and asks it things under a deadline."""

import os
import re
import shutil
from functools import cached_property
from pathlib import Path

from dynapower.cli.doctor.plugstack import Plugin, read_plugins
from dynapower.cli.doctor.slurm_conf import SlurmConf, parse_shown, read_conf
from dynapower.errors import DynaPowerError
from dynapower.node.slurm import ask
from dynapower.text import printable

# `slurmd -G` may start every GPU. The others only wait for the controller.
SLURMD_WITHIN_S, ASK_WITHIN_S = 20.0, 10.0
# Where packages put it, and then where slurmd keeps a configless node's copy.
USUAL_CONFS = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")


class Slurm:
    def __init__(self) -> None:
        # Why `conf` is None, where that is not simply for want of Slurm.
        self.problem = ""

    @cached_property
    def conf(self) -> SlurmConf | None:
        given = os.environ.get("SLURM_CONF")
        path = given or next(filter(os.path.exists, USUAL_CONFS), None)
        try:
            if path:
                return read_conf(Path(path).absolute())
            # A Slurm that was built from source has its own idea of the place.
            if shutil.which("scontrol"):
                return parse_shown(_output(["scontrol", "show", "config"], ASK_WITHIN_S))
        except DynaPowerError as error:
            self.problem = str(error)
        return None

    @cached_property
    def gres_report(self) -> str:
        """What `slurmd -G` prints, errors and all."""
        return self._ask(["slurmd", "-G", *(["-N", _node()] if _node() else [])], SLURMD_WITHIN_S)

    @cached_property
    def release(self) -> str | None:
        """Such as 24.11."""
        try:
            found = re.search(r"\b(\d\d\.\d\d)\.\d", self._ask(["slurmd", "-V"], ASK_WITHIN_S))
        except DynaPowerError:
            return None
        return found[1] if found else None

    @cached_property
    def plugins(self) -> list[Plugin]:
        return read_plugins(self.conf) if self.conf else []

    def why_not_loaded(self, ours: Plugin) -> str:
        if not os.path.exists(ours.path):  # noqa: PTH110, as Path.exists may raise
            return "is missing"
        if ours.built_for is None:
            return "cannot be read as DynaPower's plugin"
        if self.release not in (None, ours.built_for):
            return f"was built for Slurm {ours.built_for} and this is {self.release}"
        return ""

    def takes_only_last(self, key: str) -> bool:
        """Newer versions run every Prolog and Epilog that is listed. Older ones complain."""
        try:
            return bool(re.search(rf"\b{key}\b.* specified more than once", self.gres_report, re.I))
        except DynaPowerError:
            return False

    def jobs_here(self) -> list[str]:
        """Raises where there is a Slurm that cannot say."""
        if self.conf is None:
            if self.problem:
                raise DynaPowerError(self.problem)
            return []
        where = f"--nodelist={_node() or 'localhost'}"
        listed = self._ask(["squeue", "--all", "--noheader", "--format=%A", where], ASK_WITHIN_S)
        return [line for line in map(str.strip, listed.splitlines()) if line.isdigit()]

    def _ask(self, command: list[str], within_s: float) -> str:
        conf = self.conf
        is_known = conf is not None and os.path.exists(conf.path)  # noqa: PTH110
        return _output(command, within_s, str(conf.path) if conf and is_known else "")


def _node() -> str:
    return os.environ.get("SLURMD_NODENAME", "")


def _output(command: list[str], within_s: float, conf: str = "") -> str:
    shown = "`slurmd -G`" if command[1] == "-G" else f"`{command[0]}`"
    done = ask(command, conf, within_s)
    if done.returncode:
        last_line = printable(done.stdout.strip().rpartition("\n")[2])
        raise DynaPowerError(f"{shown} failed ({last_line or f'status {done.returncode}'})")
    return done.stdout
