"""A real Slurm with one node or more, in namespaces of its own."""

import pwd
import shutil
import socket
import subprocess

from tests.support.needs import ROOT, need_program, need_root
from tests.support.site import SCRIPTS
from tests.support.waiting import wait_for
from tests.system.accounting import prepare as prepare_accounting
from tests.system.host import Host

USER, OTHER_USER = pwd.getpwnam("nobody"), pwd.getpwnam("daemon")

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
PrologFlags=Alloc
PlugStackConfig={home}/plugstack.conf
{nodes}
PartitionName=gpu Nodes=ALL Default=YES State=UP"""
_NODE = "NodeName={} NodeHostname={} NodeAddr=127.0.0.1 Port={} CPUs=8 Gres=gpu:4"
_NETWORK_AND_MUNGE = """\
ip link set lo up
ip addr add 127.0.0.2/8 dev lo
mungekey -c -k munge.key
munged -f --socket=$PWD/munge.sock --key-file=$PWD/munge.key --pid-file=$PWD/munge.pid \\
    --log-file=$PWD/munge.log --seed-file=$PWD/munge.seed"""


class Cluster:
    """The controller and users' commands run on the first of `nodes`, which are n1, n2 and so on.
    Once booted, a node's `site.start()` starts its daemon inside that node."""

    def __init__(self, site, rig, others=(), **options):
        """`others` has a site and a rig for each further node. `options` are those of `_write`."""
        need_root()
        for program in ("slurmd", "slurmctld", "munged", "unshare", "nsenter", "setpriv", "ip"):
            need_program(program)
        self.home, self.jobs = site.folder / "slurm", site.folder / "jobs"
        for folder in (self.home, self.jobs):
            folder.mkdir()
        self.jobs.chmod(0o777)
        self.nodes = [
            Host(f"n{number}", *parts, self.home, self.jobs)
            for number, parts in enumerate([(site, rig), *others], 1)
        ]
        self.hooks = self._install_hooks()
        self._services = [_NETWORK_AND_MUNGE]
        self._write(**options)
        self._environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "SLURM_CONF": str(self.home / "slurm.conf"),
        }
        self._job_environment = self._environment | rig.environment
        if others:
            # A job has one environment, and this path leads each task to its own node's GPUs.
            self._job_environment["STANDIN_STATE"] = f"/run/dynapower/{rig.state.name}"

    def _write(self, credentials_s=120, task_hooks=True, plugstack=(), conf=(), accounting=False):
        """`plugstack` has the lines of plugstack.conf, and `conf` more lines for slurm.conf.
        With `accounting`, both users have the accounts and QOS of accounting.py.
        A requeued job waits out its credentials. One that is hurried gets no new prolog."""
        host = socket.gethostname().partition(".")[0]
        nodes = [_NODE.format(node.name, host, port) for port, node in enumerate(self.nodes, 17001)]
        base = _CONF.format(
            host=host,
            home=self.home,
            hooks=self.hooks,
            credentials_s=credentials_s,
            nodes="\n".join(nodes),
        )
        tasks = [f"TaskProlog={self.hooks}/task-prolog", f"TaskEpilog={self.hooks}/task-epilog"]
        if accounting:
            settings, services = prepare_accounting(self.home, (USER, OTHER_USER))
            conf = [settings, *conf]
            self._services.append(services)
        files = {
            "slurm.conf": [base, *(tasks if task_hooks else ()), *conf],
            "cgroup.conf": _cgroup_conf(),
            "plugstack.conf": plugstack,
            "gres.conf": [line for node in self.nodes for line in node.declare_gpus()],
        }
        for name, lines in files.items():
            (self.home / name).write_text("".join(f"{line}\n" for line in lines))

    def wait_until_idle(self):
        """Boots every node."""
        first, *others = self.nodes
        first.boot(self._environment, "\n".join([*self._services, "slurmctld -c"]))
        for node in others:
            node.boot(self._environment, beside=first)
        wait_for(lambda: self.node_state() == "idle", 60)

    def close(self):
        for node in self.nodes:
            node.close()
        for log in self.home.glob("slurm*.log"):
            print(log.name, log.read_text()[-3000:])

    def configure(self, site=None, policies=(), **daemon):
        """Writes the same configuration for every node's daemon."""
        for node in self.nodes:
            node.site.configure(site, policies, **{"gpu_order": "slurm"} | daemon)

    def start(self):
        """Starts every node's daemon."""
        for node in self.nodes:
            node.site.start()
        return self

    @property
    def enter(self):
        """Runs what follows it on the first node."""
        return self.nodes[0].enter

    def as_root(self, *command):
        subprocess.run([*self.enter, *command], env=self._environment, check=True, timeout=120)

    def as_user(self, *command, user=USER, **variables):
        become = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        environ = self._job_environment | variables
        return subprocess.run(
            [*self.enter, *become, *command],
            env=environ,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def sbatch(self, *lines, shebang="#!/bin/sh", arguments=(), **variables):
        script = self.jobs / "script.sh"
        script.write_text("\n".join([shebang, *lines, ""]))
        return self.as_user("sbatch", "--parsable", *arguments, script, **variables)

    def submit(self, *lines, **options):
        """As `sbatch`, for a job that must be accepted. Gives its id."""
        done = self.sbatch(*lines, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def is_empty(self):
        return not self.as_user("squeue", "--noheader").stdout

    def node_state(self):
        """One word while all nodes agree."""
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


def slurm_version():
    """Such as (22, 5)."""
    done = subprocess.run([need_program("slurmd"), "-V"], capture_output=True, text=True)
    return tuple(int(part) for part in done.stdout.split()[-1].split(".")[:2])


def _cgroup_conf():
    """Later releases make cgroups even when no plugin needs them, and 22.05 has no such switch."""
    return ["CgroupPlugin=disabled"] if slurm_version() >= (24, 5) else ["# The defaults"]
