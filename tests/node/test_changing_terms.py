"""A job whose terms change while it runs. In the simulator."""

import pytest

from dynapower.control.account import GRACE_S, grace_left_s
from dynapower.sim.score import is_over_budget
from tests.support.virtual_node import OWNER, VirtualGpu, World, work

POLICIES = [
    {"name": "steady", "power_limit": "300W"},
    {"name": "gentle", "power_limit": "400W"},
    {"name": "staged", "phases": [{"name": n, "max_slowdown": "5%"} for n in ("a", "b")]},
]


@pytest.fixture
def gpu():
    return VirtualGpu(0)


@pytest.fixture
def world(tmp_path, gpu):
    with World(tmp_path, [gpu], policies=POLICIES) as world:
        world.start_daemon()
        yield world


def station_of(world):
    (hand,) = world.node.fleet.hands.values()
    return hand.station


def test_a_phase_a_time_limit_or_an_elasticity_keeps_the_controller(world, gpu, monkeypatch):
    world.start_job("1", gpu, "staged", work("dense", 500))
    world.run(5)
    station, (place,) = station_of(world), world.node.placements()
    controller = station.tenancies[0].controller
    monkeypatch.setattr(gpu, "read", lambda: pytest.fail("the GPU was read"))
    for name in "abab":
        world.node.name_phase("1", name)
    place.end_by(world.clock.now_s + 3600)
    world.node.take_asks("1", {"elasticity": "80"})
    monkeypatch.undo()
    (tenancy,) = station.tenancies
    assert (tenancy.controller, tenancy.terms) == (controller, place.job.terms)
    assert tenancy.terms.policy.elasticity == 80


def test_the_gpu_is_not_put_back_between_two_policies(world, gpu, monkeypatch):
    limits_w, set_limit = [], gpu.set_limit
    monkeypatch.setattr(gpu, "set_limit", lambda w: (limits_w.append(w), set_limit(w)))
    world.start_job("1", gpu, "steady")
    for name in ("gentle", "steady", "gentle"):
        world.node.take_asks("1", {"policy": name})
    assert world.node.gpus()[0].found_limit_w == 600
    world.end_job("1")
    assert limits_w == [300, 400, 300, 400, 600]


@pytest.mark.parametrize("is_paused", [False, True], ids=["running", "paused"])
def test_an_old_policy_stays_in_the_estimate_but_gives_no_credit(world, gpu, is_paused):
    machine = world.start_job("1", gpu, "eco", work("dense", 600))
    world.run(400)
    if is_paused:
        world.node.pause()
    world.node.take_asks("1", {"policy": "performance"})
    world.node.resume()
    assert world.node.records.store.library(gpu.info.name, OWNER).all_phases()
    while not machine.is_done:
        world.run(1)
    account = world.end_job("1")
    (stay,) = account.stays.values()
    assert stay.ledgers[0].tally.seconds == pytest.approx(machine.elapsed_s - 400, abs=5)
    assert account.estimated.slowdown == pytest.approx(machine.elapsed_s / 600 - 1, abs=0.015)
    assert (grace_left_s(None), grace_left_s(stay.closed)) == (GRACE_S, 0)


def test_going_back_and_forth_keeps_within_the_budget(world, gpu):
    machine, turn = world.start_job("1", gpu, "balanced", work("dense", 1200)), 0
    while not machine.is_done:
        world.run(60)
        turn += 1
        world.node.take_asks("1", {"max_slowdown": f"{5 - turn / 1000}%"})
    assert machine.elapsed_s > 1205
    assert not is_over_budget(machine.elapsed_s, 1200, 0.05)
    assert len(world.end_job("1").stays[gpu.info.uuid].ledgers) == 1
