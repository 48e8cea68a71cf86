"""The audit folder's lock, and reading its files while they are written and rotated."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dynapower.errors import DynaPowerError
from dynapower.records.audit_format import LONGEST_LINE, SHARES, newest_file, rotated_files

READERS_PATIENCE_S = 2.0


class Busy(OSError):
    pass


class Part(NamedTuple):
    """One file of a log, as far as it was written when it was opened."""

    path: Path
    file: BinaryIO
    size: int
    # What its name says. The newest file's says nothing.
    last_seq: int | None

    def lines(self) -> Iterator[bytes]:
        """One that is far too long loses its middle."""
        self.file.seek(0)
        start = b""
        while piece := self.file.readline(min(LONGEST_LINE, self.size - self.file.tell())):
            if piece.endswith(b"\n") or self.file.tell() == self.size:
                yield start + piece
                start = b""
            else:
                start = start or piece

    def lines_backwards(self) -> Iterator[bytes]:
        end, rest = self.size, b""
        while end:
            start = max(0, end - 16384)
            block = os.pread(self.file.fileno(), end - start, start) + rest
            stop, end = len(block), start
            while (cut := block.rfind(b"\n", 0, max(stop - 1, 0))) >= 0:
                yield block[cut + 1 : stop]
                stop = cut + 1
            rest = block[:stop]
            if rest and (not end or len(rest) > LONGEST_LINE):
                yield rest
                rest = b""


@contextmanager
def locked(folder: Path, patience_s: float) -> Iterator[None]:
    """Against other processes. It is on the folder itself, so it works on a full disk."""
    lock, give_up_s = os.open(folder, os.O_RDONLY | os.O_DIRECTORY), time.monotonic() + patience_s
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() >= give_up_s:
                raise Busy(0, "another process holds its lock")
            time.sleep(0.005)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a child that was just forked has it open too
    finally:
        os.close(lock)


def open_parts(folder: Path, log: str, stack: ExitStack) -> list[Part]:
    """Oldest first. The caller holds the lock."""
    parts = []
    for path, last_seq in (*rotated_files(folder, log).items(), (newest_file(folder, log), None)):
        with suppress(FileNotFoundError):
            file = stack.enter_context(path.open("rb"))
            parts.append(Part(path, file, os.fstat(file.fileno()).st_size, last_seq))
    return parts


@contextmanager
def snapshot(folder: Path) -> Iterator[dict[str, list[Part]]]:
    """Each log's files. Writers are held off only while those are opened."""
    try:
        with ExitStack() as stack:
            parts: dict[str, list[Part]] = {log: [] for log in SHARES}
            with suppress(FileNotFoundError), ExitStack() as briefly:
                with suppress(Busy):  # whoever holds it for so long is stopped, and not writing
                    briefly.enter_context(locked(folder, READERS_PATIENCE_S))
                parts = {log: open_parts(folder, log, stack) for log in SHARES}
            yield parts
    except OSError as error:
        cure = ". Run as root" if isinstance(error, PermissionError) else ""
        where = error.filename or folder
        raise DynaPowerError(f"cannot read {where}: {error.strerror}{cure}") from error
