"""Opens SQLite files that carry their kind and version."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from dynapower.errors import DynaPowerError


class RecordsError(DynaPowerError):
    pass


class Database:
    """A subclass states its schema. One connection serves all threads, one at a time."""

    WHAT: str
    APPLICATION_ID: int
    VERSION: int
    SCHEMA: str
    SYNCHRONOUS = "NORMAL"

    def __init__(self, path: Path | None) -> None:
        self._where = f"the {self.WHAT} {path or 'in memory'}"
        self._lock = threading.RLock()
        try:
            if path:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = sqlite3.connect(
                path or ":memory:", timeout=1.0, check_same_thread=False, isolation_level=None
            )
        except (OSError, sqlite3.Error) as error:
            cure = "Run as the user that the daemon runs as, or name another state_dir"
            raise RecordsError(f"cannot open {self._where}: {error}. {cure}") from error
        try:
            self._prepare()
        except RecordsError:
            self.close()
            raise

    @classmethod
    def in_memory(cls) -> Self:
        return cls(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                yield self._connection
            except sqlite3.Error as error:
                raise RecordsError(f"cannot use {self._where}: {error}") from error

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All of the block's changes are kept, or none. Blocks may nest."""
        with self.reading() as connection:
            if connection.in_transaction:
                yield connection
                return
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield connection

    def _prepare(self) -> None:
        with self.reading() as connection:
            if self._is_empty(connection):
                connection.execute("PRAGMA journal_mode = WAL")
                with self.writing():
                    if self._is_empty(connection):  # another process may have got there first
                        self._create(connection)
            (kind,) = connection.execute("PRAGMA application_id").fetchone()
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if kind != self.APPLICATION_ID:
                raise RecordsError(f"{self._where} is another program's database. Move it away")
            if version > self.VERSION:
                raise RecordsError(
                    f"{self._where} has format {version}, and this DynaPower reads up to "
                    f"{self.VERSION}. It is untouched: install the newer DynaPower"
                )
            connection.execute(f"PRAGMA synchronous = {self.SYNCHRONOUS}")
            connection.execute("PRAGMA foreign_keys = ON")

    def _create(self, connection: sqlite3.Connection) -> None:
        for statement in self.SCHEMA.split(";"):
            connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {self.APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {self.VERSION}")

    @staticmethod
    def _is_empty(connection: sqlite3.Connection) -> bool:
        return connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None
