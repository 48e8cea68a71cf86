"""One machine of the test cluster: its own processes, mounts, /run, daemon and stand-in GPUs."""

import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

from tests.support.needs import ROOT
from tests.support.waiting import wait_for

_BOOT = """\
set -e
mount -t tmpfs -o mode=755 none /run
ln -s {site} /run/dynapower
{openings}
{services}
slurmd -c -N {name}
touch booted-{name}
while :; do sleep 1; done
"""


class Host:
    def __init__(self, name, site, rig, home, jobs):
        self.name, self.site, self.rig = name, site, rig
        self._home, self._jobs, self._keeper = home, jobs, None

    def declare_gpus(self):
        """Its lines of gres.conf. Without AutoDetect, positions follow them."""
        devices = self._home / "dev" / self.name
        devices.mkdir(parents=True)
        for gpu in sorted(self.rig.gpus, key=lambda gpu: gpu.cuda_ordinal):
            file = devices / f"nvidia{gpu.minor}"
            os.mknod(file, stat.S_IFCHR | 0o666, os.makedev(1, 3))
            yield f"NodeName={self.name} Name=gpu File={file}"

    def boot(self, environment, services="", beside=None):
        """It shares the network of the host that it is beside, or has a new one."""
        openings = "\n".join(_openings())
        script = _BOOT.format(
            site=self.site.folder, openings=openings, services=services, name=self.name
        )
        spaces = ["unshare", "--pid", "--mount", "--fork", "--kill-child", "--mount-proc"]
        spaces = ["nsenter", beside._join("net"), *spaces] if beside else [*spaces, "--net"]
        self._keeper = subprocess.Popen(
            [*spaces, "sh", "-c", script], cwd=self._home, env=environment
        )
        booted = self._home / f"booted-{self.name}"
        wait_for(lambda: booted.exists() or self._keeper.poll() is not None, 180)
        assert self._keeper.poll() is None, f"Slurm did not start on {self.name}"
        self.site.prefix = self.enter

    def close(self):
        if self._keeper:
            self._keeper.kill()
            self._keeper.wait()

    @property
    def enter(self):
        """Runs what follows it on this host."""
        spaces = [self._join("pid", "pid_for_children"), self._join("net")]
        return ["nsenter", *spaces, self._join("mount", "mnt"), "env", f"--chdir={self._jobs}"]

    def _join(self, option, space=None):
        return f"--{option}=/proc/{self._keeper.pid}/ns/{space or option}"


def _openings():
    """Commands that show the test's user our Python and checkout, where they are under a private
    folder such as /root. That folder is hidden in the namespace, and only those paths reappear."""
    wanted = sorted({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT)})
    private = {
        path: closed[-1]
        for path in wanted
        if (closed := [p for p in path.parents if not p.stat().st_mode & stat.S_IXOTH])
    }
    for number, path in enumerate(private):
        yield f"mkdir -p kept{number}; mount --rbind {shlex.quote(str(path))} kept{number}"
    for folder in set(private.values()):
        yield f"mount -t tmpfs -o mode=755 none {shlex.quote(str(folder))}"
    for number, path in enumerate(shlex.quote(str(path)) for path in private):
        yield f"mkdir -p {path}; mount --rbind kept{number} {path}"
