"""The restore journal: how to put each GPU back. It is written before the GPU is changed.

It need only outlive the process, since a power cut also clears every limit. A spare copy stands
in when the database is corrupt or cannot be opened.
"""

import json
import os
import sqlite3
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dynapower.records.database import Database, RecordsError

JOURNAL_FILE = "journal.db"
# The spare is overwritten in place and never shrinks, so a full disk does not stop it.
_SPARE_BYTES = 4096


class Entry(NamedTuple):
    uuid: str
    # None where the limit has not been changed.
    found_limit_w: float | None = None
    # The limits that we may have left: the one in force, and the one about to be set.
    our_limits_w: tuple[float, ...] = ()
    has_clock_ceiling: bool = False

    @property
    def has_changes(self) -> bool:
        return self.found_limit_w is not None or self.has_clock_ceiling


class Journal(Database):
    WHAT = "restore journal"
    APPLICATION_ID = 0x4450524A
    VERSION = 1
    SCHEMA = """
        CREATE TABLE changes (
            uuid TEXT PRIMARY KEY, boot_id TEXT, found_limit_w REAL, previous_limit_w REAL,
            next_limit_w REAL, has_clock_ceiling INTEGER)
    """

    def __init__(self, path: Path | None) -> None:
        self._spare = path.with_suffix(".spare") if path else None
        super().__init__(path, must_go_on=True)

    def write(self, entry: Entry) -> None:
        """An entry with nothing left to put back is removed."""
        with self._lock:
            try:
                with self.writing() as db:
                    _put(db, entry)
            except RecordsError:
                if not entry.has_changes:
                    self._write_spare(entry)
                raise
            self._write_spare(entry)

    def entries(self) -> dict[str, Entry]:
        """Those of this boot. A reboot clears every limit, and the site may have set new ones."""
        try:
            with self.reading() as db:
                query = "SELECT * FROM changes WHERE boot_id = ?"
                rows = db.execute(query, (boot_id(),)).fetchall()
        except RecordsError:
            return self._read_spare()
        return {
            uuid: Entry(uuid, found_w, tuple(w for w in limits_w if w is not None), bool(clock))
            for uuid, _, found_w, *limits_w, clock in rows
        }

    def written_s(self) -> float | None:
        """When any GPU was last changed or put back, by the wall clock."""
        try:
            return self._spare.stat().st_mtime if self._spare else None
        except OSError:
            return None

    def _create(self, connection: sqlite3.Connection) -> None:
        super()._create(connection)
        for entry in self._read_spare().values():
            _put(connection, entry)

    def _read_spare(self) -> dict[str, Entry]:
        with suppress(OSError, ValueError, TypeError, KeyError):
            spare = json.loads(self._spare.read_bytes() if self._spare else b"")
            if (spare["version"], spare["boot_id"]) == (self.VERSION, boot_id()):
                rows = spare["entries"]
                return {
                    u: Entry(u, found_w, tuple(ours), clock) for u, found_w, ours, clock in rows
                }
        return {}

    def _write_spare(self, latest: Entry) -> None:
        if self._spare is None:
            return
        entries = [
            e for e in (self._read_spare() | {latest.uuid: latest}).values() if e.has_changes
        ]
        text = json.dumps({"version": self.VERSION, "boot_id": boot_id(), "entries": entries})
        with suppress(OSError):
            file = os.open(self._spare, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(file, text.encode().ljust(max(_SPARE_BYTES, os.fstat(file).st_size)))
            finally:
                os.close(file)


def _put(db: sqlite3.Connection, entry: Entry) -> None:
    db.execute("DELETE FROM changes WHERE uuid = ?", (entry.uuid,))
    if entry.has_changes:
        limits_w = (None, None, *entry.our_limits_w)[-2:]
        row = (entry.uuid, boot_id(), entry.found_limit_w, *limits_w, entry.has_clock_ceiling)
        db.execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?)", row)


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
