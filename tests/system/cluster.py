"""A real Slurm with one node, in namespaces of its own."""

import os
import pwd
import shlex
import shutil
import socket
import stat
import subprocess
import sys
from pathlib import Path

from tests.support.needs import ROOT, need_program, need_root
from tests.support.site import SCRIPTS
from tests.support.waiting import wait_for

USER = pwd.getpwnam("nobody")

_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.sock,cred_expire={credentials_s}
StateSaveLocation={home}/saved
SlurmctldPidFile={home}/slurmctld.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdSpoolDir={home}/spool-%n
SlurmdPidFile={home}/slurmd-%n.pid
SlurmdLogFile={home}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
KillWait=2
Prolog={hooks}/prolog
Epilog={hooks}/epilog
TaskProlog={hooks}/task-prolog
TaskEpilog={hooks}/task-epilog
PrologFlags=Alloc
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=8 Gres=gpu:4
PartitionName=gpu Nodes=n1 Default=YES State=UP
"""
_BOOT = """\
set -e
ip link set lo up
ip addr add 127.0.0.2/8 dev lo
mount -t tmpfs -o mode=755 none /run
ln -s {site} /run/dynapower
{openings}
mungekey -c -k munge.key
munged -f --socket=$PWD/munge.sock --key-file=$PWD/munge.key --pid-file=$PWD/munge.pid \\
    --log-file=$PWD/munge.log --seed-file=$PWD/munge.seed
slurmctld -c
slurmd -c -N n1
touch booted
while :; do sleep 1; done
"""


class Cluster:
    def __init__(self, site, rig, credentials_s=120):
        """A requeued job waits out its credentials. One that is hurried gets no new prolog."""
        need_root()
        for program in ("slurmd", "slurmctld", "munged", "unshare", "nsenter", "setpriv", "ip"):
            need_program(program)
        self.home, self.jobs = site.folder / "slurm", site.folder / "jobs"
        for folder in (self.home, self.jobs, self.home / "dev"):
            folder.mkdir()
        os.chown(self.jobs, USER.pw_uid, USER.pw_gid)
        host = socket.gethostname().partition(".")[0]
        self.hooks = self._install_hooks()
        conf = _CONF.format(
            host=host, home=self.home, hooks=self.hooks, credentials_s=credentials_s
        )
        (self.home / "slurm.conf").write_text(conf)
        self._declare_gpus(rig)
        self._environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "SLURM_CONF": str(self.home / "slurm.conf"),
        }
        self._job_environment = self._environment | rig.environment
        boot = _BOOT.format(site=site.folder, openings="\n".join(_openings(self.home)))
        spaces = ["--pid", "--net", "--mount", "--fork", "--kill-child", "--mount-proc"]
        self._keeper = subprocess.Popen(
            ["unshare", *spaces, "sh", "-c", boot], cwd=self.home, env=self._environment
        )

    def wait_until_idle(self):
        wait_for(lambda: (self.home / "booted").exists() or self._keeper.poll() is not None)
        assert self._keeper.poll() is None, "Slurm did not start"
        wait_for(lambda: self.node_state() == "idle", 60)

    def close(self):
        self._keeper.kill()
        self._keeper.wait()
        for log in self.home.glob("slurm*.log"):
            print(log.name, log.read_text()[-3000:])

    @property
    def enter(self):
        """Runs what follows it on the node."""
        spaces = f"/proc/{self._keeper.pid}/ns"
        enter = ["nsenter", f"--pid={spaces}/pid_for_children", f"--net={spaces}/net"]
        return [*enter, f"--mount={spaces}/mnt", "env", f"--chdir={self.jobs}"]

    def as_root(self, *command):
        subprocess.run([*self.enter, *command], env=self._environment, check=True, timeout=120)

    def as_user(self, *command, **variables):
        become = ["setpriv", f"--reuid={USER.pw_uid}", f"--regid={USER.pw_gid}", "--clear-groups"]
        environ = self._job_environment | variables
        return subprocess.run(
            [*self.enter, *become, *command],
            env=environ,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def submit(self, *lines, **variables):
        script = self.jobs / "script.sh"
        script.write_text("\n".join(["#!/bin/sh", *lines, ""]))
        done = self.as_user("sbatch", "--parsable", script, **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def is_empty(self):
        return not self.as_user("squeue", "--noheader").stdout

    def node_state(self):
        return self.as_user("sinfo", "--noheader", "--format=%T").stdout.strip()

    def output_of(self, job_id):
        wait_for(self.is_empty, 120)
        return (self.jobs / f"slurm-{job_id}.out").read_text().splitlines()

    def _install_hooks(self):
        """Laid out as pip installs them, which is how they find the program."""
        prefix = self.home / "prefix"
        hooks = shutil.copytree(ROOT / "slurm", prefix / "share/dynapower/slurm")
        (prefix / "bin").symlink_to(SCRIPTS)
        return hooks

    def _declare_gpus(self, rig):
        """Without AutoDetect, positions follow the lines of gres.conf."""
        lines = []
        for gpu in sorted(rig.gpus, key=lambda gpu: gpu.cuda_ordinal):
            file = self.home / "dev" / f"nvidia{gpu.minor}"
            os.mknod(file, stat.S_IFCHR | 0o666, os.makedev(1, 3))
            lines.append(f"NodeName=n1 Name=gpu File={file}\n")
        (self.home / "gres.conf").write_text("".join(lines))


def _openings(scratch):
    """Commands that show the test's user our Python and checkout, where they are under a private
    folder such as /root. That folder is hidden in the namespace, and only those paths reappear."""
    wanted = sorted({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT)})
    private = {
        path: closed[-1]
        for path in wanted
        if (closed := [p for p in path.parents if not p.stat().st_mode & stat.S_IXOTH])
    }
    for number, path in enumerate(private):
        yield f"mkdir {scratch}/kept{number}; mount --rbind {shlex.quote(str(path))} kept{number}"
    for folder in set(private.values()):
        yield f"mount -t tmpfs -o mode=755 none {shlex.quote(str(folder))}"
    for number, path in enumerate(shlex.quote(str(path)) for path in private):
        yield f"mkdir -p {path}; mount --rbind kept{number} {path}"
