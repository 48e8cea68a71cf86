"""`make bench-week`: a simulated week of jobs through the real node, for its memory and disk."""

import argparse
import gc
import os
import random
import sys
import tempfile
from itertools import count
from pathlib import Path

from tests.support.virtual_node import VirtualGpu, World, work

POLICIES = ("balanced", "balanced", "eco", "observe")
USERS, DAY_S, STEP_S = 3, 86400, 10


def resident_mb():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def live_a_day(world, draw, numbers):
    for _ in range(DAY_S // STEP_S):
        for job_id, (gpu, _) in list(world.running.items()):
            if gpu.machine.is_done:
                world.end_job(job_id)
        for gpu in (gpu for gpu in world.gpus if gpu.machine is None):
            job_id = str(next(numbers))
            # Every job has kernels never seen before, so that the store meets its quotas.
            seconds = min(draw.lognormvariate(5, 1.3), 8 * 3600)
            program = work(job_id, seconds, draw.uniform(350, 600), draw.uniform(0.1, 0.9))
            world.start_job(job_id, gpu, draw.choice(POLICIES), program, draw.randrange(USERS))
        world.run(STEP_S)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--gpus", type=int, default=1)
    parser.add_argument("--retention", default="2d")
    options = parser.parse_args()
    gpus, draw, numbers = list(map(VirtualGpu, range(options.gpus))), random.Random(0), count(1)
    settings = {"daemon": {"retention": options.retention}, "site": {"max_temperature": "90C"}}
    print("In the simulator:\n| Day | Jobs | Resident | Python blocks | State folder | Records |")
    with tempfile.TemporaryDirectory() as scratch, World(Path(scratch), gpus, **settings) as world:
        world.start_daemon()
        for gpu in gpus:
            gpu.temperature_c = 60
        for day in range(1, options.days + 1):
            live_a_day(world, draw, numbers)
            jobs = len(world.ended)
            world.ended.clear()
            gc.collect()
            memory = f"{resident_mb():.1f} MB | {sys.getallocatedblocks()}"
            disk_mb = sum(file.stat().st_size for file in Path(scratch, "state").iterdir()) / 1e6
            with world.node.records.jobs.reading() as db:
                (kept,) = db.execute("SELECT count(*) FROM jobs").fetchone()
            print(f"| {day} | {jobs} | {memory} | {disk_mb:.1f} MB | {kept} |", flush=True)


if __name__ == "__main__":
    main()
