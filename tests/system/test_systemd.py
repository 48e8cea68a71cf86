"""The shipped unit under a real systemd, with real kills. Only NVIDIA's libraries are stand-ins."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from threading import Event

import pytest

from tests.standins.rig import step
from tests.support.site import AS_FOUND, STEADY
from tests.support.waiting import wait_for
from tests.system.manager import Manager

KILLS = 6


@pytest.fixture
def start(site, rig):
    def start(*overrides):
        site.configure({"allow_clock_control": True}, STEADY)
        manager = Manager(site, rig, overrides)
        stack.callback(manager.close)
        manager.wait_until_up()
        manager.control("start")
        return manager

    with ExitStack() as stack:
        yield start


def is_as_found(rig):
    return rig.limits_w == AS_FOUND and not any(gpu.ceiling_mhz for gpu in rig.gpus)


def test_a_kill_leaves_no_limit_and_no_clock_lock_even_with_no_restart(site, rig, start):
    manager = start("Restart=no")
    site.hook("prolog", 1, "steady", "0")
    site.hook("prolog", 2, "min-energy", "1")
    variables = site.task_variables(2) | {"CUDA_VISIBLE_DEVICES": rig.gpus[1].uuid}
    site.spawn(rig.replay, "1", step("decode", 300, draw_w=190, sensitivity=0.1), **variables)
    wait_for(lambda: rig.gpus[0].limit_w == 300 and rig.gpus[1].ceiling_mhz, 90)
    manager.signal("KILL")
    wait_for(lambda: manager.show("ActiveState") == "failed")
    assert is_as_found(rig)


def test_the_watchdog_ends_a_frozen_daemon_and_the_next_takes_its_job_up(site, rig, start):
    manager = start("WatchdogSec=4")
    site.hook("prolog", 1, "steady", "0")
    wait_for(lambda: rig.gpus[0].limit_w == 300)
    fed = manager.show("WatchdogTimestampMonotonic")
    wait_for(lambda: manager.show("WatchdogTimestampMonotonic") != fed)
    assert manager.show("NRestarts") == "0"
    manager.signal("STOP")
    wait_for(lambda: rig.gpus[0].writes == 3, 60)
    assert (manager.show("NRestarts"), rig.gpus[0].limit_w) == ("1", 300)
    assert "is as it was found: 600 W" in manager.log()
    manager.control("stop")
    assert (is_as_found(rig), manager.show("Result")) == (True, "success")


def test_kills_among_starting_and_ending_jobs_leave_nothing_and_lose_no_record(site, rig, start):
    manager = start("RestartSec=0")
    draw, is_over, numbers = random.Random(0), Event(), count(1)

    def run_jobs(gpu):
        heard = []
        while not is_over.is_set():
            job_id = next(numbers)
            if not site.hook("prolog", job_id, "steady", gpu).stderr:
                heard.append(str(job_id))
            site.hook("epilog", job_id)
        return heard

    with ThreadPoolExecutor() as pool:
        runners = [pool.submit(run_jobs, gpu) for gpu in "01"]
        try:
            for kills in range(1, KILLS + 1):
                time.sleep(draw.uniform(0.5, 1.5))
                manager.signal("KILL")
                wait_for(lambda: manager.show("NRestarts") == str(kills), 60)  # noqa: B023
                wait_for(lambda: manager.show("SubState") == "running", 60)
        finally:
            is_over.set()
    heard = {job_id for runner in runners for job_id in runner.result()}
    wait_for(lambda: site.get("/v1/jobs") == [] and is_as_found(rig))
    assert len(heard) >= KILLS
    assert heard <= {job["id"] for job in site.get("/v1/history?limit=1000")}
