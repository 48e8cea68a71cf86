"""A job's own cap, clock ceiling, time limit and deadline, and what binds it. In the simulator."""

import logging

import pytest

from dynapower.api.views import job_view
from dynapower.gpu.interface import GpuRefusal
from dynapower.node.phase_log import BURST
from dynapower.node.summary import summary
from dynapower.node.tasks import Task
from dynapower.sim.score import is_over_budget
from dynapower.sim.work import Setting, modelled_physics
from tests.support.virtual_node import FOUND_W, IDLE_W, OWNER, VirtualGpu, World, work

STAGES = [{"name": "load", "power_limit": "250W"}, {"name": "train", "power_limit": "500W"}]
POLICIES = [{"name": "steady", "power_limit": "300W"}, {"name": "staged", "phases": STAGES}]
MANDATE = {"name": "site", "power_limit": "300W", "clock_ceiling": "1000MHz", "mandatory": True}
SITE = {"allow_clock_control": True, "min_power_limit": "220W"}


@pytest.fixture
def gpu():
    return VirtualGpu(0)


@pytest.fixture
def world(tmp_path, gpu):
    with World(tmp_path, [gpu], site=SITE, policies=POLICIES) as world:
        world.start_daemon()
        yield world


@pytest.fixture
def bound(tmp_path, gpu):
    with World(tmp_path, [gpu], site=SITE, policies=[MANDATE]) as world:
        world.start_daemon()
        yield world


def decisions(world, machine, most_s=5000):
    """One a second, until the work is done."""
    seen = []
    while not machine.is_done and len(seen) < most_s:
        world.run(1)
        seen.append(world.node.gpus()[0].decision)
    return seen


def turns(seen, cause):
    """The seconds at which a cause came or went."""
    return [
        s for s in range(1, len(seen)) if (seen[s - 1].cause == cause) != (seen[s].cause == cause)
    ]


def told(world):
    return " ".join(summary(world.end_job("1")))


def has_taught(world, gpu):
    return bool(world.node.records.store.library(gpu.info.name, OWNER).all_phases())


def end_in(world, seconds):
    (place,) = world.node.placements()
    place.end_by(world.clock.now_s + seconds)


def watch_sees(world, hold, monkeypatch):
    (place,) = world.node.placements()
    monkeypatch.setattr(place.watch, "holds", lambda uuids: dict.fromkeys(uuids, hold))
    world.run(3)


def test_a_governor_stays_under_the_cap_and_measures_against_it(world, gpu):
    machine = world.start_job("1", gpu, "balanced,power_limit=400W", work("dense", 600))
    seen = decisions(world, machine)
    assert min(d.limit_w for d in seen) < max(d.limit_w for d in seen) == 400
    assert all("its power_limit of 400 W" in d.reason for d in seen)
    assert not any("Full power" in d.reason for d in seen)
    capped_s = 600 / modelled_physics(590, IDLE_W, 0.6)(Setting(400)).speed
    assert machine.elapsed_s > 1.02 * capped_s
    assert not is_over_budget(machine.elapsed_s, capped_s, 0.05)
    assert "Held to its power_limit of 400 W, which the estimate starts from." in told(world)
    assert world.is_as_found and not has_taught(world, gpu)


@pytest.mark.parametrize(("cap", "limits_w"), [("400W", [250, 400]), ("100W", [220, 220])])
def test_a_cap_bounds_phases_and_holds_down_to_the_sites_minimum(world, gpu, cap, limits_w):
    world.start_job("1", gpu, f"staged,power_limit={cap}")
    for name, limit_w in zip(("load", "train"), limits_w, strict=True):
        world.node.name_phase("1", name)
        world.run(5)
        assert gpu.setting.limit_w == limit_w
    world.node.start_task("1", Task(has_other_tool=True))
    assert (gpu.setting.limit_w, world.node.gpus()[0].decision.cause) == (limit_w, "profiled")


def test_a_clock_ceiling_is_snapped_down_and_survives_nothing_but_its_job(world, gpu):
    world.start_job("1", gpu, "steady,clock_ceiling=1000MHz")
    assert gpu.setting == (300, 990)
    world.kill()
    world.start_daemon()
    world.run(2)
    assert gpu.setting == (300, 990)
    world.node.start_task("1", Task(has_other_tool=True))
    assert world.is_as_found
    assert "Held to its clock_ceiling of 990 MHz." in told(world)


def test_a_governor_stays_under_a_clock_ceiling_and_teaches_nothing(world, gpu):
    machine = world.start_job("1", gpu, "eco,clock_ceiling=1200", work("light", 400, 190, 0.1))
    clocks_mhz = [decision.clock_mhz for decision in decisions(world, machine)]
    assert min(clocks_mhz) < max(clocks_mhz) == 1200
    world.end_job("1")
    assert world.is_as_found and not has_taught(world, gpu)


def test_a_site_that_allows_no_clock_control_gets_none(tmp_path, gpu):
    with World(tmp_path, [gpu], policies=POLICIES) as world:
        world.start_daemon()
        world.start_job("1", gpu, "steady,clock_ceiling=1000MHz")
        assert gpu.setting == (300, None)


def test_a_refused_clock_ceiling_does_not_lift_the_limit(bound, gpu, monkeypatch):
    def refuse(_):
        raise GpuRefusal("not supported")

    monkeypatch.setattr(gpu, "set_clock_ceiling", refuse)
    bound.start_job("1", gpu, "site,clock_ceiling=900MHz")
    bound.run(10)
    assert gpu.setting == (300, None)
    assert "Ignored clock_ceiling: the GPU refused it." in told(bound)


@pytest.mark.parametrize("hold", ["suspended", "shared", "profiled"])
def test_no_hold_lifts_a_bound_jobs_limit_or_ceiling(bound, gpu, monkeypatch, hold):
    bound.start_job("1", gpu, "off")
    bound.node.start_task("1", Task(has_other_tool=True, sets_clocks=True))
    end_in(bound, 1)
    watch_sees(bound, hold, monkeypatch)
    assert (gpu.setting, bound.node.gpus()[0].changes) == ((300, 990), 2)
    assert "Full power" not in bound.node.gpus()[0].decision.reason
    bound.end_job("1")
    assert bound.is_as_found


def test_a_bound_jobs_clock_ceiling_is_set_again_but_not_too_often(bound, gpu, monkeypatch):
    bound.start_job("1", gpu, "site,power_limit=290W", work("light", 5000, 190, 0.1))
    bound.run(60)
    assert bound.node.gpus()[0].changes == 2
    gpu.set_clock_ceiling(1500)
    bound.run(10)
    assert gpu.setting == (290, 990)
    gpu.set_clock_ceiling(1500)
    calls = []
    monkeypatch.setattr(gpu, "set_clock_ceiling", calls.append)
    bound.run(60)
    assert 5 < len(calls) <= 12


def test_the_governor_lets_go_near_the_time_limit_until_that_is_extended(world, gpu):
    machine = world.start_job("1", gpu, "eco", work("dense", 5000))
    end_in(world, 500)
    seen = decisions(world, machine, 470)
    end_in(world, 33)  # Slurm's answers differ a little
    seen += decisions(world, machine, 20)
    assert turns(seen, "time_limit") == [pytest.approx(450, abs=3)]
    assert gpu.setting.limit_w == FOUND_W
    end_in(world, 1000)
    assert "saving" in {decision.cause for decision in decisions(world, machine, 30)}
    assert "near its time limit" in told(world)


def test_a_job_that_has_lost_much_is_let_go_sooner(world, gpu):
    machine = world.start_job("1", gpu, "min-energy", work("dense", 5000))
    end_in(world, 1000)
    (at_s,) = turns(decisions(world, machine, 990), "time_limit")
    lost_s = world.node.account("1").stays[gpu.info.uuid].estimate.lost_s
    assert 100 < lost_s <= 1000 - at_s < 1.2 * lost_s


def test_the_gpus_of_one_job_are_let_go_together(tmp_path):
    at_s = []
    for sensitivity in (0.05, 0.9):
        gpu = VirtualGpu(0)
        with World(tmp_path / str(sensitivity), [gpu]) as world:
            world.start_daemon()
            program = work("dense", 5000, 590, sensitivity)
            machine = world.start_job("1", gpu, "eco,max_slowdown=25%", program)
            world.node.placements()[0].change_terms(has_peers=True, gpu_count=2, time_limit_s=600)
            at_s += turns(decisions(world, machine, 590), "time_limit")
    assert at_s == pytest.approx([500, 500], abs=3)


def test_a_fixed_limit_stays_near_the_time_limit(world, gpu):
    world.start_job("1", gpu, "steady")
    end_in(world, 100)
    world.run(99)
    assert (gpu.setting.limit_w, world.node.account("1").held_s) == (300, {})


@pytest.mark.parametrize(
    "policy", ["steady", "min-energy", "eco,power_limit=300W", "steady,clock_ceiling=800MHz"]
)
def test_a_deadline_at_risk_lifts_everything_once(world, gpu, policy):
    asked = f"{policy},deadline=700s,expected_runtime=600s"
    machine = world.start_job("1", gpu, asked, work("dense", 600))
    seen = decisions(world, machine, 100)
    world.kill()
    world.run(20)
    world.start_daemon()
    seen += decisions(world, machine)
    assert len(turns(seen, "deadline")) == 1
    assert world.is_as_found and 630 < machine.elapsed_s < 700
    assert "Deadline met, with" in told(world)


def test_a_job_that_runs_on_is_not_said_to_have_met_anything(world, gpu):
    world.start_job("1", gpu, "steady,deadline=1h,energy_budget=1kWh", work("dense", 600))
    world.run(30)
    so_far = " ".join(summary(world.node.account("1")))
    assert "Within its deadline" in so_far and "budget not exceeded" in so_far
    assert " met" not in so_far and "Limited to 300 W." in so_far
    world.node.take_asks("1", {"power_limit": "400W"})
    world.run(30)
    assert "Limited to as little as 300 W." in told(world)


def test_a_deadline_from_before_the_start_is_not_missed_by_seconds(world, gpu):
    world.start_job("1", gpu, "eco,deadline=2001-01-31T08:00", work("dense", 600))
    world.run(30)
    assert told(world).endswith("Its deadline had passed when it started.")


@pytest.mark.parametrize(
    ("asked", "notices"),
    [
        ("power_limit=100W", [f"Its power_limit is 220 W: 100W is outside 220 to {FOUND_W:g} W."]),
        (
            "eco,power_limit=2kW",
            [f"Its power_limit is {FOUND_W:g} W: 2000W is outside 220 to {FOUND_W:g} W."],
        ),
        ("power_limit=220W", []),
    ],
)
def test_a_job_is_told_of_a_power_limit_that_it_cannot_have(world, gpu, asked, notices):
    world.start_job("1", gpu, asked, work("dense", 600))
    world.run(5)
    assert world.node.take_asks("1", {}) == notices
    assert world.end_job("1").job.notices == notices


def test_a_deadline_that_is_not_at_risk_lifts_nothing(world, gpu):
    machine = world.start_job(
        "1", gpu, "steady,deadline=450s,expected_runtime=300s", work("w", 300)
    )
    assert {decision.limit_w for decision in decisions(world, machine)} == {300}
    assert 0.75 * 450 < machine.elapsed_s < 450


@pytest.mark.parametrize("more", ["", ",expected_runtime=100s"], ids=["unknown", "outlasted"])
def test_a_job_of_unknown_length_is_let_go_for_the_last_quarter(world, gpu, more):
    machine = world.start_job("1", gpu, f"balanced,deadline=400s{more}", work("dense", 420))
    assert turns(decisions(world, machine), "deadline") == [pytest.approx(300, abs=2)]
    assert "Deadline missed by" in told(world)


def test_heat_beats_a_deadline(tmp_path, gpu):
    with World(tmp_path, [gpu], site={"max_temperature": "80C"}) as world:
        world.start_daemon()
        gpu.temperature_c = 90
        world.start_job("1", gpu, "eco,deadline=60s,expected_runtime=100s", work("dense", 100))
        world.run(20)
        assert world.node.gpus()[0].decision.cause == "thermal"
        assert gpu.setting.limit_w < FOUND_W


def test_the_summary_times_the_phases_and_few_changes_are_logged(world, gpu, caplog):
    caplog.set_level(logging.INFO, "dynapower.node.phase_log")
    world.start_job("1", gpu, "staged")
    world.run(20)
    world.stop_daemon()
    world.start_daemon()
    caplog.clear()
    for name in ["train", "load"] * 15:
        world.node.name_phase("1", name)
        world.run(10 if name == "train" else 5)
    account = world.end_job("1")
    assert job_view(account)["phase_s"] == pytest.approx({"load": 95, "train": 150}, abs=3)
    assert any(line.startswith("Phases: load 9") for line in summary(account))
    logged = [r.getMessage() for r in caplog.records if r.name.endswith("phase_log")]
    assert BURST < len(logged) <= BURST + 4 and "not logged" in logged[-1]


@pytest.mark.parametrize(
    ("then", "shown", "hidden"),
    [
        ({"policy": "observe"}, ["also ran under observe for 30 s", "(5% allowed)"], ["Limited"]),
        ({"policy": "eco"}, ["also ran under eco for 30 s"], ["allowed"]),
        ({"max_slowdown": "2%"}, ["Estimated"], ["allowed", "also"]),
        ({"policy": "steady"}, ["by the policies with a budget", "as 300 W"], ["allowed"]),
    ],
)
def test_the_summary_of_several_policies_does_not_mislead(world, gpu, then, shown, hidden):
    world.start_job("1", gpu, "balanced", work("dense", 5000))
    world.run(60)
    world.node.take_asks("1", then)
    world.run(30)
    text = told(world)
    assert [words for words in shown + hidden if words in text] == shown
