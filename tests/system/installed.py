"""A node as an administrator leaves it: Slurm, and the shipped unit and paths under systemd."""

import subprocess

from dynapower.defaults import SOCKET, STATE_DIR
from tests.system.cluster import Cluster, slurm_version
from tests.system.host import Host
from tests.system.manager import Manager


class _ManagedHost(Host):
    """Slurm's daemons run on the manager's machine, outside any unit."""

    def __init__(self, manager, *place):
        super().__init__(*place)
        self._manager = manager

    def boot(self, environment, services="", beside=None):
        script = f"cd {self._home}\n{services}\nslurmd -c -N {self.name}"
        command = [*self._manager.enter, "sh", "-ec", script]
        subprocess.run(command, env=environment, check=True, timeout=180)

    @property
    def enter(self):
        return [*self._manager.enter, "env", f"--chdir={self._jobs}"]


class Installed:
    """The unit is not started yet. `options` are those of `Cluster`."""

    def __init__(self, site, rig, cleanup, **options):
        self._site = site
        self.cluster = cluster = Cluster(site, rig, **options)
        cleanup.callback(cluster.close)
        if slurm_version() < (24, 5):
            # It would choose v2 in here, and then refuse a machine that has v1 as well.
            (cluster.home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # As with a real site's files, `slurmd -G` and `squeue` can write to none of Slurm's.
        self.manager = manager = Manager(site, rig, [f"ReadOnlyPaths={cluster.home}"])
        cleanup.callback(manager.close)
        manager.wait_until_up()
        cluster.nodes = [_ManagedHost(manager, "n1", site, rig, cluster.home, cluster.jobs)]
        cluster.wait_until_idle()
        site.socket.symlink_to(manager.run_folder / SOCKET.removeprefix("/run/"))
        self._environment = rig.environment | {"SLURM_CONF": str(cluster.home / "slurm.conf")}
        self.configure()

    def configure(self, site=None, policies=(), **daemon):
        shipped = {"state_dir": STATE_DIR, "socket": SOCKET, "gpu_order": "slurm"}
        self._site.configure(site, policies, **shipped | daemon)

    def shell(self, script, **variables):
        """In root's shell on the node."""
        return self.manager.run(
            "sh", "-c", script, SLURMD_NODENAME="n1", **self._environment | variables
        )
