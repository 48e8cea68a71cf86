import json
import os
import shutil
import subprocess

import pytest

from dynapower.cli.doctor import checks
from dynapower.cli.doctor.survey import Survey
from dynapower.defaults import PROBE
from tests.cli.doctor.mock_daemon import MockDaemon
from tests.standins.rig import MINORS, POSITIONS, step
from tests.support.needs import ROOT
from tests.support.site import SCRIPTS


class Report:
    def __init__(self, status, output, errors=""):
        assert "Traceback" not in errors and "bug in DynaPower" not in output, errors + output
        self.status, self.findings = status, json.loads(output)["findings"]
        assert status == any(each["level"] == "fault" for each in self.findings)

    def of(self, check, level):
        """What was said, and the cures, as one text."""
        said = [each for each in self.findings if (each["check"], each["level"]) == (check, level)]
        return "\n".join(f"{each['text']} {each.get('cure', '')}" for each in said)

    @property
    def traced(self):
        return self.of("tracing", "ok")

    def rows(self, check):
        return next(e["rows"] for e in self.findings if e["check"] == check and "rows" in e)


class Patient:
    """A site with a mock Slurm. Its PATH and SLURM_CONF lead to no real one."""

    def __init__(self, site, rig):
        self.site, self.bin, self.conf = site, site.folder / "bin", site.folder / "slurm.conf"
        self.hooks = shutil.copytree(ROOT / "slurm", site.folder / "prefix/share/dynapower/slurm")
        self.bin.mkdir()
        (site.folder / "prefix/bin").mkdir()
        self.script(site.folder / "prefix/bin/dynapower-hook", "exit 0")
        minors = [MINORS[POSITIONS.index(position)] for position in range(len(MINORS))]
        self.slurm_has(minors)
        self.program("squeue", "exit 0")
        self.slurm_says()
        site.environment |= {"PATH": f"{SCRIPTS}:{self.bin}", "SLURM_CONF": str(self.conf)}
        site.configure(gpu_order="slurm")
        self.command = ["dynapower", "doctor", "--config", str(site.config), "--json"]

    @staticmethod
    def script(path, *lines):
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(["#!/bin/sh", *lines, ""]))
        path.chmod(0o755)
        return path

    def program(self, name, *lines):
        return self.script(self.bin / name, *lines)

    def slurm_has(self, minors):
        lines = (f"echo 'Gres Name=gpu Count=1 Index=0 File=/dev/nvidia{n} x'" for n in minors)
        self.program("slurmd", *lines)

    def wrapper(self, name):
        socket = f"export DYNAPOWER_SOCKET={self.site.socket}"
        return self.script(self.site.folder / name, socket, f"exec {self.hooks}/{name}")

    def slurm_says(self, *lines, **changed):
        keys = {"Prolog": "prolog", "Epilog": "epilog"}
        keys |= {"TaskProlog": "task-prolog", "TaskEpilog": "task-epilog"}
        settings = {key: self.wrapper(name) for key, name in keys.items()}
        settings |= {"PrologFlags": "Alloc", **changed}
        pairs = [f"{key}={value}" for key, value in settings.items() if value]
        self.conf.write_text("\n".join([*pairs, *lines, ""]))

    def examine(self, *options, prefix=(), **variables):
        done = self.site.run(*prefix, *self.command, *options, **variables)
        return Report(done.returncode, done.stdout, done.stderr)

    def begin(self, *options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*self.command, *options], env=self.site.environment, **pipes)

    @staticmethod
    def report_of(running):
        output, errors = running.communicate(timeout=120)
        return Report(running.returncode, output, errors)

    @property
    def can_be_faultless(self):
        """Not as an ordinary user, nor from a checkout that job owners cannot enter."""
        return os.geteuid() == 0 and all(p.stat().st_mode & 1 for p in PROBE.parents)


@pytest.fixture
def patient(site, rig):
    return Patient(site, rig)


@pytest.fixture
def at_home(patient, monkeypatch):
    """For checks that run in the test's own process. Their children get the stand-ins too."""
    for name in os.environ.keys() - patient.site.environment.keys():
        monkeypatch.delenv(name)
    for name, value in patient.site.environment.items():
        monkeypatch.setenv(name, value)

    def examine(*names):
        with Survey(patient.site.config) as survey:
            findings = [
                {"check": name, **finding._asdict()}
                for name in names
                for finding in checks.run(checks.ALL[name], survey)
            ]
        status = int(any(each["level"] == "fault" for each in findings))
        return Report(status, json.dumps({"findings": findings}))

    return examine


@pytest.fixture
def occupy(rig, site):
    """Starts a program on a GPU, which runs until the test ends."""
    started = []

    def start(gpu):
        environ = site.environment | {"CUDA_VISIBLE_DEVICES": gpu.uuid}
        started.append(subprocess.Popen([rig.replay, "1", step("theirs", 300)], env=environ))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        each.wait()


@pytest.fixture
def mock_daemon(site):
    with MockDaemon(site) as daemon:
        yield daemon
