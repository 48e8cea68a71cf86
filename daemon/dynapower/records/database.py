"""Opens SQLite files that carry their kind and version."""

import logging
import os
import shlex
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import ClassVar, Self

from dynapower.errors import DynaPowerError

log = logging.getLogger(__name__)

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class RecordsError(DynaPowerError):
    pass


class NotOurs(RecordsError):
    """Another program's file, or a newer version's. Nothing may touch it."""


class Damaged(sqlite3.DatabaseError):
    """For damage that SQLite does not see."""


class Database:
    """A subclass states its schema. One connection serves all threads, one at a time."""

    WHAT: str
    APPLICATION_ID: int
    VERSION: int
    SCHEMA: str
    # What becomes of a node that does without the file.
    IF_MOVED = "What it holds is then not used"
    # The statements that bring each older version up by one.
    UPGRADES: ClassVar[Mapping[int, str]] = {}

    def __init__(self, path: Path | None, must_go_on: bool = False) -> None:
        """With `must_go_on`, a corrupt file is set aside, and one that cannot be opened now is
        tried again at each use."""
        self._path, self._must_go_on = path, must_go_on
        self._where = f"the {self.WHAT} {path or 'in memory'}"
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._is_closed = False
        # Why it cannot be used, until it has been written again.
        self.problem: str | None = None
        try:
            self._open()
        except RecordsError as error:
            if isinstance(error, NotOurs) or not must_go_on:
                raise
            with suppress(RecordsError):
                self._open()  # if it was set aside, this makes a new one
                self.problem = None

    @classmethod
    def in_memory(cls) -> Self:
        return cls(None)

    @classmethod
    def refuse_if_not_ours(cls, path: Path) -> None:
        """Looks without writing. Merely to close a file, SQLite would move its log into it."""
        has_log, has_index = (os.path.lexists(f"{path.resolve()}-{e}") for e in ("wal", "shm"))
        # A log whose index has been lost cannot be read without making another.
        how = f"mode=ro&readonly_shm={has_index:d}" if has_log else "mode=ro&immutable=1"
        # Any other trouble is met, and reported, when the file is opened.
        with (
            suppress(sqlite3.Error, UnicodeError),
            closing(sqlite3.connect(f"{path.absolute().as_uri()}?{how}", 1.0, uri=True)) as db,
        ):
            db.execute("BEGIN")
            cls._check_ours(db, path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._disconnect()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            connection = self._connection or self._open()
            try:
                self._check_still_ours(connection)
                yield connection
            except sqlite3.Error as error:
                raise self._failure(error) from error

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All of the block's changes are kept, or none. Blocks may nest."""
        with self.reading() as connection:
            if connection.in_transaction:
                yield connection
                return
            with _transaction(connection):
                self._check_still_ours(connection)
                yield connection
            self.problem = None

    def retry(self) -> None:
        """Finds out whether a problem has passed, by a write that changes nothing."""
        if self.problem:
            with suppress(RecordsError), self.writing() as connection:
                connection.execute(f"PRAGMA user_version = {self.VERSION}")

    def _open(self) -> sqlite3.Connection:
        if self._is_closed:
            raise RecordsError(f"{self._where} is closed")
        try:
            if self._path:
                self.refuse_if_not_ours(self._path)
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = connection = sqlite3.connect(
                self._path or ":memory:", timeout=1.0, check_same_thread=False, isolation_level=None
            )
        except (OSError, sqlite3.Error) as error:
            cure = "Run as the user that the daemon runs as, or name another state_dir"
            self.problem = f"cannot open {self._where}: {error}. {cure}"
            raise RecordsError(self.problem) from error
        try:
            self._prepare(connection)
        except (sqlite3.Error, UnicodeError, NotOurs) as error:
            failure = error if isinstance(error, NotOurs) else self._failure(error)
            self._disconnect()
            raise failure from None
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        if _is_empty(connection):
            connection.execute("PRAGMA journal_mode = WAL")
            with _transaction(connection):
                if _is_empty(connection):  # another process may have got there first
                    self._create(connection)
        self._check_ours(connection, self._path)
        if self._must_go_on and connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise Damaged("it fails SQLite's check")
        if _pragma(connection, "user_version") < self.VERSION:
            self._upgrade(connection)
        # A commit then outlives the process, without waiting for the disk.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA journal_size_limit = 4194304")

    @classmethod
    def _check_ours(cls, connection: sqlite3.Connection, path: Path | None) -> None:
        if _pragma(connection, "application_id") != cls.APPLICATION_ID:
            if not _is_empty(connection):
                raise NotOurs(f"the {cls.WHAT} {path} is another program's database. Move it away")
        elif (version := _pragma(connection, "user_version")) > cls.VERSION and path:
            raise too_new(cls.WHAT, path, version, cls.VERSION, cls.IF_MOVED)

    def _check_still_ours(self, connection: sqlite3.Connection) -> None:
        """Between a switch and the restart, a newer version's command may upgrade the file."""
        if (version := _pragma(connection, "user_version")) > self.VERSION:
            self.problem = (
                f"a newer DynaPower has brought {self._where} up to format {version}. "
                "Restart the daemon, so that the newer one runs"
            )
            raise NotOurs(self.problem)

    def _create(self, connection: sqlite3.Connection) -> None:
        _run(connection, self.SCHEMA)
        connection.execute(f"PRAGMA application_id = {self.APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {self.VERSION}")

    def _upgrade(self, connection: sqlite3.Connection) -> None:
        with _transaction(connection):
            for version in range(_pragma(connection, "user_version"), self.VERSION):
                if version not in self.UPGRADES:
                    raise Damaged(f"there is no format {version}")
                _run(connection, self.UPGRADES[version])
            connection.execute(f"PRAGMA user_version = {self.VERSION}")

    def _failure(self, error: Exception) -> RecordsError:
        problem = f"cannot use {self._where}: {error}"
        if _is_damage(error):
            problem += f". {self._set_aside()}"
        if self._must_go_on and problem != self.problem:
            log.error("%s", problem)
        self.problem = problem
        return RecordsError(problem)

    def _set_aside(self) -> str:
        if not (self._must_go_on and self._path):
            return "The daemon sets a corrupt file aside as it starts"
        aside = f"{self._path}.corrupt-{time.time_ns()}"
        try:
            # Moved before it is closed, or SQLite would write its log into it.
            for ending in ("-wal", "-shm", ""):
                with suppress(FileNotFoundError):
                    Path(f"{self._path}{ending}").rename(aside + ending)
        except OSError as error:
            return f"It cannot be set aside: {error.strerror}"
        self._disconnect()
        return f"It is kept as {aside}, and a new one is started"

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def too_new(what: str, path: Path, version: int, known: int, if_moved: str) -> NotOurs:
    file, aside = shlex.quote(str(path)), shlex.quote(str(path.with_name("newer")))
    return NotOurs(
        f"the {what} {path} has format {version}, and this DynaPower reads up to {known}. It is "
        "untouched: install the newer DynaPower again. Or, to stay with this one, run the newer "
        f"one's dynapower-reset, and then `mkdir -p {aside} && mv {file}* {aside}`. {if_moved}"
    )


@contextmanager
def _transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def _run(connection: sqlite3.Connection, statements: str) -> None:
    for statement in statements.split(";"):
        connection.execute(statement)


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])


def _is_empty(connection: sqlite3.Connection) -> bool:
    return connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def _is_damage(error: Exception) -> bool:
    is_garbled = isinstance(error, Damaged | UnicodeError) or "Could not decode" in str(error)
    return is_garbled or getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE
