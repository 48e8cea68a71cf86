"""An upgrade and a rollback under a running job, with the commands of docs/upgrading.md. Slurm,
Apptainer and the installer are real. NVIDIA's libraries are stand-ins."""

import json
import re
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path

import pytest

from dynapower import __version__
from dynapower.control.account import GRACE_S
from dynapower.defaults import CONFIG, PROBE, SOCKET
from tests.spank.build import need_headers
from tests.standins.build import CUPTI
from tests.standins.rig import IDLE_W, SITE_LIMIT_W, step, sweep_csv
from tests.support.needs import ROOT, need_root
from tests.support.site import AS_FOUND
from tests.support.waiting import wait_for
from tests.support.wheels import make_wheels
from tests.system import next_release
from tests.system.apptainer import Apptainer

PREFIX, OLD, NEW = "/opt/dynapower", __version__, next_release.VERSION
BUDGET, DRAW_W, SENSITIVITY = 0.08, 590, 0.6
# Runs each order that appears in a folder, until one says to exit.
OBEY = """\
n=1
while :; do
    if [ -e $1/$n ]; then . $1/$n; n=$((n + 1)); else sleep 0.2; fi
done
"""


def endless(kernel):
    """Any but the main one is too light to change the job's mix."""
    if kernel == "main":
        return f"replay 1 {step(kernel, 3600, DRAW_W, SENSITIVITY, kernel_us=2000)}"
    return f"replay 5000 {step(kernel, 1e-4, DRAW_W, SENSITIVITY, kernel_us=100)} pause:700000"


class Node:
    """The cluster's node, with an /opt of its own."""

    def __init__(self, cluster, apptainer, standins):
        self.cluster, self.site = cluster, cluster.nodes[0].site
        folder, extra = self.site.folder, self.site.folder / "opt"
        (extra / "dynapower").mkdir(parents=True)
        cluster.as_root("mount", "-t", "overlay", "-o", f"lowerdir={extra}:/opt", "none", "/opt")
        # In memory, since the installer waits for the whole disk.
        cluster.as_root("mount", "-t", "tmpfs", "-o", "mode=755", "none", PREFIX)
        cluster.as_root("install", "-D", "-t", f"{PREFIX}/cupti", standins / CUPTI)
        cluster.as_root("mount", "--bind", apptainer.private_conf(folder), apptainer.conf)
        cluster.configure(socket=SOCKET, cupti_dir=f"{PREFIX}/cupti")
        self.path = f"{PREFIX}/bin:{apptainer.program.parent}:{standins}:/usr/sbin:/usr/bin:/bin"
        self.site.environment["PATH"] = self.path
        shutil.rmtree(cluster.home / "prefix")
        self.use_hooks(PREFIX)
        # What the running job's record held each time that the daemon had stopped.
        self.saved = []

    def root(self, command):
        command = command.replace(CONFIG, str(self.site.config))
        done = self.site.run(*self.cluster.enter, "sh", "-ec", command)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def follow(self, heading, wheels=""):
        page = (ROOT / "docs/upgrading.md").read_text()
        block = re.search(rf"## {heading}\n.*?```sh\n(.*?)```", page, re.DOTALL)[1]
        for line in block.replace("WHEELS", str(wheels)).splitlines():
            if line in ("systemctl stop dynapower", "systemctl restart dynapower"):
                self._stop()
            if line in ("systemctl start dynapower", "systemctl restart dynapower"):
                self.site.start()
            if not line.startswith("systemctl"):
                self.root(line)

    def folder_of(self, version):
        return self.root(f"ls -d {PREFIX}/versions/{version}-*").strip()

    def use_hooks(self, installation, plugin_of=None):
        """For the jobs and steps that start from now on. With no plugin, the task hooks serve."""
        link, lines = self.cluster.home / "prefix", ""
        link.unlink(missing_ok=True)
        link.symlink_to(installation)
        if plugin_of:
            plugin = self.site.folder / f"spank-{plugin_of}.so"
            sources = f"{self.folder_of(plugin_of)}/share/dynapower/slurm/spank"
            if not plugin.exists():
                self.root(f"make -C {sources} PLUGIN={plugin}")
            lines = f"optional {plugin} hook={installation}/bin/dynapower-hook\n"
        (self.cluster.home / "plugstack.conf").write_text(lines)

    def records(self, job_id):
        with closing(sqlite3.connect(self.site.folder / "state/jobs.db")) as db:
            rows = db.execute("SELECT record FROM jobs WHERE id = ?", (job_id,))
            return [json.loads(text) for (text,) in rows]

    def check_serving(self, version):
        log = self.site.log.read_text()
        assert f"DynaPower {version} serves" in log
        assert "ERROR" not in log
        assert self.site.get("/healthz")["status"] == "ok"

    def _stop(self):
        assert self.site.stop() == 0
        assert self.cluster.nodes[0].rig.limits_w == AS_FOUND
        self.root(f"dynapower-reset --config {CONFIG}")
        self.saved += self.records("1")


class LongJob:
    """Its script, and a shell in its container, each do as they are told."""

    def __init__(self, node, apptainer):
        self._node, self._orders = node, node.site.folder / "orders"
        for place in ("script", "container"):
            (self._orders / place).mkdir(parents=True)
        (self._orders / "obey").write_text(OBEY)
        shutil.copy(shutil.which("sleep"), apptainer.image / "bin")
        self.id = node.cluster.submit(
            "#SBATCH --gres=gpu:1 --power-policy=performance",
            f"dynapower-init --max-slowdown {BUDGET:.0%}",
            f"apptainer exec --nv --bind {self._orders}:/orders {apptainer.image} "
            "sh /orders/obey /orders/container &",
            f"sh {self._orders}/obey {self._orders}/script",
            "wait",
            **apptainer.variables(node.cluster.nodes[0].rig) | {"PATH": node.path},
        )

    def tell(self, place, command):
        folder, draft = self._orders / place, self._orders / "draft"
        draft.write_text(f"{command}\n")
        draft.rename(folder / str(len(list(folder.iterdir())) + 1))

    def start(self, place, kernel, launcher=""):
        """Gives the process, once its kernels have reached the daemon."""
        self.tell(place, f"{launcher} {endless(kernel)} & {kernel}=$!")
        self.is_heard(kernel)
        return process_of(kernel, self._node)

    def view(self):
        return self._node.site.get(f"/v1/jobs/{self.id}")

    def is_heard(self, kernel):
        def launches():
            gpus = self.view()["gpus"]
            return sum(g["launches"] for g in gpus if kernel in (k["name"] for k in g["kernels"]))

        before = wait_for(launches, 120)
        return wait_for(lambda: launches() > before, 120)


def process_of(kernel, node):
    """Its folder in the node's /proc."""
    found = node.root(f"grep -lszx '{kernel}:[0-9:.]*' /proc/[0-9]*/cmdline || true").split()
    folders = (Path(each).parent for each in found)
    (process,) = (each for each in folders if node.root(f"cat {each}/comm") == "replay\n")
    return process


def probe_in(process, node):
    """The folder of the version whose probe it has mapped."""
    (path,) = set(re.findall(rf"/opt/\S+/{PROBE.name}.*", node.root(f"cat {process}/maps")))
    assert path.endswith(PROBE.name), path  # and not "(deleted)"
    return path.partition("/lib/")[0]


def check_short_jobs(node, hooks_of, daemon_of):
    """One under the task hooks, and one under the plugin."""
    program = ("sh", "-c", f"echo $CUDA_INJECTION64_PATH; replay 1 {step('brief', 1)}")

    def check(ask):
        done = node.cluster.as_user("srun", "--gres=gpu:1", ask, *program, PATH=node.path)
        assert done.stdout.startswith(f"{node.folder_of(daemon_of)}/"), done.stderr
        job_id = re.search(r"dynapower: Job (\d+), policy eco", done.stderr)[1]
        (ended,) = wait_for(lambda: ended_as(job_id, node.site), 60)
        assert (ended["ending"], ended["notices"]) == ("told", [])
        assert ended["launches"] > 0

    node.use_hooks(node.folder_of(hooks_of))
    check("--comment=dynapower:eco")
    node.use_hooks(node.folder_of(hooks_of), plugin_of=hooks_of)
    check("--power-policy=eco")
    node.use_hooks(PREFIX, plugin_of=OLD)


def ended_as(job_id, site):
    return [job for job in site.get("/v1/history") if job["id"] == job_id]


@contextmanager
def timing_losses(gpu):
    """What the stand-in's limits cost the program, however busy this machine is."""
    losses_s, is_over = [], threading.Event()

    def pace(limit_w):
        clock = min(1, (limit_w - IDLE_W) / (DRAW_W - IDLE_W)) ** (1 / 3)
        return 1 / (1 + SENSITIVITY * (1 / clock - 1))

    def watch():
        before_s = time.monotonic()
        while not is_over.wait(0.02):
            now_s = time.monotonic()
            losses_s.append((now_s - before_s) * (1 - pace(gpu.limit_w)))
            before_s = now_s

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield losses_s
    finally:
        is_over.set()
        watcher.join()


@pytest.fixture
def releases(folder):
    need_root()
    need_headers()
    with ThreadPoolExecutor() as pool:
        newer = pool.submit(make_wheels, folder / "newer", NEW, next_release.edit)
        return make_wheels(folder / "older"), newer.result()


def test_a_job_runs_through_an_upgrade_and_a_rollback(
    folder, standins, site, rig, releases, cluster
):
    apptainer, (older, newer) = Apptainer(folder, standins), releases
    node, gpu = Node(cluster, apptainer, standins), rig.at_position(0)
    (folder / "sweep.csv").write_text(sweep_csv([("main", DRAW_W, SENSITIVITY)]))
    mounts = f"{PREFIX}/share/dynapower/deploy/containers/apptainer/nvliblist.conf"
    node.root(f"{older}/install; cat {mounts} >>{apptainer.conf}/nvliblist.conf")
    node.root(f"dynapower models import {folder}/sweep.csv --config {CONFIG}")
    node.use_hooks(PREFIX, plugin_of=OLD)
    site.start()

    def check_carries_on(version):
        node.check_serving(version)
        assert job.is_heard("main")
        assert probe_in(main, node) == node.folder_of(OLD)
        assert (job.view()["max_slowdown"], job.view()["notices"]) == (BUDGET, [])
        wait_for(lambda: gpu.limit_w < SITE_LIMIT_W, 120)

    with timing_losses(gpu) as losses_s:
        job = LongJob(node, apptainer)
        wait_for(lambda: site.get("/v1/jobs"), 60)
        main = job.start("container", "main")
        check_carries_on(OLD)

        node.follow("Upgrading", newer)
        check_carries_on(NEW)
        assert probe_in(job.start("container", "later"), node) == node.folder_of(OLD)
        job.tell("container", "kill $later")
        upgraded = job.start("script", "upgraded", "srun --overlap -n1")
        assert probe_in(upgraded, node) == node.folder_of(NEW)
        check_short_jobs(node, OLD, NEW)

        node.follow("Rolling back")
        check_carries_on(OLD)
        assert "job 1 has a newer record, and it carries on" in site.log.read_text()
        assert job.is_heard("upgraded")
        job.tell("script", "kill $upgraded")
        assert probe_in(job.start("container", "last"), node) == node.folder_of(OLD)
        job.tell("container", "kill $last")
        rolled_back = job.start("script", "rolled_back", "srun --overlap -n1")
        assert probe_in(rolled_back, node) == node.folder_of(OLD)
        job.tell("script", "kill $rolled_back; exit")
        check_short_jobs(node, NEW, OLD)

        job.tell("container", "kill $main; exit")
        output = cluster.output_of(job.id)
    print("On the stand-ins:", *output, f"Lost by the limits: {sum(losses_s):.2f} s", sep="\n")

    (final,) = node.records(job.id)
    (ended,) = ended_as(job.id, site)
    stays = [each["stays"][gpu.uuid] for each in (*node.saved, final)]
    for before, after in pairwise(stays):
        assert after["seconds"] - before["seconds"] == pytest.approx(after["at_s"] - before["at_s"])
        used_j = after["counter_j"] - before["counter_j"]
        # A new daemon goes by the power until it has seen the counter move.
        assert after["energy_j"] - before["energy_j"] == pytest.approx(used_j, abs=2 * DRAW_W)
        assert after["launches"] > before["launches"] > 0
        ((was,), (now,)) = before["ledgers"], after["ledgers"]
        assert now["tally"]["seconds"] > was["tally"]["seconds"] > 0
        assert now["tally"]["used_j"] > was["tally"]["used_j"] > 0
        assert after.get("closed") == before.get("closed")
    steered_s = stays[-1]["seconds"] - stays[-1]["held_s"].get("absent", 0)
    assert stays[-1]["ledgers"][0]["tally"]["seconds"] > 0.8 * steered_s
    assert 0 < sum(losses_s) <= BUDGET * (ended["elapsed_s"] - sum(losses_s)) + GRACE_S
    assert (ended["ending"], final["later_asks"]) == ("told", {"max_slowdown": f"{BUDGET:.0%}"})
    # What only the newer version knows is still there.
    assert (final["take_ups"], final["terms"]["policy"]["lowest_clock"]) == (1, 0)
    assert stays[2]["held_s"]["handover"] == stays[1]["held_s"]["handover"] > 0
    assert any(re.match(r"dynapower: Estimated: .*\(8% allowed\)", line) for line in output)
    node.check_serving(OLD)
    assert rig.limits_w == AS_FOUND
    assert cluster.node_state() == "idle"
