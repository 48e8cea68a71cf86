"""A folder that `make wheels` built. Its manifest lists the files, and any others are ignored."""

import hashlib
import json
import os
import platform
from dataclasses import dataclass
from pathlib import Path

from dynapower.errors import DynaPowerError

MANIFEST = "manifest.json"
_COPY_AGAIN = "Copy the whole folder that `make wheels` built again"


@dataclass(frozen=True)
class Wheels:
    folder: Path
    version: str
    extras: str
    machine: str
    glibc: str
    pythons: list[str]
    # By file name.
    sha256: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> "Wheels":
        try:
            return cls(folder.absolute(), **json.loads((folder / MANIFEST).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            why = getattr(error, "strerror", None) or "it is damaged, or another version's"
            cure = "Run the `install` in a folder that `make wheels` built"
            raise DynaPowerError(f"cannot read {folder / MANIFEST}: {why}. {cure}") from error

    def name_with(self, python: Path) -> str:
        """The same content on the same Python has the same name on every node."""
        content = json.dumps([self.sha256, self.extras, str(python)], sort_keys=True)
        return f"{self.version}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"

    def of(self, project: str) -> Path:
        return next(self.folder / name for name in self.sha256 if name.startswith(f"{project}-"))

    def check_fit(self) -> None:
        if platform.machine() != self.machine:
            raise DynaPowerError(
                f"these wheels are for {self.machine}, and this machine is {platform.machine()}. "
                "Run `make wheels` on one like it"
            )
        glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "0").split()[-1]
        if _numbers(glibc) < _numbers(self.glibc):
            raise DynaPowerError(
                f"these wheels need glibc {self.glibc}, and this machine has {glibc}. "
                f"Run `make wheels NODE_GLIBC={glibc}`"
            )

    def check_content(self) -> None:
        for name, expected in self.sha256.items():
            path = self.folder / name
            if not path.is_file():
                raise DynaPowerError(f"{path} is missing. {_COPY_AGAIN}")
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != expected:
                    raise DynaPowerError(f"{path} is not as it was built. {_COPY_AGAIN}")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]
