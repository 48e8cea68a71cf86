"""A rollback under a running job, in the simulator: the record has more in it than we know."""

import json
import sqlite3
from contextlib import closing, contextmanager, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynapower.api.views import job_view
from dynapower.node import record
from dynapower.node.summary import summary
from tests.node.test_logbook import stored_records
from tests.support.virtual_node import FOUND_W, VirtualGpu, World, work

GPU = VirtualGpu(0).info.uuid
STAGED = {"name": "staged", "phases": [{"name": "all", "kernels": ["*"], "max_slowdown": "5%"}]}


@contextmanager
def editing(world):
    with closing(sqlite3.connect(world.folder / "state/jobs.db")) as db, db:
        (text,) = db.execute("SELECT record FROM jobs").fetchone()
        yield (content := json.loads(text))
        db.execute("UPDATE jobs SET record = ?", (json.dumps(content),))


def stored(world):
    with editing(world) as content:
        return content


def at(content, path):
    for step in filter(None, path.split(".")):
        content = content[int(step) if step.isdigit() else step]
    return content


def put(content, path, value):
    parent, _, key = path.rpartition(".")
    at(content, parent)[key] = value


@contextmanager
def left_by_a_daemon(folder, policy="balanced", **config):
    """The job has run for 200 s of its 600."""
    with World(folder, [VirtualGpu(0)], **config) as world:
        world.start_daemon()
        world.start_job("1", world.gpus[0], policy, work("job", 600))
        world.run(200)
        assert world.node.account("1").stays[GPU].lowest_limit_w
        world.stop_daemon()
        yield world


def limits_over(world, seconds):
    return {world.run(1) or world.gpus[0].setting.limit_w for _ in range(seconds)}


HARMLESS = {
    "carbon_g": 12.5,
    "facts.reservation": "night",
    "terms.priority": 0,
    "terms.site.grid_zone": "",
    "terms.policy.lowest_clock": 0,
    "terms.policy.match.reservation": [],
    f"stays.{GPU}.leases": {"hub": [1, 2]},
    f"stays.{GPU}.held_s.leased": 7.0,
}


def test_keys_at_their_defaults_change_nothing_and_are_kept(tmp_path, caplog):
    with left_by_a_daemon(tmp_path) as world:
        with editing(world) as before:
            for path, value in HARMLESS.items():
                put(before, path, value)
            before["where"].append("rack 4")
            before["stays"][GPU]["ledgers"][0]["tally"]["trials"] = 3
        for _ in range(2):
            world.start_daemon()
            assert min(limits_over(world, 100)) < FOUND_W
            world.stop_daemon()
        world.start_daemon()
        account = world.end_job("1")
        assert account.elapsed_s == pytest.approx(400, abs=1)
        assert account.stays[GPU].ledgers[0].tally.seconds == pytest.approx(400, abs=5)
        assert 0.02 < account.estimated.slowdown < 0.05
        assert account.job.notices == []
        (read_back,) = world.node.logbook.ended(None, None, 9)
        assert summary(read_back) == summary(account)
        after = stored(world)
    assert {path: at(after, path) for path in HARMLESS} == HARMLESS
    assert after["where"] == before["where"]
    assert "job 1 has a newer record, and it carries on. Unknown: 'carbon_g" in caplog.text


@pytest.mark.parametrize(
    ("path", "value", "in_use"),
    [
        ("terms.policy.lowest_clock", 1400, "terms.policy.lowest_clock"),
        ("terms.policy.phases.0.lowest_clock", 1400, "terms.policy.phases.lowest_clock"),
        ("terms.site.hands_off", True, "terms.site.hands_off"),
        ("terms.spared_gpus", [GPU], "terms.spared_gpus"),
        ("terms.policy.objective", "carbon", None),
        ("terms.policy.mode", "advise", None),
        ("terms.policy.phases.0.max_slowdown", "5% by day", None),
        ("terms.policy", {"name": "staged", "max_latency": "1ms"}, None),
        ("terms.cap", {"H100": "300W"}, None),
    ],
)
def test_terms_that_are_not_understood_slow_no_job_and_are_kept(tmp_path, path, value, in_use):
    with left_by_a_daemon(tmp_path, "staged", policies=[STAGED]) as world:
        with editing(world) as before:
            put(before, path, value)
            before[record.IN_USE] += [in_use] if in_use else []
        for _ in range(2):
            world.start_daemon()
            assert limits_over(world, 30) == {FOUND_W}
            shown = job_view(world.node.account("1"))
            world.stop_daemon()
        assert shown["elapsed_s"] == pytest.approx(260, abs=1)
        assert shown["energy_j"] > before["stays"][GPU]["energy_j"] + 60 * 500
        assert shown["summary"][-1].startswith("Its policy was set aside under an older DynaPower")
        assert stored(world)["terms"] == before["terms"]


def test_a_job_whose_account_cannot_be_read_gets_no_new_budget(tmp_path):
    with left_by_a_daemon(tmp_path) as world:
        with editing(world) as content:
            put(content, f"stays.{GPU}.ledgers.0.tally.lost_s", [1.0, 2.0])
        for _ in range(2):
            world.start_daemon()
            assert limits_over(world, 30) == {FOUND_W}
            assert world.node.account("1").elapsed_s > 229
            world.stop_daemon()


def test_the_newer_version_takes_the_job_back_within_its_budget(tmp_path):
    with left_by_a_daemon(tmp_path) as world:
        with editing(world) as content:
            content["terms"]["policy"]["lowest_clock"] = 1400
            del content[record.IN_USE]  # so any key may be in use
        world.start_daemon()
        assert limits_over(world, 50) == {FOUND_W}
        assert summary(world.node.account("1"))[0].startswith("Job 1, policy balanced:")
        world.stop_daemon()
        with editing(world) as content:
            assert "terms.policy.lowest_clock" in content[record.IN_USE]
            assert content["terms"]["policy"].pop("lowest_clock") == 1400  # as if it were known
        world.start_daemon()
        assert min(limits_over(world, 150)) < FOUND_W
        while not world.gpus[0].machine.is_done:
            world.run(1)
        assert 610 < world.end_job("1").elapsed_s < 630


def test_a_sites_limits_hold_for_a_job_whose_terms_are_not_understood(tmp_path):
    must = {"name": "must", "power_limit": "300W", "mandatory": True}
    for name, config, limit_w in (
        ("mandate", {"policies": [must]}, 300),
        ("ceiling", {"site": {"max_power_limit": "550W"}}, 550),
    ):
        with left_by_a_daemon(tmp_path / name, **config) as world:
            with editing(world) as content:
                content["terms"]["policy"]["objective"] = "carbon"
            world.start_daemon()
            assert limits_over(world, 30) == {limit_w}


def test_a_job_that_asks_again_leaves_the_newer_policy_behind(tmp_path):
    with left_by_a_daemon(tmp_path) as world:
        with editing(world) as content:
            content["terms"]["policy"] |= {"objective": "carbon", "lowest_clock": 0}
        world.start_daemon()
        world.node.take_asks("1", {"policy": "eco"})
        assert min(limits_over(world, 100)) < FOUND_W
        assert record.read(json.dumps(stored(world))).unread == []


def test_only_keys_off_their_defaults_are_listed_as_in_use(tmp_path):
    with left_by_a_daemon(tmp_path, "staged", policies=[STAGED], site={"probe": True}) as world:
        in_use = set(stored(world)[record.IN_USE])
    assert {"terms.policy.phases.kernels", "terms.site.probe_cost"} <= in_use
    unused = ("policy.match", "policy.objective", "site.probe", "site.max_power_limit", "is_bound")
    assert in_use.isdisjoint(f"terms.{name}" for name in unused)


def test_a_job_that_ended_in_a_newer_way_is_in_the_history(tmp_path):
    with left_by_a_daemon(tmp_path) as world:
        world.start_daemon()
        world.run(2)
        told = summary(world.end_job("1"))
        with editing(world) as content:
            content["ending"], content["terms"]["policy"]["objective"] = "migrated", "carbon"
        (account,) = world.node.logbook.ended(None, None, 9)
        assert job_view(account)["summary"] == told


def places_in(content):
    items = content.items() if isinstance(content, dict) else enumerate(content)
    for key, part in items:
        yield content, key
        yield from places_in(part) if isinstance(part, dict | list) else ()


@given(st.data())
def test_any_change_to_a_record_is_refused_or_read_and_written_back(data):
    content = json.loads(data.draw(st.sampled_from(stored_records())))
    values = st.sampled_from([None, "new", -1, [], [["new"]], {}, {"new": {"newer": 1}}])
    for _ in range(data.draw(st.integers(1, 3))):
        parent, key = data.draw(st.sampled_from(list(places_in(content))))
        parent[key] = json.loads(json.dumps(data.draw(values)))
    parsed = None
    with suppress(ValueError, TypeError):
        parsed = record.read(json.dumps(content))
    if parsed and parsed.unread:
        again = record.read(record.write(parsed.job, record.take_up(parsed)))
        has_lost_account = any(name.startswith("stays") for name in parsed.binding)
        assert again.stored["terms"] == content["terms"] or has_lost_account
        assert not (has_lost_account and again.job.terms.policy.budgets)
