"""`make bench-cost`: what the hooks cost Slurm, and what the probe costs a job.

The probe is timed on a real GPU too, if there is one. No setting of it is changed.
"""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from dynapower.kernels.wire import Batch
from tests.benchmarks.probe import bench_records
from tests.standins.build import build
from tests.standins.rig import Rig
from tests.support.needs import ROOT
from tests.support.site import SCRIPTS, Site
from tests.support.tracing import trace, with_nvidias_cupti

JOBS, LAUNCHES, REPEATS = 50, 2_000_000, 5
HOOKS = ("prolog", "task-prolog", "task-epilog", "epilog")


def bench_hooks(rig, folder):
    hooks = shutil.copytree(ROOT / "slurm", folder / "share/dynapower/slurm")
    (folder / "bin").symlink_to(SCRIPTS)
    site, times_ms = Site(folder, rig.environment), {name: [] for name in HOOKS}
    site.configure(policies=[{"name": "steady", "power_limit": "300W", "probe": True}])
    job = {"SLURM_JOB_UID": str(os.getuid()), "SLURM_JOB_GPUS": "0,1,2,3"}
    job |= {"SLURM_JOB_COMMENT": "dynapower:steady", "DYNAPOWER_SOCKET": str(site.socket)}
    try:
        site.start()
        for number in range(JOBS):
            for name in HOOKS:
                before_s = time.perf_counter()
                environ = job | {"SLURM_JOB_ID": str(number)}
                subprocess.run([hooks / name], env=environ, capture_output=True)
                times_ms[name].append(1000 * (time.perf_counter() - before_s))
    finally:
        if site.daemon:
            site.stop()
    assert all(gpu.writes == 2 * JOBS for gpu in rig.gpus), "the hooks did not do their work"
    for name, each in times_ms.items():
        spread = f"median {median(each):.0f} ms, 95th percentile {quantiles(each, n=20)[-1]:.0f} ms"
        print(f"Stand-ins, 4 GPUs: {name}: {spread}")


def bench_probe(level, replay, folder, environment):
    command = [replay, "1", f"empty:{LAUNCHES}:0.001:500:0"]
    plain_s, traced_s = [], []
    for _ in range(REPEATS):
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            print(f"{level}: not measured, since the test program does not run there")
            return
        output, messages = trace(command, folder, environment)
        assert all(isinstance(each, Batch) for each in messages), messages
        plain_s.append(float(done.stdout.split()[-2]))
        traced_s.append(float(output.split()[-2]))
    added_ns = 1e9 * (median(traced_s) - median(plain_s)) / LAUNCHES
    print(f"{level}: the probe and its CUPTI add {added_ns:.0f} ns to a launch")


def main():
    with tempfile.TemporaryDirectory(prefix="dp-", dir="/tmp") as scratch:
        folder = Path(scratch)
        (folder / "lib").mkdir()
        rig = Rig(build(folder / "lib"), folder)
        bench_hooks(rig, folder)
        bench_records(rig, folder)
        bench_probe("Stand-ins", rig.replay, folder, rig.environment)
        bench_probe("Real GPU", rig.replay, folder, with_nvidias_cupti(os.environ))


if __name__ == "__main__":
    main()
