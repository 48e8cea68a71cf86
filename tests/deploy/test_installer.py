"""The installer, with no network, in namespaces where it sees only the test's own processes."""

import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support.needs import ROOT, need_program, need_root
from tests.support.site import AS_FOUND, STEADY, clean_environment
from tests.support.waiting import wait_for
from tests.support.wheels import SYSTEM_PYTHON

NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


class Machine:
    def __init__(self, folder):
        need_root()
        self.prefix, self.environment = folder / "opt/dynapower", clean_environment()
        self.installer = self.prefix / "bin/dynapower-install"
        spaces = ["--pid", "--net", "--mount", "--fork", "--kill-child", "--mount-proc"]
        idle = f"touch {folder}/up; while :; do sleep 1; done"
        self.keeper = subprocess.Popen([need_program("unshare"), *spaces, "sh", "-c", idle])
        wait_for((folder / "up").exists)
        own = f"/proc/{self.keeper.pid}/ns"
        self.enter = ["nsenter", f"--pid={own}/pid_for_children", f"--net={own}/net"]
        self.enter += [f"--mount={own}/mnt"]

    def run(self, *command, status=0):
        done = subprocess.run(
            [*self.enter, *command],
            env=self.environment,
            capture_output=True,
            text=True,
            umask=0o077,
        )
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
        return done.stderr if status else done.stdout

    def install(self, wheels, *words, status=0):
        return self.run(wheels / "install", "--prefix", self.prefix, *words, status=status)

    def listed(self):
        return json.loads(self.run(self.installer, "list", "--json"))

    def start_job(self, probe):
        """It has the probe's path, and has not loaded it. Gives its process id."""
        script = f"CUDA_INJECTION64_PATH={probe} sleep 600 >/dev/null 2>&1 & echo $!"
        return self.run(*NOBODY, "sh", "-c", script).strip()

    def end(self, pid):
        self.run("sh", "-c", f"kill {pid}; while [ -e /proc/{pid} ]; do sleep 0.1; done")


@pytest.fixture
def machine(folder):
    machine = Machine(folder)
    yield machine
    machine.keeper.kill()
    machine.keeper.wait()


def copy_with(wheels, copy, **changes):
    """A folder of links to the same wheels, with changes to its manifest."""
    shutil.copytree(wheels, copy, copy_function=os.link)
    manifest = json.loads((wheels / "manifest.json").read_text())
    (copy / "manifest.json").unlink()
    (copy / "manifest.json").write_text(json.dumps(manifest | changes, indent=2))
    return copy


def with_an_empty_probe(wheels, copy):
    """Its checksums are right, so it fails only once it is unpacked."""
    (ours,) = wheels.glob("dynapower-*")
    spoilt = copy.with_name(ours.name)
    with zipfile.ZipFile(ours) as good, zipfile.ZipFile(spoilt, "w") as bad:
        for member in good.infolist():
            bad.writestr(member, b"" if member.filename.endswith(".so") else good.read(member))
    sums = json.loads((wheels / "manifest.json").read_text())["sha256"]
    sums[ours.name] = hashlib.sha256(spoilt.read_bytes()).hexdigest()
    spoilt.replace(copy_with(wheels, copy, sha256=sums) / ours.name)
    return copy


def misses_while(action, path):
    is_over = Event()

    def watch():
        misses = 0
        while not is_over.is_set():
            misses += not path.exists()
        return misses

    with ThreadPoolExecutor() as pool:
        watcher = pool.submit(watch)
        try:
            action()
        finally:
            is_over.set()
    return watcher.result()


def test_versions_from_the_first_install_to_removal(machine, wheels, rebuilt, site, rig, folder):
    prefix, installer = machine.prefix, machine.installer
    machine.environment = site.environment | {"PIP_TARGET": "/nowhere", "PYTHONPATH": "/nowhere"}
    first = json.loads(machine.install(wheels, "--json"))["name"]
    assert not json.loads(machine.install(wheels, "--json"))["changed"]
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (prefix / "versions").rglob("*")}
    assert modes == {0o644, 0o755}
    assert machine.run(*NOBODY, prefix / "bin/dynapower", "--version").startswith("dynapower ")

    site.configure(policies=STEADY)
    site.environment["PATH"] = f"{prefix}/bin:{site.environment['PATH']}"
    site.start(machine.enter)
    site.hook("prolog", 1, "steady", "0")
    site.hook("prolog", 2, "balanced", "1")
    probe = site.task_variables(2)["CUDA_INJECTION64_PATH"]
    assert probe.startswith(f"{prefix}/versions/{first}/")
    job = machine.start_job(probe)

    broken = with_an_empty_probe(wheels, folder / "broken")
    assert "does not run here" in machine.install(broken, status=1)
    assert os.listdir(prefix / "versions") == [machine.listed()["current"]] == [first]  # noqa: PTH208

    second = json.loads(machine.install(rebuilt, "add", "--json"))["name"]
    assert (second != first, machine.listed()["current"]) == (True, first)
    hook = prefix / "share/dynapower/slurm/prolog"
    assert misses_while(lambda: machine.run(installer, "switch", second), hook) == 0
    assert (prefix / "share/dynapower/deploy/rebuilt").exists()
    assert "more than one" in machine.run(installer, "switch", first.split("-")[0], status=1)
    assert "not an installed" in machine.run(installer, "switch", "../..", status=1)
    machine.run(installer, "switch", "previous")
    assert not (prefix / "share/dynapower/deploy/rebuilt").exists()
    machine.run(installer, "switch", "previous")
    assert (machine.listed()["current"], machine.listed()["previous"]) == (second, first)
    assert machine.run(installer, "prune") == "Nothing to do.\n"

    # The old daemon starts a new NVML child, from its own version.
    machine.run(prefix / "bin/dynapower", "pause")
    machine.run(prefix / "bin/dynapower", "resume")
    wait_for(lambda: rig.gpus[0].limit_w == 300)
    assert machine.listed()["used_by"][second] == []

    remove = (installer, "remove", "--config", site.config)
    assert "the daemon is running" in machine.run(*remove, status=1)
    site.stop(9)
    (folder / "slurm.conf").write_text(f"Epilog={prefix}/share/dynapower/slurm/epi*\n")
    named = ("env", f"SLURM_CONF={folder}/slurm.conf")
    assert "Slurm would drain this node" in machine.run(*named, *remove, status=1)
    assert rig.gpus[0].limit_w == 300
    said = machine.run(*remove)
    assert rig.limits_w == AS_FOUND
    assert f"Kept {first}: it is in use by process {job}" in said
    assert (os.path.exists(probe), os.path.lexists(prefix / "bin")) == (True, False)  # noqa: PTH110
    machine.end(job)
    machine.run(prefix / "versions" / first / "bin/dynapower-install", "remove")
    assert not prefix.exists()
    assert machine.install(wheels, "remove") == "Nothing to do.\n"


def test_a_plain_virtual_environment_is_taken_over_under_a_running_job(machine, wheels):
    prefix, (ours,) = machine.prefix, wheels.glob("dynapower-*")
    subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", prefix], check=True)
    assert "another program's" in machine.install(wheels, status=1)
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, "--no-index", "--no-deps", "--no-compile", ours], check=True)
    (probe,) = prefix.glob("lib/*/site-packages/dynapower/*.so")
    job, inode = machine.start_job(probe), prefix.stat().st_ino

    name = json.loads(machine.install(wheels, "add", "--json"))["name"]
    hook = prefix / "share/dynapower/slurm/prolog"
    assert misses_while(lambda: machine.install(wheels, "switch", name), hook) == 0
    assert hook.resolve().is_relative_to(prefix / "versions" / name)
    assert "Kept plain" in machine.run(machine.installer, "prune")
    assert (probe.exists(), prefix.stat().st_ino) == (True, inode)
    machine.end(job)
    assert machine.run(machine.installer, "prune") == "Deleted plain.\n"
    assert {path.name for path in prefix.glob("[!.]*")} == {"bin", "current", "share", "versions"}


def test_it_installs_into_an_image_with_no_compiler_and_no_proc(machine, wheels, folder):
    image = folder / "image"
    script = f"""
        umask 022; mkdir -p {image}; cd {image}; mkdir usr tmp proc dev
        for name in bin sbin lib lib64; do ln -s usr/$name $name; done
        mount --bind -o ro /usr usr
        mount --bind /dev/null ".$(readlink -f /usr/bin/cc)"
    """
    machine.run("sh", "-ec", script)
    shutil.copytree(wheels, image / "wheels", copy_function=os.link)
    machine.run("chroot", image, "/wheels/install", "add")
    assert "is now the current" in machine.run(wheels / "install", "--root", image)
    assert "current" in machine.run(wheels / "install", "--root", image, "list")
    assert list((image / "tmp").iterdir()) == []
    machine.run("mount", "-t", "proc", "none", image / "proc")
    inside = ("chroot", "--userspec=65534:65534", image, "/opt/dynapower/bin/dynapower")
    example = "/opt/dynapower/share/dynapower/deploy/config.yaml"
    assert "is valid" in machine.run(*inside, "policy", "check", example)
    assert "whole system" in machine.run(wheels / "install", "--root", folder, status=1)


def test_each_refusal_names_its_cure_and_installs_nothing(machine, wheels, folder):
    def refusal(source, *words):
        return machine.install(source, *words, status=1)

    for number, (change, cure) in enumerate(
        [
            ({"glibc": "2.99"}, "make wheels NODE_GLIBC="),
            ({"machine": "vax"}, "Run `make wheels` on one like it"),
            ({"pythons": ["3.99"]}, "make wheels NODE_PYTHONS=3."),
            ({"surprise": 1}, "damaged"),
        ]
    ):
        assert cure in refusal(copy_with(wheels, folder / str(number), **change))
    (numpy,) = copy_with(wheels, folder / "cut").glob("numpy-*")
    numpy.unlink()
    assert "is missing. Copy" in refusal(folder / "cut")
    numpy.write_text("half")
    assert "not as it was built" in refusal(folder / "cut")

    old, private = folder / "python3.9", folder / "private"
    old.write_text("""#!/bin/sh\necho '["3.9", "/usr/bin/python3.9", "/usr/lib/os.py"]'\n""")
    old.chmod(0o755)
    assert "3.11 or later is needed. Install" in refusal(wheels, "--python", old)
    private.mkdir(mode=0o700)
    closed = shutil.copy(SYSTEM_PYTHON, private)
    assert f"{private} has mode 700. Install the system's" in refusal(wheels, "--python", closed)
    assert "is not a Python" in refusal(wheels, "--python", "true")
    assert "chmod o+x" in refusal(wheels, "--prefix", private / "dynapower")
    assert "odd character" in refusal(wheels, "--prefix", folder / "a b")
    (folder / "local/bin").mkdir(parents=True)
    assert "is not DynaPower's" in refusal(wheels, "remove", "--prefix", folder / "local")
    held = ("flock", machine.prefix / ".lock", wheels / "install", "--prefix", machine.prefix)
    assert "another installer" in machine.run(*held, status=1)
    assert list(folder.glob("**/versions/*")) == []


def test_a_mistaken_prefix_or_root_costs_nobody_their_files(machine, wheels):
    prefix = machine.prefix
    theirs = [prefix / "thesis.tex", prefix / "versions/2.1/a", prefix / "versions/3/.installed"]
    for path in (*theirs, prefix / "versions/1.0-0123abcd/unfinished"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    prefix.chmod(0o700)
    assert "chmod o+x" in machine.install(wheels, status=1)
    for action in ("prune", "remove"):
        assert machine.install(wheels, action) == "Nothing to do.\n"
    assert {path for path in prefix.rglob("*") if path.is_file()} == set(theirs)
    assert stat.S_IMODE(prefix.stat().st_mode) == 0o700
    (prefix / "current").symlink_to("versions/2.1")
    assert "is not DynaPower's" in machine.install(wheels, "remove", status=1)
    assert "Leave out --root" in machine.install(wheels, "list", "--root", "/", status=1)


def test_make_wheels_refuses_bad_settings_and_a_folder_of_other_files(folder):
    (folder / "thesis.tex").touch()
    script = (sys.executable, ROOT / "deploy/offline/make_wheels.py", folder)
    for words, said in (
        ("--pythons 3.9 --glibc 2.28", "NODE_PYTHONS takes"),
        ("--pythons 3.11 --glibc 2.17", "NODE_GLIBC takes"),
        ("--pythons 3.11 --glibc 2.28 --extras test", "NODE_EXTRAS=cupti"),
        ("--pythons 3.11 --glibc 2.28", "holds something else"),
    ):
        done = subprocess.run([*script, *words.split()], capture_output=True, text=True)
        assert (done.returncode, said in done.stderr) == (1, True), done.stderr
