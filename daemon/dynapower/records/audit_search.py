"""Finds entries in the audit log, newest first, and sums them up. Nothing here checks a hash."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from dynapower.errors import DynaPowerError
from dynapower.records.audit_files import Part, snapshot
from dynapower.records.audit_format import (
    SHARES,
    VERSION,
    Entry,
    is_header,
    log_of,
    newer_version,
    parse_line,
)

MOST_REASONS = 15
_NUMBERS = re.compile(r"[0-9][0-9.,]*")


@dataclass(frozen=True)
class Filter:
    since_s: float = -math.inf
    # Entries at this very time are left out.
    until_s: float = math.inf
    # Each is a `what`, or the name of a whole log.
    kinds: tuple[str, ...] = ()
    # Part of the target, and part of `who` or `why`. Case does not count.
    gpu: str = ""
    text: str = ""
    is_dry_run: bool | None = None

    def may_be_in(self, log: str) -> bool:
        homes = (kind if kind in SHARES else log_of(kind) for kind in self.kinds)
        return not self.kinds or "gap" in self.kinds or log in homes

    def passes(self, entry: Entry) -> bool:
        return (
            (not self.kinds or entry["what"] in self.kinds or entry["log"] in self.kinds)
            and self.is_dry_run in (None, entry["is_dry_run"])
            and self.gpu.lower() in (entry["target"] or "").lower()
            and self.text.lower() in f"{entry['who']}\n{entry['why']}".lower()
        )


@contextmanager
def candidates(folder: Path, wanted: Filter) -> Iterator[Iterator[Entry]]:
    """The entries in the filter's span of time, each with its `log`. Apply `passes` to them."""
    with snapshot(folder) as parts:
        logs = (_backwards(log, own, wanted) for log, own in parts.items() if wanted.may_be_in(log))
        yield heapq.merge(*logs, key=lambda entry: entry["at_s"], reverse=True)


def summarise(entries: Iterable[Entry]) -> dict[str, list[dict[str, Any]]]:
    """By kind and target, and by reason. Reasons that differ only in their numbers are one."""
    groups: dict[tuple[str, str, bool], dict[str, Any]] = {}
    counts: Counter[tuple[str, str, bool]] = Counter()
    latest: dict[tuple[str, str, bool], Entry] = {}
    for entry in entries:
        what, at_s, after, is_dry_run = (entry[k] for k in ("what", "at_s", "after", "is_dry_run"))
        group = groups.setdefault(
            (what, entry["target"] or "", is_dry_run),
            {"what": what, "target": entry["target"], "is_dry_run": is_dry_run, "entries": 0}
            | {"first_s": at_s, "last_s": at_s, "lowest": None, "highest": None},
        )
        group["entries"] += 1
        group["first_s"] = at_s
        if isinstance(after, int | float):
            for key, choose in (("lowest", min), ("highest", max)):
                group[key] = after if group[key] is None else choose(group[key], after)
        if entry["why"]:
            reason = what, _NUMBERS.sub("0", entry["why"]), is_dry_run
            counts[reason] += 1
            latest.setdefault(reason, entry)
    reasons = [
        {"entries": count} | {key: latest[reason][key] for key in ("what", "is_dry_run", "why")}
        for reason, count in counts.most_common(MOST_REASONS)
    ]
    return {"groups": [groups[key] for key in sorted(groups)], "reasons": reasons}


def _backwards(log: str, parts: list[Part], wanted: Filter) -> Iterator[Entry]:
    for part in reversed(parts):
        # Not the header alone: entries that waited for the disk are older than it.
        first = [parse_line(line) for line in islice(part.lines(), 4)]
        if all(entry and entry["at_s"] >= wanted.until_s for entry in first):
            continue
        for line in part.lines_backwards():
            entry = parse_line(line)
            if entry is None and (version := newer_version(line)):
                raise DynaPowerError(
                    f"{part.path} has format {version}, and this DynaPower reads up to {VERSION}. "
                    "Install the newer DynaPower"
                )
            if entry is None or is_header(entry):
                continue
            # Threads, and a clock that is set, leave entries a little out of order.
            if entry["at_s"] < wanted.since_s - 3600:
                return
            if wanted.since_s <= entry["at_s"] < wanted.until_s:
                del entry["version"]
                yield {"log": log, **entry}
