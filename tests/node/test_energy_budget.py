"""A job with an energy budget. In the simulator."""

from itertools import pairwise

import pytest

from dynapower.control.pacer import LONGEST_STEP, WINDOW_S
from dynapower.node.summary import summary
from dynapower.sim.work import Activity, Pace, Stretch, in_turn, modelled_physics
from tests.support.virtual_node import FOUND_W, IDLE_W, VirtualGpu, World, work

WORK_S, DRAW_W = 1000, 450


@pytest.fixture
def gpu():
    return VirtualGpu(0)


@pytest.fixture
def world(tmp_path, gpu):
    with World(tmp_path, [gpu]) as world:
        world.start_daemon()
        yield world


def start(world, gpu, share, asks=f",expected_runtime={WORK_S}s", program=None, time_limit_s=None):
    """The budget is a share of what the work uses unmanaged."""
    comment = f"energy_budget={share * DRAW_W * WORK_S}J{asks}"
    machine = world.start_job("1", gpu, comment, program or work("dense", WORK_S, DRAW_W))
    if time_limit_s:
        world.node.placements()[0].end_by(world.clock.now_s + time_limit_s)
    return machine


def finish(world, machine, most_s=5000):
    """Its share of the unmanaged energy, and its summary."""
    while not machine.is_done and machine.elapsed_s < most_s:
        world.run(1)
    told = " ".join(summary(world.end_job("1")))
    assert world.is_as_found
    return machine.devices[0].energy_j / (DRAW_W * WORK_S), told


@pytest.mark.parametrize("sensitivity", [0.2, 0.6, 1.0])
def test_a_budget_is_met_in_a_few_small_steps_from_the_draw(world, gpu, sensitivity):
    machine = start(world, gpu, 0.88, program=work("dense", WORK_S, DRAW_W, sensitivity))
    used, told = finish(world, machine)
    assert 0.88 - 0.2 * (1 - sensitivity) - 0.02 < used <= 0.88
    assert "Energy budget met: " in told and "Paced for" in told
    changes_s, limits_w = machine.devices[0].changes_s, [w for _, w, _ in machine.timeline]
    assert len(changes_s) < 15 and min(b - a for a, b in pairwise(changes_s)) > WINDOW_S - 0.1
    assert 0.85 * DRAW_W < limits_w[1] < DRAW_W
    assert max(a / b for a, b in pairwise(limits_w[1:])) < 1.1 * LONGEST_STEP


@pytest.mark.parametrize("time_limit_s", [None, WORK_S + 5])
def test_an_ample_budget_does_not_slow_the_job(world, gpu, time_limit_s):
    asks = "" if time_limit_s else f",expected_runtime={WORK_S}s"
    machine = start(world, gpu, 1.03, asks, time_limit_s=time_limit_s)
    assert "Energy budget met" in finish(world, machine)[1]
    assert machine.devices[0].changes_s == []


@pytest.mark.parametrize("rule", ["", ",power_limit=420W", ",max_slowdown=unbounded"])
def test_it_lasts_to_the_time_limit_though_the_end_is_at_full_power(world, gpu, rule):
    machine = start(world, gpu, 0.8, rule, work("endless", 5000, DRAW_W), WORK_S)
    world.run(WORK_S - 20)
    assert world.node.gpus()[0].decision.cause == "time_limit"
    assert gpu.setting.limit_w == (420 if "420" in rule else FOUND_W)
    assert (0.5 if "unbounded" in rule else 0.76) < finish(world, machine, WORK_S)[0] <= 0.8


def test_bursts_are_paced_by_their_mean(world, gpu):
    heavy, light = (Activity(str(w), modelled_physics(w, IDLE_W, 0.6)) for w in (590, 170))
    machine = start(
        world, gpu, 0.85, program=in_turn([Stretch(heavy, 14), Stretch(light, 7)], WORK_S)
    )
    assert 0.75 < finish(world, machine)[0] <= 0.85
    assert len(machine.devices[0].changes_s) < 30


def test_it_is_carried_across_a_crash(world, gpu):
    machine = start(world, gpu, 0.8)
    world.run(400)
    limit_w = gpu.setting.limit_w
    world.kill()
    world.run(30)
    world.start_daemon()
    world.run(2)
    assert gpu.setting.limit_w == limit_w < DRAW_W
    assert 0.7 < finish(world, machine)[0] <= 0.8


def test_each_gpu_has_its_share_and_the_summary_outlasts_the_ask(world, gpu):
    machine = world.start_job("1", gpu, "observe", work("dense", WORK_S, DRAW_W))
    (place,) = world.node.placements()
    place.job.where = place.job.where._replace(node_count=4)
    place.change_terms(gpu_count=4)
    asked = {"policy": "min-energy", "energy_budget": "200Wh", "deadline": "2h"}
    world.node.take_asks("1", asked)
    world.run(100)
    world.node.take_asks("1", None)
    told = finish(world, machine)[1]
    assert "This node's share of the energy budget not met: " in told
    assert "over 50.00 Wh." in told and "Deadline met" in told


def test_one_that_cannot_be_met_is_reported_and_wastes_nothing_on_the_lowest_limit(world, gpu):
    def cliff(setting):
        power_w = min(setting.limit_w, DRAW_W)
        speed = (power_w / DRAW_W) ** 0.3 * min(1, power_w / 330) ** 2.5
        return Pace(speed, power_w, 1530 * speed)

    machine = start(
        world, gpu, 0.3, program=in_turn([Stretch(Activity("w", cliff), WORK_S)], WORK_S)
    )
    world.run(200)
    assert "energy budget will not last" in world.node.gpus()[0].decision.reason
    world.run(400)
    assert "energy budget is spent" in world.node.gpus()[0].decision.reason
    used, told = finish(world, machine)
    lowest = cliff(gpu.setting._replace(limit_w=200))
    assert used < 0.9 < 1.5 < lowest.power_w / lowest.speed / DRAW_W
    assert "Energy budget not met: " in told


@pytest.mark.parametrize(
    ("asks", "why"),
    [
        ("", "Give it an expected_runtime, a deadline or a time limit."),
        (f",max_slowdown=2%,expected_runtime={WORK_S}s", "its max_slowdown comes first."),
    ],
)
def test_one_that_is_not_paced_is_reported_with_the_reason(world, gpu, asks, why):
    machine = start(world, gpu, 0.7, asks)
    told = finish(world, machine)[1]
    assert machine.elapsed_s < 1.025 * WORK_S
    assert why in told and "not met" in told and "Paced" not in told


def test_a_deadline_beats_it(world, gpu):
    machine = start(world, gpu, 0.6, f",expected_runtime={WORK_S}s,deadline=1100s")
    told = finish(world, machine)[1]
    assert "Deadline met" in told and "Energy budget not met" in told and "Paced" in told
