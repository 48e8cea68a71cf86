"""How long a power limit takes to set and to settle, by GPU model, as the doctor measured it."""

import json
import logging
import math
import os
from dataclasses import asdict, dataclass, fields
from itertools import count
from pathlib import Path
from typing import Any

from dynapower.errors import DynaPowerError
from dynapower.files import read_text, write_text
from dynapower.records.database import RecordsError
from dynapower.text import printable

log = logging.getLogger(__name__)

TIMINGS_FILE, FORMAT, VERSION = "timings.json", "dynapower-timings", 1
MOST_BYTES = 1_000_000
# A few changes under one load will not have shown the worst. A job's GPU is also read less often.
MARGIN, MARGIN_S = 1.5, 0.2
# The governor keeps its budget in the simulator from one of these to the other.
SHORTEST_SETTLE_S, LONGEST_SETTLE_S = 0.5, 10.0


class NewerTimings(RecordsError):
    pass


@dataclass(frozen=True)
class Timing:
    """The longest of each over the changes that were made, from the start of the call."""

    call_s: float
    # None where the clock did not follow the limit.
    clock_settle_s: float | None
    power_settle_s: float
    changes: int
    # Seconds since 1970.
    measured_s: float

    @property
    def longest_s(self) -> float:
        """The clock is what slows a job. Power is an average, and so reads late."""
        held_s = self.power_settle_s if self.clock_settle_s is None else self.clock_settle_s
        return max(self.call_s, held_s)

    @property
    def settle_s(self) -> float:
        return min(LONGEST_SETTLE_S, max(SHORTEST_SETTLE_S, MARGIN * self.longest_s + MARGIN_S))


def settle_s(state_dir: Path, gpu_name: str) -> float | None:
    """The longest that the governor should expect a limit to take. None where it is not known."""
    try:
        timing = read_timings(state_dir).get(gpu_name)
    except DynaPowerError as error:
        log.warning("measured timings are not used: %s", error)
        return None
    return timing.settle_s if timing else None


def read_timings(state_dir: Path) -> dict[str, Timing]:
    path = state_dir / TIMINGS_FILE
    if not os.path.lexists(path):
        return {}
    damaged = RecordsError(f"{path} is damaged. Run `dynapower doctor --actuate` again")
    if not os.path.isfile(path):  # noqa: PTH113, as Path.is_file may raise
        raise damaged
    text = read_text(path, MOST_BYTES)
    try:
        content = json.loads(text)
        if content["format"] != FORMAT:
            raise damaged
        if content["version"] > VERSION:
            raise NewerTimings(
                f"{path} has format {printable(str(content['version']), 20)}, and this DynaPower "
                f"reads up to {VERSION}. It is untouched: install the newer DynaPower, or move it "
                "away and run `dynapower doctor --actuate` again"
            )
        return {name: _timing(entry) for name, entry in content["gpus"].items()}
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise damaged from error


def save_timing(state_dir: Path, gpu_name: str, timing: Timing) -> None:
    """The caller holds the state folder. A damaged file is set aside, and a newer one refused."""
    path = state_dir / TIMINGS_FILE
    content: dict[str, Any] = {"gpus": {}}
    try:
        if read_timings(state_dir):
            # As it stands, with any keys that a newer version has added.
            content = json.loads(read_text(path, MOST_BYTES))
    except NewerTimings:
        raise
    except DynaPowerError:
        _set_aside(path)
    content["gpus"][gpu_name] = asdict(timing)
    content = {"format": FORMAT, "version": VERSION} | content
    write_text(path, json.dumps(content, indent=2) + "\n")


def _timing(entry: dict[str, float]) -> Timing:
    for name in (field.name for field in fields(Timing)):
        value = entry[name]
        is_absent = value is None and name == "clock_settle_s"
        if not is_absent and not (math.isfinite(value) and value >= 0):
            raise ValueError(name)
    return Timing(
        entry["call_s"],
        entry["clock_settle_s"],
        entry["power_settle_s"],
        int(entry["changes"]),
        entry["measured_s"],
    )


def _set_aside(path: Path) -> None:
    places = (path.with_name(f"{path.name}.damaged-{number}") for number in count(1))
    place = next(each for each in places if not os.path.lexists(each))
    try:
        path.rename(place)
    except OSError as error:
        raise RecordsError(f"cannot set {path} aside: {error.strerror}. Move it away") from error
    log.warning("%s was damaged, and is kept as %s", path, place.name)
