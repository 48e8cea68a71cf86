"""`make bench-daemon`: what the real daemon costs with eight busy GPUs, on the stand-ins."""

import argparse
import itertools
import math
import multiprocessing
import os
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from dynapower.control.governor import CHANGE_EVERY_S
from dynapower.control.phases import CONFIRMATIONS
from dynapower.sim.timelines import read_timeline
from tests.benchmarks.load import BATCH_S, Job, Work, evened, flood
from tests.standins.build import build
from tests.standins.rig import SITE_LIMIT_W, Rig
from tests.support.needs import MEASURED_DATA
from tests.support.site import Site

GPUS, SCRAPE_EVERY_S, OTHER_USER = 8, 15, 65534
# Two turns outlast the longest iteration, so they count as phases. A turn is a whole number of
# the governor's slots, and starts after one does, so no routine change passes for an answer.
TURN_S, TURN_STARTS_S, ANSWER_WITHIN_S = 8.0, 0.6, 1.0


class Case(NamedTuple):
    per_second: int = 20_000
    ranks: int = 1
    has_phases: bool = False
    has_flood: bool = False


CASES = {
    "steady": Case(),
    "tenfold": Case(200_000),
    "ranks": Case(ranks=8),
    "phases": Case(has_phases=True),
    "flood": Case(has_phases=True, has_flood=True),
}


class EightGpus(Rig):
    def __init__(self, libraries, folder):
        super().__init__(libraries, folder)
        self.node.gpu_count, self.gpus = GPUS, self.node.gpus[:GPUS]
        for index, gpu in enumerate(self.gpus):
            gpu.uuid_bytes[:] = uuid.uuid5(uuid.NAMESPACE_OID, f"stand-in {index}").bytes
            gpu.minor = gpu.cuda_ordinal = index
            gpu.min_mw, gpu.max_mw, gpu.limit_mw = 200_000, 700_000, SITE_LIMIT_W * 1000
            gpu.is_persistent = True


class Answers:
    """The time from each batch that confirms a phase to the limit that answers it."""

    def __init__(self):
        self.delays_ms, self.held, self.unchanged = [], 0, 0
        self._asked_s = {}

    def ask(self, gpu, sent_s, last_write_s):
        # The governor holds back a change that would follow another too closely.
        if sent_s - last_write_s < CHANGE_EVERY_S:
            self.held += 1
        else:
            self._asked_s[gpu.uuid] = sent_s

    def look(self, gpu):
        asked_s = self._asked_s.get(gpu.uuid)
        if asked_s and gpu.set_s > asked_s:
            self.delays_ms.append(1000 * (gpu.set_s - self._asked_s.pop(gpu.uuid)))
        elif asked_s and time.time() > asked_s + ANSWER_WITHIN_S:
            del self._asked_s[gpu.uuid]
            self.unchanged += 1

    def __str__(self):
        delays_ms = sorted(self.delays_ms) or [math.nan]
        middle, high = (delays_ms[math.ceil(q * len(delays_ms)) - 1] for q in (0.5, 0.99))
        return (
            f"{len(self.delays_ms)} changes: median {middle:.1f} ms, 99th percentile {high:.1f} ms "
            f"({self.unchanged} more needed no new limit, {self.held} closely followed a change)"
        )


def family(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return [pid, *(each for child in children for each in family(child))]


def cpu_s(pid):
    """User and system time, of its children too, living or not."""
    stats = (Path(f"/proc/{each}/stat").read_text().rpartition(")")[2] for each in family(pid))
    return sum(sum(map(int, stat.split()[11:15])) for stat in stats) / os.sysconf("SC_CLK_TCK")


def pss_mb(pid):
    texts = (Path(f"/proc/{each}/smaps_rollup").read_text() for each in family(pid))
    return sum(int(text.partition("\nPss:")[2].split()[0]) for text in texts) * 1024 / 1e6


def feed(jobs, case, seconds, answers):
    """The jobs send in turn, evenly spread, since real ones are not in step."""
    until_s, step_s = time.time() + seconds, BATCH_S / len(jobs)
    per_turn = round(TURN_S / BATCH_S)
    for step in itertools.count(math.ceil(time.time() / step_s)):
        (batch, index), due_s = divmod(step, len(jobs)), step * step_s
        if due_s > until_s:
            return
        time.sleep(max(0, due_s - time.time()))
        job = jobs[index]
        turn, nth = divmod(batch - round(TURN_STARTS_S / BATCH_S) - index, per_turn)
        answers.look(job.gpu)
        last_write_s = job.gpu.set_s
        sent_s = job.run(turn % 2 if case.has_phases else 0, due_s)
        if case.has_phases and nth == CONFIRMATIONS - 1:
            answers.ask(job.gpu, sent_s, last_write_s)


def start_jobs(stack, site, rig, case, timelines):
    jobs, path = [], f"{site.socket}.probe"
    for index, gpu in enumerate(rig.gpus):
        is_hostile = case.has_flood and index == GPUS - 1
        owner = {"SLURM_JOB_UID": str(OTHER_USER)} if is_hostile else {}
        site.hook("prolog", index + 1, "balanced", str(index), **owner)
        site.hook("task-prolog", index + 1)
        if is_hostile:
            fork = multiprocessing.get_context("fork")
            flooder = fork.Process(target=flood, args=(OTHER_USER, gpu, path))
            flooder.start()
            stack.callback(flooder.join)
            stack.callback(flooder.kill)
            continue
        first, second = (timelines[(index + n) % len(timelines)] for n in (0, 1))
        works = [Work(first, case.per_second, 0.6)]
        if case.has_phases:
            # Or the governor may take two turns for one iteration, and confirm no phase at all.
            works = [
                Work(evened(first), case.per_second, 0.6),
                Work(evened(second), case.per_second, 0.1, "second "),
            ]
        jobs.append(stack.enter_context(closing(Job(gpu, works, path, case.ranks))))
    return jobs


def start_scraping(stack, site):
    def scrape():
        while not stop.wait(SCRAPE_EVERY_S):
            site.api.get("/metrics").raise_for_status()

    stop, scraper = threading.Event(), threading.Thread(target=scrape)
    scraper.start()
    stack.callback(scraper.join)
    stack.callback(stop.set)


def bench(name, libraries, timelines, warm_up_s, seconds):
    case = CASES[name]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dp-", dir="/tmp")))
        folder.chmod(0o755)
        rig = EightGpus(libraries, folder)
        site = Site(folder, rig.environment)
        # Or the charge for tracing would use up the budget, and leave the governor nothing to do.
        site.configure({"probe_cost": "0us"})
        stack.callback(site.start().stop)
        jobs, pid = start_jobs(stack, site, rig, case, timelines), site.daemon.pid
        start_scraping(stack, site)
        if case.has_phases:
            # A first turn of about half the length would make two turns pass for an iteration.
            time.sleep(TURN_S - (time.time() - TURN_STARTS_S - GPUS * BATCH_S) % TURN_S)
        feed(jobs, case, warm_up_s, Answers())
        answers, before_s, used_s = Answers(), time.time(), cpu_s(pid)
        feed(jobs, case, seconds, answers)
        share = (cpu_s(pid) - used_s) / (time.time() - before_s)
        print(
            f"Stand-ins, {name}: {share:.2%} of a core, {pss_mb(pid):.0f} MB PSS, "
            f"{sum(job.gpu.writes for job in jobs)} limits set, "
            f"{sum(job.unsent for job in jobs)} batches not taken",
            flush=True,
        )
        if case.has_phases:
            print(f"Stand-ins, {name}: {answers}", flush=True)
        assert all(job.gpu.writes for job in jobs), "a job was not steered"
        assert len(multiprocessing.active_children()) == case.has_flood, "the flood stopped"
        assert "ERROR" not in site.log.read_text(), site.log.read_text()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--warm-up", type=float, default=60, metavar="SECONDS")
    parser.add_argument("--seconds", type=float, default=120, help="for each case with one phase")
    parser.add_argument("--phase-seconds", type=float, default=480, help="for each with two")
    options = parser.parse_args()
    timelines = [read_timeline(path) for path in sorted(MEASURED_DATA.glob("traces/*.csv.gz"))]
    if not timelines:
        parser.error(f"{MEASURED_DATA} has no traces. Set DYNAPOWER_DATA")
    with tempfile.TemporaryDirectory(prefix="dp-", dir="/tmp") as scratch:
        libraries = build(Path(scratch))
        for name in options.cases:
            if CASES[name].has_flood and os.geteuid():
                print(f"Stand-ins, {name}: not measured, since acting as two users needs root")
                continue
            seconds = options.phase_seconds if CASES[name].has_phases else options.seconds
            bench(name, libraries, timelines, options.warm_up, seconds)


if __name__ == "__main__":
    main()
