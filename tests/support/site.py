"""A site in a scratch folder: its configuration, its daemon and the installed commands."""

import os
import signal
import subprocess
import sysconfig
from contextlib import suppress
from pathlib import Path

import httpx
import yaml

from tests.support.waiting import wait_for

SCRIPTS = Path(sysconfig.get_path("scripts"))
STEADY = [{"name": "steady", "power_limit": "300W"}]
AS_FOUND = [600] * 4


def clean_environment():
    foreign = ("SLURM", "CUDA_", "DYNAPOWER_", "ENVIRONMENT", "NOTIFY_SOCKET")
    environ = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
    return environ | {"PATH": f"{SCRIPTS}:{os.environ['PATH']}", "DYNAPOWER_JOURNALD": "off"}


class Site:
    def __init__(self, folder, environment):
        self.folder, self.config, self.socket = folder, folder / "config.yaml", folder / "api.sock"
        self.log = folder / "daemon.log"
        self.environment = clean_environment() | environment
        self.environment["DYNAPOWER_SOCKET"] = str(self.socket)
        self.api = httpx.Client(
            transport=httpx.HTTPTransport(uds=str(self.socket)), base_url="http://node", timeout=20
        )
        self.daemon, self._programs = None, []
        # What the daemon is started under, unless `start` is told otherwise.
        self.prefix = ()
        self.configure()

    def configure(self, site=None, policies=(), **daemon):
        place = {"state_dir": str(self.folder / "state"), "socket": str(self.socket)}
        daemon = {**place, "listen": "off", "gpu_order": "pci", **daemon}
        content = {"daemon": daemon, "global": site or {}, "policies": list(policies)}
        self.config.write_text(yaml.safe_dump(content))

    def start(self, prefix=None):
        prefix = self.prefix if prefix is None else prefix
        with self.log.open("w") as log:
            command = [*prefix, "dynapower", "daemon", "--config", self.config]
            self.daemon = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        wait_for(lambda: " serves " in self.log.read_text() or self.daemon.poll() is not None, 60)
        assert self.daemon.poll() is None, self.log.read_text()
        return self

    def stop(self, how=signal.SIGTERM):
        if not any(str(word).startswith("--pid") for word in self.daemon.args):
            self.daemon.send_signal(how)
        elif self.daemon.poll() is None:
            # To enter a pid namespace nsenter forks, and it passes no signal on.
            children = Path(f"/proc/{self.daemon.pid}/task/{self.daemon.pid}/children")
            for child in children.read_text().split():
                with suppress(ProcessLookupError):
                    os.kill(int(child), how)
        return self.daemon.wait(30)

    def close(self):
        self.api.close()
        for program in self._programs:
            program.kill()
            program.wait()
        if self.daemon:
            self.stop(signal.SIGKILL)
            print(self.log.read_text())

    def run(self, *command, **variables):
        environ = self.environment | variables
        return subprocess.run(command, env=environ, capture_output=True, text=True, timeout=180)

    def spawn(self, *command, **variables):
        """It is ended with the site."""
        environ = self.environment | variables
        self._programs.append(subprocess.Popen(command, env=environ, stdout=subprocess.DEVNULL))
        return self._programs[-1]

    def hook(self, name, job_id=1, policy=None, gpus="0", **variables):
        slurm = {"SLURM_JOB_ID": str(job_id), "SLURM_JOB_UID": str(os.getuid())}
        slurm |= {
            "SLURM_JOB_GPUS": gpus,
            "SLURM_JOB_COMMENT": f"dynapower:{policy}" if policy else "",
        }
        done = self.run("dynapower-hook", name, **slurm | variables)
        assert done.returncode == 0
        return done

    def task_variables(self, job_id=1, **variables):
        lines = self.hook("task-prolog", job_id, **variables).stdout.splitlines()
        return dict(line[7:].split("=", 1) for line in lines if line.startswith("export "))

    def get(self, route):
        return self.api.get(route).raise_for_status().json()
