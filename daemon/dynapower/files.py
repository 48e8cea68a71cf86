"""Reads the text files that people hand in, however their editor saved them, and writes ours."""

import codecs
import os
from pathlib import Path

from dynapower.errors import DynaPowerError


def read_text(path: Path, most_bytes: int, errors: str = "strict") -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(most_bytes + 1)
    except OSError as error:
        raise DynaPowerError(f"cannot read {path}: {error.strerror}") from error
    if len(raw) > most_bytes:
        raise DynaPowerError(f"{path} is larger than the limit of {most_bytes // 10**6} MB")
    is_wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if is_wide else "utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise DynaPowerError(f"{path}:{line}: this is not UTF-8 text. Save it as UTF-8") from error


def write_text(path: Path, text: str) -> None:
    """A file that is there already is replaced whole, or not at all."""
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        if path.is_symlink() or (path.exists() and not path.is_file()):
            path.write_text(text, encoding="utf-8")  # such as /dev/stdout
            return
        try:
            with draft.open("x", encoding="utf-8") as file:
                file.write(text)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise DynaPowerError(f"cannot write {path}: {error.strerror}") from error
