"""Writing the audit log: from threads and processes, and on disks that fail."""

import errno
import fcntl
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from dynapower.errors import DynaPowerError
from dynapower.records import audit as audit_module
from dynapower.records import audit_chain
from dynapower.records.audit import Audit
from dynapower.records.audit_search import Filter, candidates
from dynapower.records.audit_verify import verify
from dynapower.records.folder import Records
from tests.support.audit import change_limits, entries, faults

FORMATS = Path(__file__).with_name("formats")


def test_with_no_folder_entries_stay_in_memory():
    with Records(None, lambda: 5.0) as records:
        records.audit.note("job 1", "power_limit", "GPU-0", 600, 300, "Why.", is_dry_run=True)
        records.retry()
        assert records.audit.unwritten == [
            (5.0, "job 1", "power_limit", "GPU-0", 600, 300, "Why.", True)
        ]
        assert records.problems == []


def test_a_log_of_format_1_is_read_and_carried_on(tmp_path):
    (tmp_path / "audit").mkdir()
    shutil.copy(FORMATS / "audit-1.jsonl", tmp_path / "audit/acts.jsonl")
    with Audit(tmp_path) as audit:
        audit.note("ada", "resume")
    assert [(e["seq"], e["what"]) for e in entries(tmp_path)] == [(2, "pause"), (3, "resume")]
    assert faults(tmp_path) == []


def test_any_value_makes_one_line_of_plain_text(tmp_path):
    nasty = 'a\n{"version":1}\x1b[2J\ud800\u202e"\\é' + "x" * 10_000
    with Audit(tmp_path) as audit:
        audit.note(nasty, "override", nasty, math.nan, 10**400, nasty)
        audit.note("ada", "override", None, 299.99999, -math.inf)
    first, second = entries(tmp_path)
    assert first["who"].startswith('a?{"version":1}?[2J??"\\é')
    assert (len(first["why"]), first["before"], second["before"]) == (500, "nan", 300)
    assert (tmp_path / "audit/acts.jsonl").read_text().count("\n") == 3
    assert faults(tmp_path) == []


def test_a_flood_stays_within_the_size_and_pushes_out_no_act(tmp_path):
    with Audit(tmp_path) as audit:
        audit.most_bytes = 100_000
        audit.note("ada", "pause")
        for _ in range(100):
            change_limits(audit, 10)
            for _ in range(2):
                audit.note("10.0.0.9", "refused", "POST /v1/pause")
            audit.retry()
            assert sum(file.stat().st_size for file in audit.folder.iterdir()) < 100_000
        kept = len(entries(tmp_path, "limits"))
        assert 200 < kept < 400
        audit.most_bytes = 50_000
        audit.retry()
        assert len(entries(tmp_path, "limits")) < 0.6 * kept
    assert [entry["who"] for entry in entries(tmp_path, "acts")] == ["ada"]
    assert faults(tmp_path) == []


_WRITER = """
import os, signal, sys
from pathlib import Path
from dynapower.records.audit import Audit
with Audit(Path(sys.argv[1])) as audit:
    for number in range(200):
        audit.note(sys.argv[2], "power_limit", "GPU-0", None, number)
    if sys.argv[2] == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_sigkill_loses_nothing(tmp_path):
    done = subprocess.run([sys.executable, "-c", _WRITER, tmp_path, "killed"])
    assert done.returncode == -signal.SIGKILL
    assert [entry["after"] for entry in entries(tmp_path)] == list(range(200))


def test_threads_and_processes_share_one_chain_through_rotation(tmp_path):
    others = [subprocess.Popen([sys.executable, "-c", _WRITER, tmp_path, who]) for who in "ab"]
    with Audit(tmp_path) as audit:
        audit.most_bytes = 2e6

        def write(who):
            for number in range(200):
                audit.note(who, "power_limit", "GPU-0", None, number, "Why." * 20)

        threads = [threading.Thread(target=write, args=(who,)) for who in "cdefghij"]
        for thread in threads:
            thread.start()
        while any(each.poll() is None for each in others) or any(t.is_alive() for t in threads):
            audit.retry()
            assert faults(tmp_path) == []
        audit.retry()
    written = sorted(entries(tmp_path), key=lambda entry: entry["seq"])
    for who in "abcdefghij":
        assert [entry["after"] for entry in written if entry["who"] == who] == list(range(200))
    assert list(audit.folder.glob("limits-*"))
    assert faults(tmp_path) == []


def test_a_held_lock_holds_up_no_writer(tmp_path, monkeypatch):
    with Audit(tmp_path) as audit:
        change_limits(audit, 1)
        lock = os.open(audit.folder, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
        with monkeypatch.context() as patch:
            patch.setattr("time.sleep", lambda _: pytest.fail("it waited"))
            change_limits(audit, 2)
        assert (len(audit.unwritten), audit.problem) == (2, None)
        audit.retry()
        assert "holds its lock" in audit.problem
        os.close(lock)
        audit.retry()
        assert (len(entries(tmp_path)), audit.problem) == (3, None)


@pytest.mark.parametrize("torn", [b'{"version":1,"seq":5,"at', b"\0" * 200_000])
def test_a_torn_last_line_is_removed_and_recorded(tmp_path, torn):
    with Audit(tmp_path) as audit:
        change_limits(audit, 3)
    with (audit.folder / "limits.jsonl").open("ab") as file:
        file.write(torn)
    assert faults(tmp_path) == []
    assert "cut short" in verify(audit.folder)[1].notes[0].text
    with Audit(tmp_path) as audit:
        change_limits(audit, 1)
    gap, last = sorted(entries(tmp_path), key=lambda entry: entry["seq"])[-2:]
    assert (gap["what"], gap["seq"], last["seq"]) == ("gap", 5, 6)
    assert f"{len(torn)} bytes" in gap["why"]
    assert faults(tmp_path) == []


@pytest.fixture
def full_disk(monkeypatch):
    """Each write stops halfway. tests/cli/test_audit.py fills a real one."""

    class FullOs:
        def __getattr__(self, name):
            return getattr(os, name)

        def write(self, file, data):
            os.write(file, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")

    @contextmanager
    def filled():
        with monkeypatch.context() as patch:
            patch.setattr(audit_chain, "os", FullOs())
            patch.setattr(audit_module, "MOST_WAITING", 5)
            yield

    return filled


def test_entries_wait_out_a_full_disk_and_what_is_lost_is_recorded(tmp_path, full_disk):
    with Records(tmp_path) as records:
        change_limits(records.audit, 1)
        with full_disk():
            change_limits(records.audit, 6)
            records.retry()
            change_limits(records.audit, 2)
            assert "No space left" in records.problems[0]
            assert faults(tmp_path) == []
        records.retry()
        assert records.problems == []
    written = sorted(entries(tmp_path), key=lambda entry: entry["seq"])
    assert [entry["what"] for entry in written] == ["power_limit", "gap", *["power_limit"] * 5]
    assert written[1]["after"] == 3
    assert faults(tmp_path) == []


def test_what_a_stopping_process_could_not_write_is_recorded_by_the_next(tmp_path, full_disk):
    with full_disk(), Audit(tmp_path) as audit:
        change_limits(audit, 8)
    with Audit(tmp_path) as audit:
        audit.note("ada", "start")
    (gap,) = entries(tmp_path, "gap")
    assert (gap["log"], gap["after"]) == ("limits", 8)
    assert not list(audit.folder.glob("lost-*"))
    assert faults(tmp_path) == []


def test_a_newer_log_is_left_untouched(tmp_path):
    (tmp_path / "audit").mkdir()
    newer = json.dumps({"version": 2, "seq": 1}, separators=(",", ":")) + "\ntorn"
    (tmp_path / "audit/acts.jsonl").write_text(newer)
    with Audit(tmp_path) as audit:
        audit.most_bytes = 10
        audit.note("ada", "start")
        audit.retry()
        assert "format 2" in audit.problem
    assert (tmp_path / "audit/acts.jsonl").read_text() == newer
    assert "format 2" in faults(tmp_path)[0].text
    with (
        pytest.raises(DynaPowerError, match="format 2"),
        candidates(audit.folder, Filter()) as all_,
    ):
        list(all_)


@pytest.mark.parametrize("how", ["truncated", "deleted"])
def test_what_is_taken_from_under_a_writer_leaves_a_hole(tmp_path, how):
    with Audit(tmp_path) as audit:
        change_limits(audit, 2)
        size = (audit.folder / "limits.jsonl").stat().st_size
        change_limits(audit, 2)
        if how == "deleted":
            shutil.rmtree(audit.folder)
        else:
            os.truncate(audit.folder / "limits.jsonl", size)
        change_limits(audit, 1)
    (fault,) = faults(tmp_path)
    assert f"entries {1 if how == 'deleted' else 4} to 5 should come before" in fault.text
