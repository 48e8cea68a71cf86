"""The installed versions, and the one link that chooses among them.

    versions/NAME/             a virtual environment, whose programs name it and not the links
    current -> versions/NAME
    previous -> versions/NAME
    bin -> current/bin
    share -> current/share

Links are relative, and the prefix itself is never replaced, since containers have it mounted.
"""

import ctypes
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dynapower.errors import DynaPowerError

# Written last, and deleted first. It is a copy of the wheels' manifest, which the role compares.
_WHOLE = ".installed"
# As `Wheels.name_with` gives it.
_NAME = r"[0-9][^/-]*-[0-9a-f]{8}"
_FRONT = ("bin", "share")
# Where each link of ours may lead.
_LINKS = {front: f"current/{front}" for front in _FRONT}
_LINKS |= dict.fromkeys(("current", "previous"), f"versions/{_NAME}")
# What else a virtual environment made at the prefix itself has.
_PLAIN = ("pyvenv.cfg", "lib", "lib64", "include", ".gitignore")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class Layout:
    def __init__(self, prefix: Path) -> None:
        self.prefix, self.versions = prefix, prefix / "versions"

    @contextmanager
    def locked(self) -> Iterator[None]:
        # Not the prefix itself: anyone could lock that.
        lock = os.open(self.prefix / ".lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                busy = f"another installer is changing {self.prefix}. Let it finish"
                raise DynaPowerError(busy) from error
            yield
        finally:
            os.close(lock)

    def names(self) -> list[str]:
        """Oldest first."""
        marks = [folder / _WHOLE for folder in self._folders() if (folder / _WHOLE).exists()]
        return [mark.parent.name for mark in sorted(marks, key=lambda m: m.stat().st_mtime_ns)]

    def linked(self, link: str) -> str | None:
        path = self.prefix / link
        return path.readlink().name if path.is_symlink() and path.exists() else None

    @property
    def has_plain(self) -> bool:
        return (self.prefix / "pyvenv.cfg").exists()

    def check_ours(self) -> None:
        """So that a mistaken --prefix, such as /usr/local, loses nothing."""
        is_plain = self.has_plain and any(self.prefix.glob("lib/*/site-packages/dynapower*"))
        if self.has_plain and not is_plain:
            raise DynaPowerError(f"{self.prefix} is another program's. Give another --prefix")
        for name, target in _LINKS.items():
            path = self.prefix / name
            is_link = path.is_symlink() and re.fullmatch(target, str(path.readlink()))
            if os.path.lexists(path) and not is_link and not is_plain:
                raise DynaPowerError(
                    f"{path} is not DynaPower's. Move it away, or give another --prefix"
                )

    def make_room(self) -> None:
        """Job owners need a way in. A prefix with others' files, such as /tmp, keeps its mode."""
        ours = {".lock", self.versions.name, *_LINKS, *_PLAIN}
        if {path.name for path in self.prefix.iterdir()} <= ours:
            self.prefix.chmod(0o755)
        self.versions.mkdir(exist_ok=True)
        if set(self.versions.iterdir()) == set(self._folders()):
            self.versions.chmod(0o755)

    def mark_whole(self, name: str, manifest: Path) -> None:
        shutil.copyfile(manifest, self.versions / name / _WHOLE)

    def switch(self, name: str) -> bool:
        """Whether anything changed."""
        before = self.linked("current")
        if before and before != name:
            self._point("previous", f"versions/{before}")
        changes = [self._point("current", f"versions/{name}")]
        changes += [self._point(front, f"current/{front}") for front in _FRONT]
        folder = os.open(self.prefix, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
        return any(changes)

    def unlink(self) -> None:
        for name in (*_FRONT, "previous", "current"):
            _delete(self.prefix / name)

    def delete(self, name: str) -> None:
        if self.linked("previous") == name:
            _delete(self.prefix / "previous")
        _delete(self.versions / name / _WHOLE)
        _delete(self.versions / name)

    def delete_plain(self) -> None:
        for name in _PLAIN:
            _delete(self.prefix / name)

    def delete_unfinished(self) -> None:
        for folder in self._folders():
            if not (folder / _WHOLE).exists() and folder.name != self.linked("current"):
                _delete(folder)

    def _folders(self) -> list[Path]:
        """Whatever else is in `versions` is not ours to list or delete."""
        return [path for path in self.versions.glob("*") if re.fullmatch(_NAME, path.name)]

    def _point(self, name: str, target: str) -> bool:
        link, draft = self.prefix / name, self.prefix / f".{name}.new"
        if link.is_symlink() and link.readlink() == Path(target):
            return False
        _delete(draft)
        draft.symlink_to(target)
        if link.is_dir() and not link.is_symlink():
            _exchange(draft, link)
            _delete(draft)
        else:
            draft.replace(link)
        return True


def _exchange(link: Path, folder: Path) -> None:
    """A rename cannot put a link in a folder's place. NFS cannot exchange, and has a brief gap."""
    libc = ctypes.CDLL(None)
    if libc.renameat2(_AT_FDCWD, bytes(link), _AT_FDCWD, bytes(folder), _RENAME_EXCHANGE):
        aside = folder.rename(link.with_suffix(".old"))
        link.rename(folder)
        aside.rename(link)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
