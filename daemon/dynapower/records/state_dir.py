"""The state folder's two locks. Both work on a full or read-only disk."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from dynapower.errors import DynaPowerError, cure_for_writing


class StateInUse(DynaPowerError):
    pass


def holding(state_dir: Path) -> AbstractContextManager[None]:
    """The right to change GPUs. A daemon gives it up while it is paused."""
    busy = f"another daemon, a reset or the doctor is using {state_dir}. Stop it, or let it finish"
    return _locked(state_dir, state_dir / "lock", os.O_CREAT, busy)


def serving_from(state_dir: Path) -> AbstractContextManager[None]:
    """The right to be the folder's daemon."""
    busy = f"another daemon is using {state_dir}. Stop it first"
    return _locked(state_dir, state_dir, os.O_DIRECTORY, busy)


@contextmanager
def _locked(state_dir: Path, path: Path, flags: int, busy: str) -> Iterator[None]:
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(path, os.O_RDONLY | flags, 0o600)
    except OSError as error:
        usual = "Run as root, or set daemon.state_dir to a folder that you can write"
        cure = cure_for_writing(error, usual)
        raise DynaPowerError(f"cannot use {state_dir}: {error.strerror}. {cure}") from error
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise StateInUse(busy) from error
        yield
    finally:
        os.close(lock)
