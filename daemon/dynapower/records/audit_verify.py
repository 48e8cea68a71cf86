"""Checks each log against its own chain, and against the heads that were seen elsewhere."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dynapower.records.audit_files import Part, snapshot
from dynapower.records.audit_format import (
    VERSION,
    Entry,
    Head,
    hash_of,
    is_header,
    newer_version,
    newest_file,
    parse_line,
)
from dynapower.records.audit_witness import Sighting

MOST_LISTED = 20


class Finding(NamedTuple):
    file: Path
    line: int | None
    text: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.text}"


@dataclass
class Verdict:
    log: str
    first_seq: int | None = None
    head: Head | None = None
    heads_matched: int = 0
    # The last entry that a head vouches for.
    vouched_seq: int | None = None
    fault_count: int = 0
    faults: list[Finding] = field(default_factory=list)
    # What is no sign of tampering, but should be known.
    notes: list[Finding] = field(default_factory=list)


def verify(folder: Path, sightings: Sequence[Sighting] = ()) -> list[Verdict]:
    """Gather the sightings first, or the newest would be ahead of the files."""
    with snapshot(folder) as parts:
        return [
            _Walk(folder, log, [s for s in sightings if s.head.log == log]).through(own)
            for log, own in parts.items()
        ]


class _Walk:
    def __init__(self, folder: Path, log: str, sightings: list[Sighting]) -> None:
        self._newest, self._sightings = newest_file(folder, log), sightings
        self._verdict = Verdict(log)
        self._by_entry: dict[tuple[str, int], list[Sighting]] = defaultdict(list)
        for sighting in sightings:
            self._by_entry[sighting.head.chain, sighting.head.seq].append(sighting)
        self._file, self._line = self._newest, 0
        self._chain, self._kept_from = "", 1
        self._last: Entry | None = None
        # Lines since the last entry that could not be read. Each may have been one.
        self._unread = 0
        self._has_differed = False

    def through(self, parts: list[Part]) -> Verdict:
        verdict = self._verdict
        for part in parts:
            if not self._read(part):
                return verdict
        end = self._file, self._line
        if is_cut_short := bool(parts) and parts[-1].last_seq is not None:
            self._file, self._line = self._newest, 0
            self._fault("the newest file is missing")
        if self._last and verdict.first_seq:
            verdict.head = Head(verdict.log, self._chain, self._last["seq"], self._last["hash"])
            self._file, self._line = parts[0].path, 1
            if not is_cut_short:  # only the newest file says how much was dropped
                self._check_old_end(verdict.first_seq)
        self._file, self._line = end
        self._check_new_end()
        return verdict

    def _read(self, part: Part) -> bool:
        """False for a log that this version cannot judge."""
        self._file, self._line = part.path, 0
        for self._line, line in enumerate(part.lines(), 1):
            if entry := parse_line(line):
                self._follow(entry, line)
            elif version := newer_version(line):
                self._fault(f"this is format {version}, and this DynaPower reads up to {VERSION}")
                return False
            elif part.last_seq is None and part.file.tell() == part.size and line[-1:] != b"\n":
                self._note("the last line was cut short. The next writer removes it, and says so")
            else:
                self._fault("this is not an entry: it was edited or inserted")
                self._unread += 1
        last_seq = self._last["seq"] if self._last and self._line else None
        if part.last_seq not in (None, last_seq) and not self._unread:
            self._fault(f"the file should end with entry {part.last_seq}, as its name says")
        return True

    def _follow(self, entry: Entry, line: bytes) -> None:
        seq, last = entry["seq"], self._last
        if last is None:
            self._verdict.first_seq = seq
            previous = entry.get("previous")
        else:
            previous = last["hash"] if self._is_next(seq, last["seq"] + 1) else None
        if previous is not None and hash_of(line, previous) != entry["hash"]:
            self._fault(f"entry {seq} does not match its hash: it was edited or replaced")
        elif is_header(entry) != (self._line == 1) and not self._unread:
            self._fault("a file's header must be its first line, and only that")
        if is_header(entry):
            self._chain = self._chain or entry["chain"]
            self._kept_from = entry["kept_from"]
            if (entry["log"], entry["chain"]) != (self._verdict.log, self._chain):
                self._fault("this file is from another log")
        elif entry["what"] == "gap":
            self._note(entry["why"].rstrip("."))
        self._last, self._unread = entry, 0
        self._compare(entry)

    def _is_next(self, seq: int, expected: int) -> bool:
        if seq < expected:
            self._fault(f"entry {seq} follows entry {expected - 1}: it was inserted or moved")
        elif seq > expected + self._unread:
            self._fault(f"{_span(expected, seq - 1)} should come before this: removed or moved")
        return seq == expected

    def _compare(self, entry: Entry) -> None:
        for sighting in self._by_entry.get((self._chain, entry["seq"]), ()):
            if sighting.head.hash == entry["hash"]:
                self._verdict.heads_matched += 1
                self._verdict.vouched_seq = entry["seq"]
            elif not self._has_differed:
                self._has_differed = True
                after = f", after entry {seq}" if (seq := self._verdict.vouched_seq) else ""
                self._fault(
                    f"entry {entry['seq']} differs from {_source(sighting)}: the chain was "
                    f"rewritten here or before{after}"
                )

    def _check_old_end(self, first_seq: int) -> None:
        own = [each for each in self._sightings if each.head.chain == self._chain]
        # A header's word is not enough where the journal would have heard of the rotation.
        dropped_before = max((each.kept_from for each in own), default=0)
        gone = [s for s in own if s.at_s and dropped_before <= s.head.seq < first_seq]
        if first_seq > self._kept_from:
            self._fault(
                f"{_span(self._kept_from, first_seq - 1)} should come before this, and rotation "
                "did not drop that much: removed"
            )
        elif gone:
            self._fault(
                f"entry {gone[-1].head.seq}, {_source(gone[-1])}, is gone, and the journal "
                "knows of no rotation that dropped it"
            )
        for each in own:
            if each.at_s is None and each.head.seq < first_seq:
                self._note(f"the head given, entry {each.head.seq}, is older than all that is kept")

    def _check_new_end(self) -> None:
        last_seq = self._last["seq"] if self._last else 0
        own = [each for each in self._sightings if each.head.chain == self._chain]
        furthest = max(own, key=lambda each: each.head.seq, default=None)
        if furthest and furthest.head.seq > last_seq:
            self._fault(
                f"the log ends at entry {last_seq}, and {_source(furthest)} is entry "
                f"{furthest.head.seq}: it was truncated"
            )
        others = {s.head.chain: s for s in self._sightings if s.is_from_here}
        self._file, self._line = self._newest, 0
        for chain, sighting in others.items():
            if chain != self._chain:
                self._fault(
                    f"{_source(sighting)} is entry {sighting.head.seq} of the chain {chain}, "
                    "which is not here: the log was deleted or replaced"
                )

    def _fault(self, text: str) -> None:
        self._verdict.fault_count += 1
        if len(self._verdict.faults) < MOST_LISTED:
            self._verdict.faults.append(Finding(self._file, self._line or None, text))

    def _note(self, text: str) -> None:
        notes = self._verdict.notes
        notes[:] = [*notes, Finding(self._file, self._line or None, text)][-MOST_LISTED:]


def _span(first: int, last: int) -> str:
    return f"entry {first}" if first == last else f"entries {first} to {last}"


def _source(sighting: Sighting) -> str:
    if sighting.at_s is None:
        return "the head given"
    return time.strftime("the journal's head of %Y-%m-%dT%H:%M:%S", time.localtime(sighting.at_s))
