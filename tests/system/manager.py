"""A real systemd as PID 1, with its journal and the shipped unit, in namespaces of its own.

Inside, /etc and /opt are throwaway copies, /run is the site's folder `systemd`, and /var/lib, /tmp
and /dev are new. The kernel's settings are read-only, so nothing on this machine changes.
"""

import os
import re
import shlex
import stat
import subprocess
import sys
from pathlib import Path

from dynapower.defaults import CONFIG
from tests.support.needs import ROOT, need, need_program, need_root
from tests.support.site import SCRIPTS
from tests.support.waiting import wait_for

SYSTEMD, UNIT = Path("/lib/systemd/systemd"), ROOT / "deploy/dynapower.service"
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_BOOT = """\
set -e
mount --bind {run} /run
mkdir /run/boot
mount -t tmpfs none /run/boot
cd /run/boot
{keep}
for folder in etc opt; do
    mkdir $folder $folder.work
    if [ $folder = etc ]; then cp -L /etc/hosts etc; fi
    mount -t overlay -o lowerdir=/$folder,upperdir=$folder,workdir=$folder.work none /$folder
done
for folder in /dev /var/lib /var/log {private}; do mount -t tmpfs -o mode=755 none $folder; done
for folder in /tmp /var/tmp /dev/shm; do mkdir -p $folder; mount -t tmpfs none $folder; done
for device in null:3 zero:5 random:8 urandom:9; do
    mknod -m 666 /dev/${{device%:*}} c 1 ${{device#*:}}
done
{reopen}
mount -t sysfs -o ro none /sys
mount -t cgroup2 none /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys
ip link set lo up
rm -rf /etc/dynapower /opt/dynapower /etc/machine-id /etc/systemd/*.conf*
mkdir -p /etc/dynapower {programs.parent}
ln -s {scripts} {programs}
ln -s {config} {config_link}
cd /
exec {systemd} --system --unit=idle.target --log-target=journal --show-status=no
"""
_BARE = "[Unit]\nDefaultDependencies=no\n"
_OTHER_UNITS = {
    **{f"{name}.target": _BARE for name in ("sysinit", "basic", "shutdown")},
    "idle.target": f"{_BARE}Requires=systemd-journald.service\nAfter=systemd-journald.service\n",
    "systemd-journald.socket": f"""{_BARE}[Socket]
ListenDatagram=/run/systemd/journal/socket
ListenDatagram=/run/systemd/journal/dev-log
ListenStream=/run/systemd/journal/stdout
PassCredentials=yes
""",
    "systemd-journald.service": f"""{_BARE}Requires=systemd-journald.socket
After=systemd-journald.socket
[Service]
Type=notify
ExecStartPre=ln -sf /run/systemd/journal/dev-log /dev/log
ExecStart={SYSTEMD}-journald
StandardOutput=null
FileDescriptorStoreMax=64
""",
}


class Manager:
    def __init__(self, site, rig, overrides):
        """`overrides` are lines of a drop-in, which starts in the section [Service]."""
        need_root()
        need(SYSTEMD.exists(), "systemd")
        need("overlay" in Path("/proc/filesystems").read_text(), "overlayfs")
        for program in ("systemctl", "journalctl", "unshare", "nsenter", "ip"):
            need_program(program)
        self.run_folder = site.folder / "systemd"
        self.run_folder.mkdir(exist_ok=True)
        kept = _needed_paths(site.folder, self.run_folder, Path(rig.replay).parent)
        self._write_units(rig, kept, overrides)
        self._cgroup = _own_cgroup() / site.folder.name
        self._cgroup.mkdir()
        join = f'echo $$ > {self._cgroup}/cgroup.procs && exec "$@"'
        spaces = ["--cgroup", "--mount", "--pid", "--net", "--ipc", "--uts", "--mount-proc"]
        boot = ["unshare", *spaces, "--fork", "--kill-child", "sh", "-c", self._script(site, kept)]
        environ = {
            "PATH": PATH,
            # Without this, systemd would take the machine for its own.
            "container": "test",
            "SYSTEMD_UNIT_PATH": "/run/systemd/transient:/run/units",
            "SYSTEMD_GENERATOR_PATH": "/run/none",
            "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": "/run/none",
        }
        self._keeper = subprocess.Popen(
            ["sh", "-c", join, "sh", *boot],
            env=environ,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _write_units(self, rig, kept, overrides):
        units = self.run_folder / "units"
        (units / "dynapower.service.d").mkdir(parents=True)
        # The daemon has a /tmp of its own, which is where a test's files are.
        in_tmp = (path for path in kept if path.is_relative_to("/tmp"))
        lines = [f'BindReadOnlyPaths="{path}"' for path in in_tmp if path != rig.state.parent]
        lines += [f"BindPaths={rig.state.parent}"]
        lines += [f"Environment={name}={value}" for name, value in rig.environment.items()]
        files = _OTHER_UNITS | {
            "dynapower.service": UNIT.read_text(),
            "dynapower.service.d/test.conf": "\n".join(["[Service]", *lines, *overrides, ""]),
        }
        for name, text in files.items():
            (units / name).write_text(text)

    def _script(self, site, kept):
        closed = {p for path in kept for p in path.parents if not p.stat().st_mode & stat.S_IXOTH}
        quoted = list(enumerate(shlex.quote(str(path)) for path in kept))
        return _BOOT.format(
            run=self.run_folder,
            keep="\n".join(f"mkdir {n}; mount --bind {path} {n}" for n, path in quoted),
            # A folder such as /root is hidden, so that a job's user can reach a Python under it.
            private=shlex.join(str(path) for path in closed if closed.isdisjoint(path.parents)),
            reopen="\n".join(f"mkdir -p {path}; mount --bind {n} {path}" for n, path in quoted),
            programs=Path(re.search(r"^ExecStart=(\S+)", UNIT.read_text(), re.MULTILINE)[1]).parent,
            scripts=shlex.quote(str(SCRIPTS)),
            config=site.config,
            config_link=CONFIG,
            systemd=SYSTEMD,
        )

    def wait_until_up(self):
        wait_for(lambda: (self.run_folder / "systemd/private").exists() or self._keeper.poll(), 60)
        assert self._keeper.poll() is None, "systemd did not start"
        assert self.run("systemctl", "start", "idle.target").returncode == 0

    def close(self):
        if self._keeper.poll() is None:
            print(self.run("journalctl", "--output=cat").stdout)
        self._keeper.kill()
        self._keeper.wait()
        wait_for(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text(), 60)
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            Path(folder).rmdir()

    @property
    def enter(self):
        """Runs what follows it on this systemd's machine, outside the unit."""
        spaces = {"pid": "pid_for_children", "mount": "mnt", "net": "net", "cgroup": "cgroup"}
        folder = f"/proc/{self._keeper.pid}/ns"
        return ["nsenter", *(f"--{option}={folder}/{name}" for option, name in spaces.items())]

    def run(self, *command, **variables):
        environ = {"PATH": f"{SCRIPTS}:{PATH}"} | variables
        return subprocess.run(
            [*self.enter, *command], env=environ, capture_output=True, text=True, timeout=180
        )

    def control(self, *words):
        done = self.run("systemctl", *words, "dynapower")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def show(self, name):
        return self.control("show", "--value", f"--property={name}")

    def signal(self, name):
        self.control("kill", "--kill-who=main", f"--signal={name}")

    def log(self):
        self.run("journalctl", "--sync")
        return self.run("journalctl", "--output=cat").stdout

    def drop_in(self, text):
        """As `systemctl edit` would."""
        (self.run_folder / "units/dynapower.service.d/zz-override.conf").write_text(text)
        assert self.run("systemctl", "daemon-reload").returncode == 0


def _needed_paths(*folders):
    """These, our Python and the checkout. None is inside another."""
    named = (*folders, ROOT, sys.base_prefix, sys.prefix, *sys.path)
    paths = {Path(path).resolve() for path in named if Path(path).is_dir()}
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def _own_cgroup():
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    root = next((place for _, place, kind, *_ in mounts if kind == "cgroup2"), None)
    need(root, "cgroup v2")
    folder = Path(root + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())
    need(os.access(folder, os.W_OK), "a cgroup that can be written")
    return folder
