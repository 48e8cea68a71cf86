"""Only one process at a time may change GPUs from a state folder."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dynapower.errors import DynaPowerError


class StateInUse(DynaPowerError):
    pass


@contextmanager
def holding(state_dir: Path) -> Iterator[None]:
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (state_dir / "lock").open("a")
    except OSError as error:
        cure = "Run as root, or set daemon.state_dir to a folder that you can write"
        raise DynaPowerError(f"cannot use {state_dir}: {error.strerror}. {cure}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise StateInUse(f"another daemon is using {state_dir}. Stop it first") from error
        yield
