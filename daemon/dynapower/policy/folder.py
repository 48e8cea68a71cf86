"""Which files of policies.d are read."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from dynapower.errors import DynaPowerError

MOST_FILES = 200
# What editors and package managers leave behind, and what people put aside on purpose.
_PUT_ASIDE = re.compile(
    r"^[.#]|^readme|~$|\.(bak|backup|old|orig|rej|save|swp|tmp|off|disabled|example|sample|md"
    r"|rpm\w+|(dpkg|ucf)-\w+)$",
    re.IGNORECASE,
)


class Listing(NamedTuple):
    read: list[Path]
    # Not read, though someone may think so.
    strays: list[Path]


def list_policy_files(folder: Path) -> Listing:
    listing = Listing([], [])
    try:
        for path in sorted(folder.iterdir()) if os.path.lexists(folder) else ():
            if path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith((".", "#")):
                _insist_on_file(path)
                listing.read.append(path)
            elif not _PUT_ASIDE.search(path.name):
                listing.strays.append(path)
    except OSError as error:
        raise DynaPowerError(f"cannot read the folder {folder}: {error.strerror}") from error
    if len(listing.read) > MOST_FILES:
        raise DynaPowerError(f"{folder} holds more than the limit of {MOST_FILES} files. Join some")
    return listing


def _insist_on_file(path: Path) -> None:
    """Reading a FIFO would wait for ever."""
    if not path.is_file():
        what = "is not a plain file" if path.exists() else "is a link to nothing"
        raise DynaPowerError(f"{path} {what}. Move it out of {path.parent.name}")
