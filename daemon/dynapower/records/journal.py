"""The restore journal: how to put each GPU back. It is on disk before the GPU is changed."""

from pathlib import Path
from typing import NamedTuple

from dynapower.records.database import Database

JOURNAL_FILE = "journal.db"


class Entry(NamedTuple):
    uuid: str
    # None where the limit has not been changed.
    found_limit_w: float | None = None
    # The limits that we may have left: the one in force, and the one about to be set.
    our_limits_w: tuple[float, ...] = ()
    has_clock_ceiling: bool = False


class Journal(Database):
    WHAT = "restore journal"
    APPLICATION_ID = 0x4450524A
    VERSION = 1
    SYNCHRONOUS = "FULL"
    SCHEMA = """
        CREATE TABLE changes (
            uuid TEXT PRIMARY KEY, boot_id TEXT, found_limit_w REAL, previous_limit_w REAL,
            next_limit_w REAL, has_clock_ceiling INTEGER)
    """

    def write(self, entry: Entry) -> None:
        """An entry with nothing left to put back is removed."""
        with self.writing() as db:
            db.execute("DELETE FROM changes WHERE uuid = ?", (entry.uuid,))
            if entry.found_limit_w is not None or entry.has_clock_ceiling:
                limits_w = (None, None, *entry.our_limits_w)[-2:]
                db.execute(
                    "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?)",
                    (
                        entry.uuid,
                        boot_id(),
                        entry.found_limit_w,
                        *limits_w,
                        entry.has_clock_ceiling,
                    ),
                )

    def entries(self) -> dict[str, Entry]:
        """Those of this boot. A reboot clears every limit, and the site may have set new ones."""
        with self.reading() as db:
            rows = db.execute("SELECT * FROM changes WHERE boot_id = ?", (boot_id(),)).fetchall()
        return {
            uuid: Entry(uuid, found_w, tuple(w for w in limits_w if w is not None), bool(clock))
            for uuid, _, found_w, *limits_w, clock in rows
        }


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
