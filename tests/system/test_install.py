"""The package as pip builds it, installed and run away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.needs import ROOT, need, need_program
from tests.support.site import SCRIPTS, clean_environment


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(folder):
    """The working tree's files, committed to a repository of their own."""
    need_program("git")
    need((ROOT / ".git").exists(), "a git checkout")
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(os.path.lexists, (ROOT / line for line in listed.splitlines())):
        copy = folder / "repository" / name.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(name, copy, follow_symlinks=False)
    git = ("git", "-C", folder / "repository", "-c", "user.name=Test", "-c", "user.email=test@test")
    for command in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "--no-verify", "-mTest")):
        run(*git, *command)
    return folder / "repository"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_once_installed(folder, repository, source):
    # The build's and the product's dependencies are this environment's, so no index is needed.
    offline = ("--no-build-isolation", "--no-deps", "--no-index")
    wanted = (
        "wheel",
        *offline,
        "--wheel-dir",
        folder,
        repository if source == "wheel" else f"git+file://{repository}",
    )
    run(sys.executable, "-m", "pip", *wanted)
    shutil.rmtree(repository)
    prefix = folder / "prefix"
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    (wheel,) = folder.glob("*.whl")
    run(sys.executable, "-m", "pip", "--python", prefix / "bin/python", "install", *offline, wheel)
    (packages,) = prefix.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    result = json.loads(run(prefix / "bin/dynapower", "demo", "--seconds=3", "--json", cwd=folder))
    assert "Estimated" in result["summary"][-1]
    assert result["final_limit_w"] == result["found_limit_w"]
    where = run(prefix / "bin/python", "-c", "from dynapower.defaults import PROBE; print(PROBE)")
    assert where.strip() == str(packages / "dynapower/libdynapower_probe.so")
    assert (packages / "dynapower/libdynapower_probe.so").is_file()
    assert os.access(prefix / "share/dynapower/slurm/prolog", os.X_OK)


def test_systemd_accepts_the_unit_and_rates_it_at_4_or_under(folder):
    unit = (ROOT / "deploy/dynapower.service").read_text()
    (folder / "dynapower.service").write_text(unit.replace("/opt/dynapower/bin", str(SCRIPTS)))
    verify = (need_program("systemd-analyze"), "verify", "--recursive-errors=no")
    assert run(*verify, folder / "dynapower.service") == ""
    rate = ("systemd-analyze", "security", "--offline=true", "--threshold=40")
    assert "Overall exposure level" in run(*rate, folder / "dynapower.service")
