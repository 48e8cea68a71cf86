"""Seeded sequences of all that can befall a GPU, in virtual time."""

import random

import pytest

from dynapower.models.ladder import Setting
from dynapower.records.database import RecordsError
from dynapower.records.journal import Journal
from tests.support.audit import entries
from tests.support.virtual_node import FOUND_W, work
from tests.support.watched_node import WatchedGpu, WatchedWorld

SEEDS, EVENTS = 24, 60
CONFIG = {
    "site": {"allow_clock_control": True},
    "policies": [
        {"name": "steady", "power_limit": "300W", "clock_ceiling": "1200MHz"},
        {"name": "cool", "power_limit": "500W", "max_temperature": "70C"},
    ],
}
POLICIES = ("steady", "cool", "observe", "off", "eco", "eco,energy_budget=1Wh,deadline=1h")
CALM = ("job", "job", "end", "override", "override", "clear", "pause", "reset", "site", "heat")
ROUGH = ("kill", "fault", "mend", "mend", "driver", "stranger", "disk")


class Story:
    def __init__(self, world, seed):
        self.world, self.draw, (self.gpu,) = world, random.Random(seed), world.gpus
        # What the GPU must be left at.
        self.found_w, self.is_full, self.told = FOUND_W, False, []

    def tell(self, events):
        self.world.start_daemon()
        for _ in range(EVENTS):
            self.told.append(event := self.draw.choice(events))
            getattr(self, event)()
            self.world.run(self.draw.choice((0, 0.2, 1, 5)))
            assert self.gpu.setting.limit_w <= self.found_w, self.told
            self.check_override()
        self.mend()
        self.world.run(31)
        for job_id in list(self.world.running):
            self.world.end_job(job_id)
        self.world.run(1)
        assert self.gpu.setting == Setting(self.found_w), self.told
        assert self.world.node.records.journal.entries() == {}, self.told

    def check_override(self):
        world, gpu = self.world, self.gpu
        if gpu.failing or not world.node.orders.override_of(gpu.info.uuid):
            return
        world.run(1)
        if (override := world.node.gpus()[0].override) and not world.config.site.dry_run:
            most_w = world.config.site.max_power_limit.watts(700)
            assert gpu.setting.limit_w <= min(override.power_limit_w, most_w), self.told

    def job(self):
        if len(self.world.running) < 2:
            program = work("dense", 900, *self.draw.choice(((590, 0.6), (190, 0.1))))
            job_id = str(len(self.told))
            self.world.start_job(job_id, self.gpu, self.draw.choice(POLICIES), program)

    def end(self):
        if self.world.running:
            self.world.end_job(self.draw.choice(list(self.world.running)))

    def override(self):
        watts = self.draw.choice((250, 400, 600, 700))
        self.world.override(self.gpu, watts, self.draw.choice((2, 10, 30)))

    def clear(self):
        self.world.node.orders.end(self.gpu.info.uuid, "ada", "")

    def pause(self):
        if not self.world.node.pause(self.draw.choice(("paused", "paused", "disabled"))):
            assert self.gpu.setting == Setting(self.found_w), self.told
        self.world.node.resume()

    def reset(self):
        self.world.node.reset()
        assert self.gpu.failing or self.gpu.setting == Setting(self.found_w), self.told

    def site(self):
        self.world.reload(max_power_limit=self.draw.choice(("350W", "550W", "100%")))

    def dry_run(self):
        self.world.reload(dry_run=not self.world.config.site.dry_run)
        self.world.run(4)
        if self.world.config.site.dry_run and "write" not in self.gpu.failing:
            assert self.gpu.setting == Setting(self.found_w), self.told

    def heat(self):
        self.gpu.temperature_c = self.draw.choice((50, 85))

    def kill(self):
        self.world.kill()
        self.world.start_daemon()

    def fault(self):
        self.gpu.failing = set(self.draw.choice((["read"], ["write"], ["read", "write"])))

    def mend(self):
        self.gpu.failing, self.is_full = set(), False

    def disk(self):
        self.is_full = True

    def driver(self):
        self.mend()
        self.world.run(1)
        self.gpu.failing = {"read", "write"}
        self.world.run(self.draw.choice((1, 5)))
        self.set_outside(700, None)

    def stranger(self):
        self.mend()
        self.world.run(1)
        self.set_outside(self.draw.uniform(420, 680) // 1 + 0.25, self.gpu.setting.clock_mhz)

    def set_outside(self, watts, clock_mhz):
        if abs(watts - self.gpu.setting.limit_w) > 1:  # or nobody could tell
            self.found_w, self.gpu.setting = watts, Setting(watts, clock_mhz)
        self.mend()
        self.world.run(self.draw.choice((0, 1)) if clock_mhz else 1)


@pytest.fixture
def story(tmp_path, seed, monkeypatch):
    write = Journal._write_database

    def unless_full(journal, changed):
        if story.is_full:
            raise RecordsError("the disk is full")
        write(journal, changed)

    monkeypatch.setattr(Journal, "_write_database", unless_full)
    with WatchedWorld(tmp_path, [WatchedGpu()], **CONFIG) as world:
        story = Story(world, seed)
        yield story


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_gpu_stays_under_its_ceilings_and_is_left_as_found(story):
    story.tell((*CALM, *ROUGH, "dry_run"))


@pytest.mark.parametrize("seed", range(SEEDS // 8))
def test_a_dry_run_writes_to_no_gpu(story):
    story.world.start_daemon()
    story.world.reload(dry_run=True)
    story.world.stop_daemon()
    story.tell((*CALM, *ROUGH))
    assert story.gpu.asked == []


@pytest.mark.parametrize("seed", range(SEEDS // 8))
def test_the_audit_log_replays_to_each_setting(story):
    story.tell((*CALM, "dry_run"))
    logged = entries(story.world.folder / "state", "power_limit", "clock_ceiling")
    setting = Setting(FOUND_W)
    done = [entry for entry in logged if not entry["is_dry_run"]]
    for entry, asked in zip(done, story.gpu.asked, strict=True):
        field = "limit_w" if entry["what"] == "power_limit" else "clock_mhz"
        assert entry["before"] == getattr(setting, field)
        setting = setting._replace(**{field: entry["after"]})
        assert setting == asked
