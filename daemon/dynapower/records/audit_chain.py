"""Appends to one hash chain, and rotates its files. Every call is made under the folder's lock."""

import os
import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

from dynapower.records.audit_files import Part, open_parts
from dynapower.records.audit_format import (
    VERSION,
    Act,
    Entry,
    Head,
    is_header,
    newer_version,
    newest_file,
    parse_line,
    rotated_file,
    rotated_files,
    sealed,
)

FILES_KEPT, LARGEST_FILE_BYTES = 8, 8_000_000


class Chain:
    def __init__(self, folder: Path, log: str, now: Callable[[], float]) -> None:
        self._folder, self._log, self._now = folder, log, now
        self._path = newest_file(folder, log)
        self.head = Head(log, secrets.token_hex(8), 0, "")
        # The oldest entry that rotation has not dropped.
        self._kept_from = 1
        # The newest file's inode and size as we left it. Others may have written since.
        self._left: tuple[int, int] | None = None
        self._fitted_bytes: float | None = None

    def append(self, acts: Sequence[Act], kept_from: int | None = None) -> None:
        """All of them, or none."""
        file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            status = os.fstat(file)
            size, lines = status.st_size, []
            if (status.st_ino, size) != self._left and (torn := self._catch_up()):
                size -= len(torn)
                os.ftruncate(file, size)
                why = f"A write was cut short, and its {len(torn)} bytes are removed."
                text = torn.decode(errors="replace")
                at_s = acts[0].at_s if acts else self._now()  # entries stay in order of time
                acts = [Act(at_s, "dynapower", "gap", self._log, text, None, why), *acts]
            kept_from = kept_from or self._kept_from
            entries = [act.fields() for act in acts]
            _, chain, seq, digest = self.head
            for fields in entries if size else [self._header(kept_from), *entries]:
                seq += 1
                line, digest = sealed(seq, fields, digest)
                lines.append(line)
            self._left = status.st_ino, size + _write_whole(file, b"".join(lines), size)
            self.head, self._kept_from = Head(self._log, chain, seq, digest), kept_from
        finally:
            os.close(file)

    def may_need_rotating(self, most_bytes: float) -> bool:
        """This alone needs no lock."""
        is_full = self._left is not None and self._left[1] >= _file_bytes(most_bytes)
        return is_full or most_bytes != self._fitted_bytes

    def rotate(self, most_bytes: float, announce: Callable[[Head, int], None]) -> None:
        """If it is due. The new file says what is dropped, before that is deleted."""
        if self._left is None:
            self._catch_up()  # so that a head is told even of a log that gets no new entry
        sizes = {
            seq: path.stat().st_size for path, seq in rotated_files(self._folder, self._log).items()
        }
        room = most_bytes - _file_bytes(most_bytes)
        size = self._path.stat().st_size if self._path.exists() else 0
        if size >= _file_bytes(most_bytes) or sum(sizes.values()) > room:
            self.append([])
            last_seq, kept_from, dropped = self.head.seq, self._kept_from, []
            self.sync()
            self._path.rename(rotated_file(self._folder, self._log, last_seq))
            sizes[last_seq] = size
            while sum(sizes.values()) > room:
                dropped.append(min(sizes))
                kept_from = max(kept_from, dropped[-1] + 1)
                del sizes[dropped[-1]]
            self.append([], kept_from)
            self.sync()
            announce(self.head, kept_from)
            for seq in dropped:
                rotated_file(self._folder, self._log, seq).unlink(missing_ok=True)
        self._fitted_bytes = most_bytes

    def sync(self) -> None:
        """This needs no lock either."""
        for path in (self._path, self._folder):
            with suppress(OSError):
                file = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(file)
                finally:
                    os.close(file)

    def _header(self, kept_from: int) -> Entry:
        start = {"at_s": round(self._now(), 6), "log": self._log, "chain": self.head.chain}
        return start | {"previous": self.head.hash, "kept_from": kept_from}

    def _catch_up(self) -> bytes:
        """Takes up the chain where the files leave it. Gives the newest one's torn end, if any."""
        with ExitStack() as stack:
            parts = open_parts(self._folder, self._log, stack)[::-1]
            last = _first_entry(line for part in parts for line in part.lines_backwards())
            firsts = (_first_entry(islice(part.lines(), 1)) for part in parts)
            header = next((first for first in firsts if first and is_header(first)), None)
            torn = _torn_end(parts[0]) if parts else b""
        chain = header["chain"] if header else self.head.chain
        # If what we wrote has been taken away, going on from it leaves a hole that shows.
        if last and (last["seq"] > self.head.seq or chain != self.head.chain):
            self.head = Head(self._log, chain, last["seq"], last["hash"])
            self._kept_from = header["kept_from"] if header else 1
        return torn


def _file_bytes(most_bytes: float) -> float:
    return min(most_bytes / FILES_KEPT, LARGEST_FILE_BYTES)


def _first_entry(lines: Iterable[bytes]) -> Entry | None:
    for line in lines:
        if version := newer_version(line):
            raise OSError(
                0,
                f"it has format {version}, and this DynaPower writes {VERSION}. It is untouched: "
                "install the newer DynaPower, or move the folder away",
            )
        if entry := parse_line(line):
            return entry
    return None


def _torn_end(part: Part) -> bytes:
    torn = b""
    for piece in part.lines_backwards():
        if piece.endswith(b"\n"):
            break
        torn = piece + torn
    return torn


def _write_whole(file: int, data: bytes, size: int) -> int:
    written = 0
    try:
        while written < len(data):
            written += os.write(file, data[written:])
    except OSError:
        with suppress(OSError):
            os.ftruncate(file, size)
        raise
    return written
