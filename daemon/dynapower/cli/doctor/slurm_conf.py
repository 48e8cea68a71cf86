"""Slurm's settings, from slurm.conf or from what `scontrol show config` prints."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dynapower.errors import DynaPowerError
from dynapower.text import printable

MOST_BYTES, MOST_FILES = 16_000_000, 200

_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r"include\s+(\S+)", re.IGNORECASE)
_PAIR = re.compile(r'\s*([\w.]+)\s*=\s*(?:"([^"]*)"|(\S+))')
_SHOWN = re.compile(r"^(\w+)(?:\[\d+\])?[ \t]*=[ \t]*(.*?)[ \t]*$", re.MULTILINE)
# The keys after one of these, on its line, are its own.
_RECORDS = ("nodename", "partitionname", "nodeset", "downnodes", "frontendname")


@dataclass
class SlurmConf:
    path: Path
    # Every value of each key, in order, by the key in lower case.
    values: dict[str, list[str]] = field(default_factory=dict)
    # Slurm does not expand a glob after Include: it skips the line, or fails to start.
    globbed_includes: list[str] = field(default_factory=list)
    files_read: int = 0

    def all(self, key: str) -> list[str]:
        return self.values.get(key.lower(), [])

    def last(self, key: str) -> str:
        return (self.all(key) or [""])[-1]


def read_conf(path: Path) -> SlurmConf:
    conf = SlurmConf(path)
    _include(conf, path)
    return conf


def parse_shown(report: str) -> SlurmConf:
    conf = SlurmConf(Path())
    for key, value in _SHOWN.findall(report):
        if value not in ("", "(null)"):
            conf.values.setdefault(key.lower(), []).append(value)
    if not conf.last("SLURM_CONF"):
        raise DynaPowerError("`scontrol show config` printed no configuration")
    conf.path = Path(conf.last("SLURM_CONF"))
    return conf


def _include(conf: SlurmConf, path: Path) -> None:
    conf.files_read += 1
    if conf.files_read > MOST_FILES:
        raise DynaPowerError(f"{conf.path} includes over {MOST_FILES} files. One includes itself")
    for line in _lines(path):
        if included := _INCLUDE.match(line):
            name = included[1].replace("%c", conf.last("ClusterName").lower())
            if "*" in name:
                conf.globbed_includes.append(name)
            else:
                _include(conf, path.parent / name)
            continue
        at = 0
        while (pair := _PAIR.match(line, at)) and pair[1].lower() not in _RECORDS:
            conf.values.setdefault(pair[1].lower(), []).append(pair[2] or pair[3] or "")
            at = pair.end()


def _lines(path: Path) -> Iterator[str]:
    """Without comments, and with a line that ends in a backslash joined to the next."""
    try:
        # Slurm takes any bytes, so a comment need not be UTF-8.
        with path.open("rb") as file:
            text = os.fsdecode(file.read(MOST_BYTES))
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise DynaPowerError(f"cannot read {printable(str(path))}: {why}") from error
    begun = ""
    for line in (*text.split("\n"), ""):
        line = _COMMENT.sub("", line).rstrip()
        if (len(line) - len(line.rstrip("\\"))) % 2:
            begun += line[:-1]
        else:
            yield re.sub(r"\\(.)", r"\1", begun + line)
            begun = ""
