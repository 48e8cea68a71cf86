"""What the prolog and epilog leave for a daemon that did not answer them.

Each note is a file named JOB.start or JOB.end, in a folder of root's beside the socket.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dynapower import boot

VERSION = 1
# A daemon that stays down must not fill the folder. It asks Slurm about whatever it misses.
MOST_NOTES = 1000


def folder_of(socket: str | Path) -> Path:
    return Path(f"{socket}.notes")


def leave(folder: Path, job_id: str, job: object = None) -> None:
    """Does nothing where no daemon has made the folder."""
    with suppress(OSError):
        if job is None:
            (folder / f"{job_id}.start").unlink(missing_ok=True)
        if len(os.listdir(folder)) < MOST_NOTES:  # noqa: PTH208
            draft = folder / f".{job_id}"
            draft.write_text(json.dumps({"version": VERSION, "boot_id": boot.BOOT_ID, "job": job}))
            draft.replace(folder / f"{job_id}.{'end' if job is None else 'start'}")


def collect(folder: Path) -> Iterator[tuple[str, Any]]:
    """Each job's id, with what its prolog would have sent or else None for its end.

    Ends come before starts, as in a requeue. Each is removed once the next is asked for.
    A start in a newer format comes empty, and a newer kind of note is passed over.
    """
    try:
        names = [name for name in os.listdir(folder) if name[0] != "."]  # noqa: PTH208
    except OSError:
        return
    for name in sorted(names, key=lambda name: name.endswith(".start")):
        path = folder / name
        note: tuple[str, Any] | None = None
        with suppress(OSError, ValueError, KeyError, TypeError):
            content = json.loads(path.read_bytes())
            is_this_boot = content["boot_id"] == boot.BOOT_ID
            if is_this_boot and path.suffix == ".end":  # its name says it all, in any version
                note = (path.stem, None)
            elif is_this_boot and path.suffix == ".start":
                note = (path.stem, content["job"] if content["version"] == VERSION else {})
        if note:
            yield note
        with suppress(OSError):
            path.unlink()
