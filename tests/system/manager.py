"""A real systemd, as a user's manager in namespaces and a cgroup of its own, with our unit."""

import os
import subprocess
from pathlib import Path

from tests.support.needs import ROOT, need, need_program, need_root
from tests.support.site import SCRIPTS
from tests.support.waiting import wait_for

SYSTEMD = Path("/lib/systemd/systemd")

_BOOT = """\
set -e
mount -t cgroup2 none /sys/fs/cgroup
mount -t tmpfs -o mode=755 none /run
mkdir -p /run/systemd/system
{systemd} --user --unit=idle.target --log-target=console
"""


class Manager:
    def __init__(self, site, rig, overrides):
        need_root()
        need(SYSTEMD.exists(), "systemd")
        for program in ("systemctl", "unshare", "nsenter"):
            need_program(program)
        self._home, self._log = site.folder / "systemd", site.log
        units = self._home / "units"
        (units / "dynapower.service.d").mkdir(parents=True)
        unit = (ROOT / "deploy/dynapower.service").read_text()
        unit = unit.replace("/opt/dynapower/bin", str(SCRIPTS))
        unit = unit.replace("/etc/dynapower/config.yaml", str(site.config))
        (units / "dynapower.service").write_text(unit)
        lines = [f"Environment={name}={value}" for name, value in rig.environment.items()]
        lines += [f"StandardOutput=append:{site.log}", *overrides]
        (units / "dynapower.service.d/test.conf").write_text("\n".join(["[Service]", *lines, ""]))
        for target in ("idle", "basic", "shutdown"):
            (units / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
        self._environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self._home),
            "XDG_RUNTIME_DIR": str(self._home),
            "SYSTEMD_UNIT_PATH": str(units),
            "SYSTEMD_GENERATOR_PATH": str(self._home / "none"),
            "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": str(self._home / "none"),
        }
        self._cgroup = _own_cgroup() / site.folder.name
        self._cgroup.mkdir()
        join = f'echo $$ > {self._cgroup}/cgroup.procs && exec "$@"'
        spaces = ["--cgroup", "--mount", "--pid", "--net", "--fork", "--kill-child", "--mount-proc"]
        boot = ["unshare", *spaces, "sh", "-c", _BOOT.format(systemd=SYSTEMD)]
        self._keeper = subprocess.Popen(["sh", "-c", join, "sh", *boot], env=self._environment)

    def wait_until_up(self):
        wait_for(lambda: (self._home / "systemd/private").exists() or self._keeper.poll())
        assert self._keeper.poll() is None, "systemd did not start"

    def close(self):
        self._keeper.kill()
        self._keeper.wait()
        wait_for(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            Path(folder).rmdir()
        print(self._log.read_text() if self._log.exists() else "")

    def control(self, *words):
        spaces = f"/proc/{self._keeper.pid}/ns"
        enter = ["nsenter", f"--pid={spaces}/pid_for_children", f"--mount={spaces}/mnt"]
        command = [*enter, "systemctl", "--user", *words, "dynapower"]
        done = subprocess.run(
            command, env=self._environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def show(self, name):
        return self.control("show", "--value", f"--property={name}")

    def signal(self, name):
        self.control("kill", "--kill-who=main", f"--signal={name}")


def _own_cgroup():
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    root = next((place for _, place, kind, *_ in mounts if kind == "cgroup2"), None)
    need(root, "cgroup v2")
    folder = Path(root + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())
    need(os.access(folder, os.W_OK), "a cgroup that can be written")
    return folder
