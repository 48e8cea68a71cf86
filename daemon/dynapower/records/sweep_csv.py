"""Reads measured sweeps from CSV, as people and spreadsheets save it."""

import csv
import io
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from dynapower.errors import DynaPowerError
from dynapower.files import read_text
from dynapower.kernels.mix import Kernel
from dynapower.models.sweep import Measurement, Sweep
from dynapower.text import printable

MOST_BYTES = 20_000_000
MOST_LIMITS, LONGEST_CELL = 1000, 4096
REQUIRED = ("workload", "gpu", "power_limit_w", "time_s", "power_w")
OPTIONAL = ("sm_clock_mhz", "kernel", "blocks", "threads")
# The header may stand below a title of this many lines.
_TITLE_LINES = 20
_DELIMITERS = ",;\t|"
# Marks that come with pasted text: zero-width, of direction, and soft hyphens.
_INVISIBLE = dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, *range(0x202A, 0x202F), 0x2060, 0xFEFF])
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)


def read_sweeps(path: Path) -> list[Sweep]:
    return parse_sweeps(path, read_text(path, MOST_BYTES))


def parse_sweeps(path: Path, text: str) -> list[Sweep]:
    if len(text) > MOST_BYTES:
        raise DynaPowerError(f"{path} is larger than the limit of {MOST_BYTES // 10**6} MB")
    rows: dict[tuple[str, str], list[Measurement]] = defaultdict(list)
    kernels: dict[tuple[str, str], Kernel] = {}
    for row in _rows(path, text):
        key = (row.text("workload"), row.text("gpu"))
        kernel = row.kernel()
        if kernels.setdefault(key, kernel) != kernel:
            raise row.error("this workload named another kernel above. Give each its own workload")
        clock_mhz = row.number("sm_clock_mhz") if row.cells.get("sm_clock_mhz") else None
        figures = row.number("power_limit_w"), row.number("time_s"), row.number("power_w")
        rows[key].append(Measurement(*figures, clock_mhz))
    if not rows:
        raise DynaPowerError(f"{path} has a header but no rows")
    for (workload, gpu), measurements in rows.items():
        limits = len({row.limit_w for row in measurements})
        if not 2 <= limits <= MOST_LIMITS:
            raise DynaPowerError(
                f"{path}: {printable(workload)!r} on {printable(gpu)!r} has {limits} power "
                f"limit(s). A sweep needs from 2 to {MOST_LIMITS}"
            )
    return [Sweep(*key, kernels[key], tuple(measured)) for key, measured in rows.items()]


class _Row:
    def __init__(self, where: str, cells: dict[str, str], has_decimal_commas: bool) -> None:
        self._where, self.cells, self._has_decimal_commas = where, cells, has_decimal_commas

    def error(self, problem: str) -> DynaPowerError:
        return DynaPowerError(f"{self._where}: {problem}")

    def text(self, column: str) -> str:
        if not self.cells.get(column):
            raise self.error(f"{column} is empty")
        if len(self.cells[column]) > LONGEST_CELL:
            raise self.error(f"{column} is longer than the limit of {LONGEST_CELL} characters")
        return self.cells[column]

    def number(self, column: str) -> float:
        text = unicodedata.normalize("NFKC", self.text(column))
        # 1,234 might be either number, so only other commas are taken as decimal marks.
        if self._has_decimal_commas and not re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            text = text.replace(",", ".")
        number = float(text) if _NUMBER.fullmatch(text) else math.nan
        if not 1e-12 < number < 1e12:
            raise self.error(
                f"{column} is {printable(self.cells[column], 40)!r}. Write a number above 0 with "
                "a decimal point, and with no unit or thousands mark"
            )
        return number

    def kernel(self) -> Kernel:
        name = self.text("kernel" if self.cells.get("kernel") else "workload")
        if not (self.cells.get("blocks") or self.cells.get("threads")):
            return Kernel(name)
        blocks, threads = self.number("blocks"), self.number("threads")
        if not (blocks.is_integer() and threads.is_integer()):
            raise self.error("blocks and threads must be whole numbers")
        return Kernel(name, int(blocks), int(threads))


def _rows(path: Path, text: str) -> Iterator[_Row]:
    lines = io.StringIO(text, newline=None).readlines()
    start, delimiter, header = _find_header(path, lines)
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [_clean(cell) for cell in raw]
            where = f"{path}:{start + 1 + reader.line_num}"
            is_comment = len(cells) == 1 and cells[0].startswith("#")
            if not any(cells) or is_comment or [_column(cell) for cell in cells] == header:
                continue
            if any(cells[len(header) :]):
                raise DynaPowerError(f"{where}: more cells than the header has columns")
            yield _Row(where, dict(zip(header, cells, strict=False)), delimiter != ",")
    except csv.Error as error:
        raise DynaPowerError(f"{path}:{start + 1 + reader.line_num}: {error}") from error


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    missing = set(REQUIRED)
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            header = [_column(cell) for cell in line.split(delimiter)]
            missing = min(missing, set(REQUIRED) - set(header), key=len)
            if missing:
                continue
            if twice := [name for name in (*REQUIRED, *OPTIONAL) if header.count(name) > 1]:
                raise DynaPowerError(f"{path}:{number + 1}: the column {twice[0]} is there twice")
            return number, delimiter, header
    raise DynaPowerError(
        f"{path} lacks the column(s) {', '.join(sorted(missing))}. "
        f"A sweep is a CSV file with the header {','.join(REQUIRED)}"
    )


def _clean(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell.translate(_INVISIBLE)).split())


def _column(cell: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", unicodedata.normalize("NFKC", _clean(cell)).lower()))
