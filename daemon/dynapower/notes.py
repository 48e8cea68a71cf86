"""What the prolog and epilog leave for a daemon that did not answer them.

Each note is a file named JOB.start or JOB.end, in a folder of root's beside the socket.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

VERSION = 1
# A daemon that stays down must not fill the folder. It asks Slurm about whatever it misses.
MOST_NOTES = 1000


class Note(NamedTuple):
    job_id: str
    left_s: float
    # What the prolog would have sent. An epilog's note has none.
    job: Any


def folder_of(socket: str | Path) -> Path:
    return Path(f"{socket}.notes")


def leave(folder: Path, job_id: str, job: object = None) -> None:
    """Does nothing where no daemon has made the folder."""
    with suppress(OSError):
        if job is None:
            (folder / f"{job_id}.start").unlink(missing_ok=True)
        if len(os.listdir(folder)) < MOST_NOTES:  # noqa: PTH208
            draft = folder / f".{job_id}"
            draft.write_text(json.dumps({"version": VERSION, "job": job}))
            draft.replace(folder / f"{job_id}.{'end' if job is None else 'start'}")


def collect(folder: Path) -> Iterator[Note]:
    """Ends before starts, as in a requeue. Each is removed once the next is asked for."""
    try:
        names = [name for name in os.listdir(folder) if name[0] != "."]  # noqa: PTH208
    except OSError:
        return
    for name in sorted(names, key=lambda name: name.endswith(".start")):
        path, note = folder / name, None
        with suppress(OSError, ValueError, KeyError, TypeError):
            left_s, content = path.stat().st_mtime, json.loads(path.read_bytes())
            is_this_boot = time.time() - left_s < time.clock_gettime(time.CLOCK_BOOTTIME)
            if content["version"] == VERSION and is_this_boot:
                note = Note(path.stem, left_s, content["job"])
        if note:
            yield note
        with suppress(OSError):
            path.unlink()
