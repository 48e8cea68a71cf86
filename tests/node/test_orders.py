"""An administrator's override, a dry run, and what the audit log is told. In virtual time."""

import pytest

from dynapower.gpu.interface import GpuRefusal
from dynapower.models.ladder import Setting
from dynapower.node.summary import summary
from dynapower.node.tasks import Task
from dynapower.sim.machine import Device, Machine
from dynapower.sim.score import is_over_budget
from tests.support.virtual_node import FOUND_W, work
from tests.support.watched_node import WatchedGpu, WatchedWorld

POLICIES = [
    {"name": "steady", "power_limit": "300W", "clock_ceiling": "1200MHz"},
]
SITE = {"allow_clock_control": True, "min_power_limit": "220W", "max_power_limit": "550W"}


@pytest.fixture
def gpu():
    return WatchedGpu()


@pytest.fixture
def world(tmp_path, gpu, monkeypatch):
    with WatchedWorld(tmp_path, [gpu], site=SITE, policies=POLICIES) as world:
        world.start_daemon()
        world.acts = []
        note = lambda *act, is_dry_run=False: world.acts.append((*act, is_dry_run))  # noqa: E731
        monkeypatch.setattr(world.node.records.audit, "note", note)
        yield world


def override(world, watts, seconds=100):
    world.override(world.gpus[0], watts, seconds)
    world.run(1)


def set_dry_run(world, is_on):
    world.reload(dry_run=is_on)


def limits_asked_w(gpu):
    return list(dict.fromkeys(setting.limit_w for setting in gpu.asked))


@pytest.mark.parametrize(("wanted_w", "set_w"), [(400, 400), (700, 550), (200, 220)])
@pytest.mark.parametrize("policy", [None, "steady", "balanced", "off"])
def test_an_override_replaces_the_policy_under_the_sites_bounds(
    world, gpu, policy, wanted_w, set_w
):
    if policy:
        world.start_job("1", gpu, policy, work("dense", 900))
    world.run(30)
    override(world, wanted_w)
    for _ in range(9):
        world.run(10)
        assert gpu.setting.limit_w == set_w
    world.run(12)
    assert world.node.gpus()[0].decision.cause != "override"
    assert [act[0] for act in world.acts if act[1] == "override"] == ["ada", "the daemon"]
    if policy:
        assert world.end_job("1").held_s["override"] == pytest.approx(100, abs=1)
    assert world.is_as_found


def test_it_holds_without_a_gap_as_jobs_come_share_and_go(world, gpu):
    override(world, 400)
    world.start_job("1", gpu, "steady")
    world.start_job("2", gpu, "eco")
    world.run(5)
    world.end_job("2")
    world.run(5)
    assert (limits_asked_w(gpu), world.node.gpus()[0].found_limit_w) == ([400], FOUND_W)
    world.node.orders.end(gpu.info.uuid, "ada", "")
    world.run(1)
    assert gpu.setting == Setting(300, 1200)
    override(world, 400)
    world.end_job("1")
    assert gpu.setting == Setting(400)
    world.run(101)
    assert world.is_as_found


def test_what_an_override_costs_is_not_charged_to_the_budget(world, gpu):
    world.start_job("1", gpu, "balanced", work("dense", 2000))
    world.run(200)
    override(world, 220, 300)
    world.run(400)
    assert world.node.gpus()[0].decision.cause in ("saving", "reference")
    account = world.end_job("1")
    assert account.estimated.slowdown < 0.05
    assert "An administrator set its limit for 5.0 min" in " ".join(summary(account))


@pytest.mark.parametrize("policy", [None, "steady"])
def test_it_outlasts_a_crash_and_a_pause_but_not_a_reset(world, gpu, policy):
    if policy:
        world.start_job("1", gpu, policy)
    override(world, 400, 1000)
    world.kill()
    world.start_daemon()
    world.run(3)
    assert (gpu.setting.limit_w, world.node.gpus()[0].found_limit_w) == (400, FOUND_W)
    assert (world.node.pause(), world.node.pause(), world.is_as_found) == ({}, {}, True)
    world.node.resume()
    world.run(3)
    assert gpu.setting.limit_w == 400
    world.node.reset()
    world.stop_daemon()
    world.start_daemon()
    world.run(3)
    assert world.is_as_found


def test_it_does_not_outlast_a_reboot_or_a_damaged_file(world, gpu, monkeypatch):
    override(world, 400)
    world.stop_daemon()
    monkeypatch.setattr("dynapower.boot.BOOT_ID", "the next boot")
    for _ in range(2):
        world.start_daemon()
        world.run(3)
        assert world.is_as_found
        world.stop_daemon()
        (world.folder / "state/overrides.json").write_text("[1")


@pytest.mark.parametrize("policy", [None, "steady"])
def test_it_gives_way_to_a_limit_that_someone_else_sets(world, gpu, policy):
    if policy:
        world.start_job("1", gpu, policy)
    override(world, 400)
    gpu.setting = gpu.setting._replace(limit_w=450)
    world.run(200)
    assert gpu.setting == Setting(450)
    assert ("someone else", "power_limit", gpu.info.uuid, 400, 450) in [a[:5] for a in world.acts]


def test_one_that_the_driver_refuses_is_dropped(world, gpu):
    def refuse(watts):
        raise GpuRefusal("Insufficient Permissions")

    gpu.set_limit = refuse
    override(world, 400)
    status = world.node.gpus()[0]
    assert (status.override, status.is_changed) == (None, False)
    assert "Insufficient Permissions" in world.acts[-1][5]


def test_every_change_is_in_the_audit_log_with_who_and_why(world, gpu):
    world.start_job("1", gpu, "steady")
    override(world, 400, 5)
    world.run(10)
    world.end_job("1")
    world.start_job("2", gpu, "eco", work("dense", 300))
    world.run(200)
    world.end_job("2")
    changes, replayed = [act for act in world.acts if act[1] != "override"], Setting(FOUND_W)
    for (_, what, _, before, after, why, _), asked in zip(changes, gpu.asked, strict=True):
        field = "limit_w" if what == "power_limit" else "clock_mhz"
        assert (getattr(replayed, field), bool(why)) == (before, True)
        replayed = replayed._replace(**{field: after})
        assert replayed == asked
    assert list(dict.fromkeys(act[0] for act in changes)) == [
        "job 1 (uid 1000, steady)",
        "ada",
        "the daemon",
        "job 2 (uid 1000, eco)",
    ]


def test_a_dry_run_changes_nothing_traces_nothing_and_says_what_it_would_do(world, gpu):
    set_dry_run(world, True)
    lessons = []
    world.node.records.store.learn = lambda gpu, taught, uid: lessons.append(taught)
    world.start_job("1", gpu, "steady,energy_budget=1Wh,deadline=1h", work("dense", 300))
    world.run(4)
    status = world.node.gpus()[0]
    assert (status.decision.cause, status.would_set_w) == ("dry_run", 300)
    override(world, 400, 5)
    world.run(60)
    lines = " ".join(summary(world.end_job("1")))
    assert ("trying DynaPower out" in lines, "Held to" in lines, "Paced" in lines) == (
        True,
        False,
        False,
    )
    override(world, 400, 5)
    world.run(10)
    world.start_job("2", gpu, "eco", work("dense", 300))
    assert not world.node.start_task("2", Task("work"))
    world.run(200)
    assert world.end_job("2").estimated is None
    assert gpu.asked == []
    limits = [act for act in world.acts if act[1] == "power_limit"]
    assert [act[4] for act in limits] == [300, 400, 300, FOUND_W, 400, FOUND_W, None, FOUND_W]
    assert all(act[-1] for act in limits)
    assert "from 220 to 550 W, with at most 10% slower" in limits[-2][5]
    assert not any(lessons)


def test_a_reload_starts_and_ends_a_dry_run_for_running_jobs_too(world, gpu):
    world.start_job("1", gpu, "steady")
    for is_on in (True, False):
        set_dry_run(world, is_on)
        world.run(1)
        assert gpu.setting == (Setting(FOUND_W) if is_on else Setting(300, 1200))


def test_an_override_beats_a_mandate_and_the_thermal_guard_beats_it(tmp_path, gpu):
    held = {"name": "held", "power_limit": "250W", "mandatory": True}
    with WatchedWorld(tmp_path, [gpu], site={"max_temperature": "80C"}, policies=[held]) as world:
        world.start_daemon()
        world.start_job("1", gpu, "off", work("dense", 900))
        gpu.temperature_c = 50
        override(world, 500)
        assert gpu.setting.limit_w == 500
        gpu.temperature_c = 85
        world.run(10)
        assert (world.node.gpus()[0].decision.cause, gpu.setting.limit_w < 500) == ("thermal", True)


def changes(world):
    return [(act[0], *act[3:5]) for act in world.acts if act[1] in ("power_limit", "clock_ceiling")]


@pytest.mark.parametrize("policy", [None, "steady", "balanced"])
def test_it_is_under_the_sites_bounds_as_they_are_after_a_reload(world, gpu, policy):
    if policy:
        world.start_job("1", gpu, policy, work("dense", 900))
    override(world, 580)
    for site, limit_w in (
        ({"max_power_limit": "350W"}, 350),
        ({"max_power_limit": "210W", "min_power_limit": "200W"}, 210),
        ({"max_power_limit": "100%"}, 580),
    ):
        world.reload(**site)
        world.run(1)
        assert gpu.setting.limit_w == limit_w


@pytest.mark.parametrize("policy", [None, "steady"])
def test_it_outlasts_a_reload_of_the_driver(world, gpu, policy):
    if policy:
        world.start_job("1", gpu, policy)
    override(world, 400)
    gpu.failing = {"read", "write"}
    world.run(6)
    gpu.failing, gpu.setting = set(), Setting(700)
    world.run(2)
    assert (gpu.setting.limit_w, world.node.gpus()[0].found_limit_w) == (400, 700)


def test_one_that_changed_nothing_does_not_fight_someone_else(world, gpu):
    gpu.setting = Setting(400)
    override(world, 400)
    gpu.setting = Setting(500)
    world.run(2)
    assert (gpu.setting, world.node.gpus()[0].override) == (Setting(500), None)


def test_it_keeps_no_ended_jobs_clock_ceiling_and_no_limit_in_a_dry_run_while_blind(world, gpu):
    world.start_job("1", gpu, "steady")
    override(world, 400)
    gpu.failing = {"read"}
    world.end_job("1")
    assert gpu.setting == Setting(400)
    set_dry_run(world, True)
    world.run(1)
    assert world.is_as_found


@pytest.mark.parametrize("is_overridden", [False, True])
def test_a_limit_that_someone_sets_on_a_shared_gpu_is_never_exceeded(world, gpu, is_overridden):
    world.start_job("1", gpu, "observe")
    world.start_job("2", gpu, "observe")
    if is_overridden:
        override(world, 300)
    gpu.setting = Setting(450)
    world.run(1)
    override(world, 400, 5)
    world.end_job("2")
    gpu.asked.clear()
    world.run(10)
    assert limits_asked_w(gpu) == [450]
    assert [who for who, *_ in changes(world)].count("someone else") == 1


def test_a_write_that_fails_is_recorded_and_is_not_taken_for_someone_elses(world, gpu):
    world.start_job("1", gpu, "steady")
    world.start_job("2", gpu, "steady")
    override(world, 400)
    gpu.failing = {"write"}
    override(world, 300)
    world.end_job("2")
    gpu.failing = set()
    world.end_job("1")
    assert world.is_as_found
    assert changes(world)[-2:] == [("ada", 400, "unknown"), ("the daemon", 400, FOUND_W)]


def test_an_operator_is_not_named_for_a_jobs_clock_ceiling_nor_a_job_for_a_dry_run(world, gpu):
    override(world, 400, 5)
    world.start_job("1", gpu, "steady")
    world.end_job("1")
    world.run(6)
    world.start_job("2", gpu, "observe")
    set_dry_run(world, True)
    world.run(1)
    world.acts[:] = [act for act in world.acts if not act[-1]]
    assert changes(world) == [
        ("ada", FOUND_W, 400),
        ("job 1 (uid 1000, steady)", None, 1200),
        ("the daemon", 1200, None),
        ("the daemon", 400, FOUND_W),
        ("job 2 (uid 1000, observe)", FOUND_W, 550),
        ("the daemon", 550, FOUND_W),
    ]


@pytest.mark.parametrize("why", ["shared", "reset"])
def test_a_job_that_is_not_steered_is_still_told_of_an_override(world, gpu, why):
    world.start_job("1", gpu, "balanced", work("dense", 900))
    world.start_job("2", gpu, "eco") if why == "shared" else world.node.reset()
    override(world, 220, 60)
    world.run(70)
    account = world.end_job("1")
    assert "An administrator set its limit for 60 s" in " ".join(summary(account))
    assert account.held_s.get("shared", 0) == pytest.approx(71 * (why == "shared"), abs=1)


def test_a_dry_run_does_not_say_that_an_administrator_set_the_limit(world, gpu):
    world.reload(dry_run=True, max_power_limit="100%")
    world.start_job("1", gpu, "observe")
    override(world, 700)
    assert "override" not in world.end_job("1").held_s


def test_a_job_that_outlives_a_dry_run_untraced_keeps_its_budget(world, gpu):
    world.reload(dry_run=True, max_power_limit="100%")
    world.start_job("1", gpu, "balanced")
    device = Device(gpu.setting, "1", has_probe=False)
    machine = gpu.machine = Machine(work("dense", 600), [device], world.clock.now_s)
    world.run(100)
    world.reload(dry_run=False)
    while not machine.is_done:
        world.run(1)
    assert gpu.asked
    assert not is_over_budget(machine.elapsed_s, 600, 0.05)
    assert "by the SM clock" in " ".join(summary(world.end_job("1")))


def test_a_newer_versions_overrides_are_left_untouched(world, gpu):
    world.stop_daemon()
    stored = world.folder / "state/overrides.json"
    stored.write_text('{"version": 2}')
    world.start_daemon()
    override(world, 400)
    assert (gpu.setting.limit_w, stored.read_text()) == (400, '{"version": 2}')
