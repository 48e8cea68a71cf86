import json
import sqlite3
from contextlib import closing

import pytest

from dynapower.api.views import job_view
from dynapower.node import record
from dynapower.node.summary import summary
from dynapower.records import jobs
from dynapower.records.jobs import JobBook, Row
from tests.support.needs import ROOT
from tests.support.virtual_node import VirtualGpu, World

FORMAT_1 = ROOT / "tests/records/formats/jobs-1.sql"
# A simulated job's record, with made-up values for the rest. Add files; never change one.
EVERY_FIELD = FORMAT_1.with_name("jobs-1-every-field.sql")


def from_format_1(tmp_path, monkeypatch, change="", dump=FORMAT_1):
    monkeypatch.setattr("dynapower.boot.BOOT_ID", "this boot")
    (tmp_path / "state").mkdir()
    with closing(sqlite3.connect(tmp_path / "state/jobs.db")) as db:
        db.executescript(dump.read_text() + change)
    return World(tmp_path, [VirtualGpu(0)], 1e9 + 200)


def stored_records():
    """Every record that has been frozen."""
    found = []
    for dump in sorted(FORMAT_1.parent.glob("jobs-*.sql")):
        with closing(sqlite3.connect(":memory:")) as db:
            db.executescript(dump.read_text())
            found += [text for (text,) in db.execute("SELECT record FROM jobs")]
    return found


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(key in new and holds_all_of(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old


def test_version_1_of_the_job_records_opens_whole(tmp_path, monkeypatch):
    with from_format_1(tmp_path, monkeypatch) as world:
        book = JobBook(tmp_path / "state/jobs.db")
        ((stored, _),) = book.running()
        world.start_daemon()
        world.node.logbook.write(world.node.accounts())
        ((rewritten, _),) = book.running()
        book.close()
        before, after = json.loads(stored.record), json.loads(rewritten.record)
        assert holds_all_of(after, {**before, "stays": {}})
        world.run(1)
        running, (ended,) = world.node.account("2"), world.node.logbook.ended(None, None, 9)
        assert running.job.terms.policy.phases[0].max_slowdown == pytest.approx(0.035)
        assert running.estimated.slowdown > 0.01
        assert summary(ended)[0].startswith("Job 1, policy balanced: 9.")


@pytest.mark.parametrize("text", stored_records(), ids=lambda text: str(len(text)))
def test_no_key_of_a_frozen_record_is_forgotten_or_changes_its_meaning(text):
    parsed = record.read(text)
    assert parsed.unread == []
    rewritten = json.loads(record.write(parsed.job))
    assert holds_all_of(rewritten, parsed.stored | {record.IN_USE: rewritten[record.IN_USE]})


def test_records_with_every_field_in_use_open_whole(tmp_path, monkeypatch, caplog):
    with from_format_1(tmp_path, monkeypatch, dump=EVERY_FIELD) as world:
        world.start_daemon()
        world.run(1)
        account = world.node.account("7")
        shown, (stay,) = job_view(account), account.stays.values()
        assert (shown["policy"], shown["power_limit_w"], shown["qos"]) == ("md", 550, "long")
        assert (shown["energy_budget_j"], shown["deadline_s"]) == (7.2e6, 7200)
        assert shown["elapsed_s"] == pytest.approx(201, abs=1)
        assert account.job.later_asks == {"deadline": "2h"}
        assert stay.ledgers[1].tally.seconds > 115
        assert (stay.closed.tally.seconds, stay.phase_s["setup"]) == (20, 30)
        assert world.gpus[0].setting.limit_w <= 550
        ended = [job_view(each) for each in world.node.logbook.ended(None, None, 9)]
        assert [(job["id"], job["ending"]) for job in ended] == [
            ("6", "missed"),
            ("run-4242", "told"),
        ]
        assert "Left alone: someone else set the limit to 250 W." in ended[0]["summary"]
    assert caplog.text == ""


def test_a_record_that_cannot_be_read_is_kept_and_stops_nothing(tmp_path, monkeypatch):
    garble = "UPDATE jobs SET record = '{\"terms\": 3' WHERE id = '2';"
    with from_format_1(tmp_path, monkeypatch, garble) as world:
        world.start_daemon()
        world.run(1)
        assert world.node.accounts() == []
        assert [each.job.id for each in world.node.logbook.ended(None, None, 9)] == ["1"]
        assert len(world.node.records.jobs.ended(None, None, 9)) == 2


def test_an_ended_record_is_final_and_only_so_many_are_kept(monkeypatch):
    monkeypatch.setattr(jobs, "MOST_ENDED", 2)
    with JobBook.in_memory() as book:
        book.write([Row(str(n), 0, 1, n or None, "first") for n in range(4)])
        book.write([Row("3", 0, 1, None, "late")])
        book.forget(ended_before_s=0)
        assert [(r.job_id, r.record) for r in book.ended(1, None, 9)] == [
            ("3", "first"),
            ("2", "first"),
        ]
        assert len(book.running()) == 1
