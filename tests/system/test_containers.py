"""Jobs in a real Apptainer, under a real Slurm, with the commands of docs/containers.md. Only
NVIDIA's libraries are stand-ins. Enroot is not run: its hook is, and its mounts are parsed."""

import json
import re
import shutil
import subprocess
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from dynapower.defaults import PROBE, SOCKET
from tests.standins.build import CUPTI
from tests.standins.rig import SITE_LIMIT_W, step, sweep_csv
from tests.support.manual import blocks
from tests.support.needs import ROOT, need_program, need_root
from tests.support.site import AS_FOUND
from tests.support.waiting import wait_for
from tests.system.apptainer import Apptainer, python_in
from tests.system.cluster import USER
from tests.system.manager import Manager

KERNELS = [("dense_gemm", 590, 0.7), ("stream_triad", 520, 0.08)]
PREFIX, ENROOT = "/opt/dynapower", ROOT / "deploy/containers/enroot"
# A release in a folder of its own, behind a link.
PACKAGES = f"{PREFIX}/current/lib"
BALANCED = "#SBATCH --gres=gpu:1 --comment=dynapower:balanced"
# Slurm has no device cgroup here, so only this keeps a clean environment to the job's own GPU.
OWN_GPU = "export APPTAINERENV_CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"
BRIEFLY = f"replay 1 {step('brief', 3)}"


def documented(words, image="IMAGE", program="PROGRAM"):
    examples = blocks("containers.md", "sh")
    (block,) = (block for block in examples if words in block)
    return block.replace("IMAGE", str(image)).replace("PROGRAM", program)


@pytest.fixture(scope="module")
def apptainer(standins, session_folder):
    need_root()
    return Apptainer(session_folder, standins)


class Node:
    """The cluster's node, with DynaPower at its usual paths. The mounts are not installed yet."""

    def __init__(self, cluster, apptainer, standins):
        self.cluster, self._apptainer = cluster, apptainer
        site, rig = cluster.nodes[0].site, cluster.nodes[0].rig
        self.prefix, extra = site.folder / "prefix", site.folder / "opt"
        shutil.copytree(PROBE.parent, self.prefix / "1.0/lib/dynapower")
        shutil.copytree(ROOT / "deploy", self.prefix / "share/dynapower/deploy")
        (self.prefix / "current").symlink_to("1.0")
        (self.prefix / "cupti").mkdir()
        shutil.copy(standins / CUPTI, self.prefix / "cupti")
        (extra / "dynapower").mkdir(parents=True)
        cluster.as_root("mount", "-t", "overlay", "-o", f"lowerdir={extra}:/opt", "none", "/opt")
        cluster.as_root("mount", "--bind", self.prefix, PREFIX)
        cluster.as_root("mount", "--bind", apptainer.private_conf(site.folder), apptainer.conf)
        site.environment["PYTHONPATH"] = PACKAGES
        cluster.configure(socket=SOCKET, cupti_dir=f"{PREFIX}/cupti")
        path = f"{apptainer.program.parent}:/usr/sbin:/usr/bin:/sbin:/bin"
        self._variables = apptainer.variables(rig) | {"PATH": path}

    def install_mounts(self):
        command = documented(">>/etc/apptainer")
        self.cluster.as_root(
            "sh", "-ec", command.replace("/etc/apptainer", str(self._apptainer.conf))
        )

    def submit(self, *lines):
        return self.cluster.submit(*lines, **self._variables)


@pytest.fixture
def node(apptainer, cluster, standins):
    return Node(cluster, apptainer, standins)


def launches_by_job(site):
    return {job["id"]: job["launches"] for job in site.get("/v1/history")}


def test_the_mounts_let_a_containers_kernels_decide_its_limit(site, rig, cluster, node, apptainer):
    (site.folder / "sweep.csv").write_text(sweep_csv(KERNELS))
    site.run("dynapower", "models", "import", site.folder / "sweep.csv", "--config", site.config)
    site.start()
    phases = " ".join(step(name, 10, *physics) for name, *physics in KERNELS)
    script = documented("#SBATCH", apptainer.image, f"replay 3 {phases}")
    unmounted_id = node.submit(script)
    unmounted, mounted = rig.at_position(0), rig.at_position(1)
    wait_for(lambda: unmounted.above_idle_j, 60)
    node.install_mounts()
    mounted_id = node.submit(script)

    limits_w, reasons = defaultdict(list), set()
    wait_for(lambda: mounted.above_idle_j, 60)
    while site.get("/v1/jobs"):
        (gpu,) = (each for each in site.get("/v1/gpus") if each["uuid"] == mounted.uuid)
        if len(gpu["kernels"]) == 1:
            limits_w[gpu["kernels"][0]["name"]].append(mounted.limit_w)
            reasons.add(gpu["reason"])
        time.sleep(0.25)
    output, blind_output = cluster.output_of(mounted_id), cluster.output_of(unmounted_id)
    print("On the stand-ins:", *output, *blind_output, sep="\n")

    assert set(limits_w) == {name for name, *_ in KERNELS}
    # So short a job spends much of its time at full power, to measure itself.
    assert min(limits_w["stream_triad"]) < 0.8 * min(limits_w["dense_gemm"])
    assert min(limits_w["dense_gemm"]) < max(limits_w["dense_gemm"]) <= SITE_LIMIT_W
    for name, *_ in KERNELS:
        assert any(f"going by the imported phase {name}" in reason for reason in reasons)
    assert re.match(r"dynapower: Estimated: [\d.]+% .* energy saved", output[-1])

    for job_id, lines in ((mounted_id, output), (unmounted_id, blind_output)):
        assert lines[0].startswith("ran 120000 kernels")
        assert lines[1].startswith(f"dynapower: Job {job_id}, policy balanced")
    assert launches_by_job(site)[unmounted_id] == 0
    assert blind_output[-1].startswith("dynapower: No kernel records arrived")
    assert rig.limits_w == AS_FOUND
    assert cluster.node_state() == "idle"


def test_a_container_is_traced_however_it_is_shut_in(site, cluster, node, apptainer):
    site.start()
    jobs = {"--bind": node.submit(BALANCED, documented("--bind", apptainer.image, BRIEFLY))}
    cluster.output_of(jobs["--bind"])
    node.install_mounts()
    ways = ("--cleanenv", "--containall", "--compat", "--fakeroot --ignore-fakeroot-command --pid")
    for way in ways:
        command = f"apptainer exec --nv {way} {apptainer.image} {BRIEFLY}"
        jobs[way] = node.submit(BALANCED, OWN_GPU, command)
    jobs["srun"] = node.submit(BALANCED, f"srun apptainer exec --nv {apptainer.image} {BRIEFLY}")

    for way, job_id in jobs.items():
        output = cluster.output_of(job_id)
        assert any(line.startswith("ran 6000 kernels") for line in output), (way, output)
        assert launches_by_job(site)[job_id] > 0, (way, output)


def test_a_containers_root_reaches_the_api_as_the_jobs_owner(site, cluster, node, apptainer):
    site.start()
    node.install_mounts()
    program = f"""
import os, sys
sys.path.append({PACKAGES!r})
from dynapower.cli.client import Client, Refused
print(os.getuid(), Client().call("GET", "/v1/jobs/" + os.environ["DYNAPOWER_JOB"])["uid"])
print([bool(os.statvfs(path).f_flag & os.ST_RDONLY) for path in ({PREFIX!r}, "/run/dynapower")])
try:
    Client().call("POST", "/v1/pause")
except Refused as error:
    print(error.status)
"""
    shut_in = "--quiet exec --nv --contain --pid --fakeroot --ignore-fakeroot-command"
    job = node.submit(BALANCED, f"apptainer {shut_in} {python_in(apptainer.image)} <<'E'{program}E")
    assert cluster.output_of(job)[:3] == [
        f"0 {USER.pw_uid}",
        "[True, True]",
        "403",
    ]


def test_a_job_submitted_by_a_traced_one_carries_nothing_of_it_in(site, cluster, node, apptainer):
    site.start()
    node.install_mounts()
    show = f"apptainer exec --nv --cleanenv {apptainer.image} env"
    inner = f"sbatch --parsable --gres=gpu:1 --comment=dynapower:off --wrap '{show}'"
    outer_id = node.submit(BALANCED, inner, show)
    inner_id, *outer = cluster.output_of(outer_id)
    assert f"CUDA_INJECTION64_PATH={PACKAGES}/dynapower/{PROBE.name}" in outer
    assert f"DYNAPOWER_JOB={outer_id}" in outer
    inner = cluster.output_of(inner_id)
    assert f"APPTAINER_CONTAINER={apptainer.image}" in inner
    assert not any("INJECTION" in line or line == f"DYNAPOWER_JOB={outer_id}" for line in inner)


def test_a_container_starts_with_dynapower_stopped_unreadable_or_gone(cluster, node, apptainer):
    node.install_mounts()
    program = f"replay 1 {step('brief', 0.1)}"
    script = [documented(words, apptainer.image, program) for words in ("#SBATCH", "--bind")]
    for damage in ("true", f"chmod 700 {PREFIX}", "umount -l /opt; rm /run/dynapower"):
        cluster.as_root("sh", "-ec", damage)
        output = cluster.output_of(node.submit(*script))
        assert [line.partition(" in ")[0] for line in output] == ["ran 200 kernels"] * 2, damage


@pytest.fixture
def runtime(site):
    """The unit's RuntimeDirectory under our manager. systemd only ever removes one from a tmpfs."""
    with TemporaryDirectory(dir="/dev/shm") as in_memory:
        Path(in_memory).chmod(0o755)
        (site.folder / "systemd").symlink_to(in_memory)
        yield site.folder / "systemd/dynapower"


def test_a_container_is_heard_again_after_a_restart(site, rig, cluster, apptainer, runtime):
    libraries = Path(rig.replay).parent
    site.configure(socket=str(runtime / "api.sock"), cupti_dir=str(libraries))
    site.socket.symlink_to(runtime / "api.sock")

    def is_heard():
        before = site.get("/v1/jobs/1")["launches"]
        return wait_for(lambda: site.get("/v1/jobs/1")["launches"] > before, 60)

    with closing(Manager(site, rig, ())) as manager:
        manager.wait_until_up()
        manager.control("start")
        site.hook("prolog", policy="balanced", SLURM_JOB_UID=str(USER.pw_uid))
        variables = site.task_variables() | apptainer.variables(rig) | {"HOME": USER.pw_dir}
        site.spawn(
            *cluster.enter,
            *("setpriv", f"--reuid={USER.pw_uid}", f"--regid={USER.pw_gid}", "--clear-groups"),
            *(apptainer.program, "exec", "--bind", f"{runtime},{libraries},{PROBE}"),
            *("--bind", f"{libraries}/libcuda.so.1:/.singularity.d/libs/libcuda.so.1"),
            *("--env", f"CUDA_VISIBLE_DEVICES={rig.gpus[0].uuid}"),
            *(apptainer.image, "replay", "1", step("long", 600)),
            **variables,
        )
        assert is_heard()
        for verbs in (["restart"], ["stop", "start"]):
            for verb in verbs:
                manager.control(verb)
            assert is_heard()


def test_enroots_mounts_are_apptainers_and_cannot_fail_a_container():
    listed = (ROOT / "deploy/containers/apptainer/nvliblist.conf").read_text()
    folders = re.findall(r"^/.*", listed, re.MULTILINE)
    assert folders == [PREFIX, str(Path(SOCKET).parent)]
    table = [need_program("findmnt"), "--json", "--tab-file", ENROOT / "50-dynapower.fstab", "-s"]
    mounts = json.loads(subprocess.run(table, capture_output=True, check=True).stdout)
    by_hand = re.search(r"--container-mounts=(\S+)", documented("--container-mounts"))[1]
    for entries in (
        [(each["source"], each["target"], each["options"]) for each in mounts["filesystems"]],
        [entry.split(":") for entry in by_hand.split(",")],
    ):
        assert [(source, target) for source, target, _ in entries] == [(f, f) for f in folders]
        for *_, options in entries:
            assert {"ro", "nofail", "silent"} <= set(re.split("[,+]", options))


def test_enroots_hook_passes_on_only_our_probe_and_never_fails(site, folder):
    for name in ("mounts.d", "hooks.d"):
        (folder / name).mkdir()
    command = documented("/etc/enroot").replace(f"{PREFIX}/share/dynapower", str(ROOT))
    assert site.run("sh", "-ec", command.replace("/etc/enroot", str(folder))).returncode == 0
    (hook,), environ = (folder / "hooks.d").glob("*.sh"), folder / "environment"

    def added(variables, found=""):
        environ.write_text(found)
        done = site.run(hook, ENROOT_ENVIRON=str(environ), **variables)
        assert (done.returncode, done.stderr) == (0, "")
        return dict(line.split("=", 1) for line in environ.read_text()[len(found) :].splitlines())

    site.start()
    site.hook("prolog", policy="balanced")
    task = site.task_variables()
    own = {name: value for name, value in task.items() if not name.startswith("APPTAINERENV_")}
    assert added(task) == own
    assert added({}) == {}
    assert added(task | {"CUDA_INJECTION64_PATH": "/opt/tool.so"}) == {}
    assert added(task, found="CUDA_INJECTION64_PATH=/opt/tool.so\n") == {}
    assert site.run(hook, ENROOT_ENVIRON=str(folder / "no/such"), **task).returncode == 0
