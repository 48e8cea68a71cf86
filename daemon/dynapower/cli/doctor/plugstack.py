"""The SPANK plugins that plugstack.conf lists, read as Slurm reads it. None is loaded."""

import glob
import os
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from dynapower.cli.doctor.slurm_conf import MOST_BYTES, MOST_FILES, SlurmConf
from dynapower.errors import DynaPowerError
from dynapower.text import printable

# slurm/spank/plugin.c puts this in the file, with Slurm's version as 0xYYMMPP.
_BUILT_FOR = re.compile(rb"DynaPower plugin for Slurm \(?(0x[0-9a-fA-F]{6})")
# Where Slurm's packages and its default build have PluginDir.
_PLUGIN_DIRS = (
    "/usr/lib/*/slurm-wlm",
    "/usr/lib64/slurm",
    "/usr/lib/slurm",
    "/usr/local/lib/slurm",
)


class Plugin(NamedTuple):
    path: Path
    is_required: bool
    arguments: tuple[str, ...]
    listed_in: Path
    # The release, such as 24.11, if the file is our plugin.
    built_for: str | None

    @property
    def is_ours(self) -> bool:
        return self.built_for is not None or "dynapower" in self.path.name

    @property
    def is_pyxis(self) -> bool:
        return "pyxis" in self.path.name

    def setting(self, name: str, default: str) -> Path:
        given = [word.partition("=")[2] for word in self.arguments if word.startswith(f"{name}=/")]
        return Path(given[-1] if given else default)


def stack_file(conf: SlurmConf) -> Path:
    return conf.path.parent / (conf.last("PlugStackConfig") or "plugstack.conf")


def read_plugins(conf: SlurmConf) -> list[Plugin]:
    return list(_plugins_in(stack_file(conf), conf, count(1)))


def _plugins_in(file: Path, conf: SlurmConf, files_read: Iterator[int]) -> Iterator[Plugin]:
    if next(files_read) > MOST_FILES:
        raise DynaPowerError(
            f"{stack_file(conf)} includes over {MOST_FILES} files. One includes itself"
        )
    try:
        text = os.fsdecode(_start_of(file)).replace("\0", "")
    except OSError as error:
        raise DynaPowerError(f"cannot read {printable(str(file))}: {error.strerror}") from error
    for line in text.split("\n"):
        # A carriage return is part of a word to Slurm.
        match re.findall(r"[^ \t]+", line.partition("#")[0]):
            case ["include", pattern, *_]:
                for included in sorted(glob.glob(str(file.parent / pattern))):  # noqa: PTH207
                    yield from _plugins_in(Path(included), conf, files_read)
            case ["optional" | "required" as kind, name, *arguments]:
                path = _located(name, conf)
                yield Plugin(path, kind == "required", tuple(arguments), file, _built_for(path))


def _located(name: str, conf: SlurmConf) -> Path:
    folders = conf.last("PluginDir").split(":") if conf.last("PluginDir") else _PLUGIN_DIRS
    found = (path for each in folders for path in glob.glob(str(Path(each, name))))  # noqa: PTH207
    return Path(next(found, name))


def _built_for(plugin: Path) -> str | None:
    try:
        found = _BUILT_FOR.search(_start_of(plugin))
    except OSError:
        return None
    version = int(found[1], 16) if found else 0
    return f"{version >> 16}.{version >> 8 & 0xFF:02}" if version else None


def _start_of(file: Path) -> bytes:
    if not file.is_file():
        return b""
    with file.open("rb") as opened:
        return opened.read(MOST_BYTES)
