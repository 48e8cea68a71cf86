"""The system journal as the audit log's witness: it is told each chain's head, and asked later."""

import json
import os
import shutil
import socket
import subprocess
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dynapower.records.audit_format import Head, parse_head
from dynapower.text import printable

JOURNALD = "/run/systemd/journal/socket"
IDENTIFIER = "dynapower-audit"
MOST_UNSENT = 1000
ASK_WITHIN_S = 300.0

_FIELDS = ("DYNAPOWER_FOLDER", "DYNAPOWER_HEAD", "DYNAPOWER_KEPT_FROM", "DYNAPOWER_LOST")


class Sighting(NamedTuple):
    head: Head
    # None for a head that was given by hand.
    at_s: float | None = None
    # False for a log in another folder, which counts only if this one is its copy.
    is_from_here: bool = True
    # At a rotation: the oldest entry that it kept.
    kept_from: int = 0


class Testimony(NamedTuple):
    sightings: list[Sighting]
    # Entries that never reached the disk, as their writers said when they stopped.
    lost: int = 0
    # Why there is no journal to ask.
    absence: str | None = None


class Witness:
    """It never waits. What the journal does not take now is sent with the next message."""

    def __init__(self, folder: Path) -> None:
        self._folder = _name_of(folder)
        self._unsent: deque[bytes] = deque(maxlen=MOST_UNSENT)
        self._lock = threading.Lock()

    def tell_head(self, head: Head, remark: str = "", kept_from: int = 0) -> None:
        # The head is in the message too, since only that reaches a syslog server.
        self._tell(f"head {head} {remark}".strip(), HEAD=head, KEPT_FROM=kept_from)

    def tell_unwritten(self, remark: str, lost: int = 0) -> None:
        self._tell(f"not in the audit log: {remark}", LOST=lost)

    def retry(self) -> None:
        if not self._unsent:
            return
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        with self._lock, suppress(OSError), socket.socket(socket.AF_UNIX, kind) as journald:
            while self._unsent:
                journald.sendto(self._unsent[0], JOURNALD)
                self._unsent.popleft()

    def _tell(self, message: str, **own: object) -> None:
        if _is_off():
            return
        fields = {"MESSAGE": message, "PRIORITY": 5, "SYSLOG_IDENTIFIER": IDENTIFIER}
        fields |= {f"DYNAPOWER_{key}": value for key, value in own.items() if value}
        fields |= {"DYNAPOWER_FOLDER": self._folder}
        # A line break would let a user's text start a field.
        lines = (f"{key}={printable(str(value), 4096)}\n" for key, value in fields.items())
        with self._lock:
            self._unsent.append("".join(lines).encode())
        self.retry()


def testimony(folder: Path, since_s: float | None = None) -> Testimony:
    """Any user can log a line, so only root's count. journald itself sets the fields with a _."""
    if _is_off():
        return Testimony([], absence="DYNAPOWER_JOURNALD is off")
    if not (journalctl := shutil.which("journalctl")):
        return Testimony([], absence="journalctl is not installed")
    command = [journalctl, "--no-pager", "--all", "--output=json"]
    command += [f"--output-fields={','.join(_FIELDS)}"]
    command += [] if since_s is None else [f"--since=@{max(since_s, 0):.6f}"]
    command += ["_UID=0", "_TRANSPORT=journal", f"SYSLOG_IDENTIFIER={IDENTIFIER}"]
    try:
        done = subprocess.run(command, capture_output=True, timeout=ASK_WITHIN_S, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Testimony([], absence=f"journalctl failed: {error}")
    # Also by the name given, or a link put in the folder's place would disown the earlier heads.
    here, sightings, lost = (_name_of(folder), printable(str(folder.absolute()), 4096)), [], 0
    for line in done.stdout.splitlines():
        with suppress(ValueError, TypeError, KeyError):
            said = json.loads(line)
            is_from_here = said["DYNAPOWER_FOLDER"] in here
            lost += int(said.get("DYNAPOWER_LOST", 0)) * is_from_here
            if head := parse_head(said["DYNAPOWER_HEAD"]):
                at_s = int(said["__REALTIME_TIMESTAMP"]) / 1e6
                kept_from = int(said.get("DYNAPOWER_KEPT_FROM", 0))
                sightings.append(Sighting(head, at_s, is_from_here, kept_from))
    complaint = " ".join(done.stderr.decode(errors="replace").split()).rstrip(".")
    absence = f"journalctl says: {printable(complaint)}" if complaint and not sightings else None
    return Testimony(sightings, lost, absence)


def _is_off() -> bool:
    return os.environ.get("DYNAPOWER_JOURNALD") == "off"


def _name_of(folder: Path) -> str:
    return printable(os.path.realpath(folder), 4096)
