"""What the probe's own code costs for each kernel record, on the real timelines."""

import csv
import gzip
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.standins.build import CUPTI, build, compile_program
from tests.standins.rig import Rig
from tests.support.needs import MEASURED_DATA
from tests.support.tracing import trace

FLAT_OUT_RECORDS, PACED_S = 100_000_000, 5


class Cost(NamedTuple):
    """After the warm-up, but for `all_records`."""

    all_records: int
    records: int
    callbacks_ns: int
    thread_ns: int
    elapsed_ns: int
    allocations: int
    growth_kb: int


def build_feeder(libraries, folder):
    source = Path(__file__).with_name("probe_feed.c")
    return compile_program(folder / "feed", source, libraries / CUPTI, libraries / "libcuda.so.1")


def write_timeline(recorded, path):
    """Gives its kernels a second."""
    with gzip.open(recorded, "rt") as file:
        rows = list(csv.DictReader(file))
    numbers = {}
    with path.open("w") as file:
        for row in rows:
            times = [round(float(row[column]) * 1000) for column in ("ts_us", "dur_us")]
            sizes = f"{row['grid'] or '1x1x1'}x{row['block'] or '1x1x1'}".split("x")
            number = numbers.setdefault(row["name"], len(numbers))
            print(*times, *sizes, number, row["name"], file=file)
    return 1e6 * len(rows) / float(rows[-1]["ts_us"])


def measure(command, folder, environment):
    output, batches = trace([str(each) for each in command], folder, environment)
    cost = Cost(*map(int, output.split()))
    reported = sum(used[0] for batch in batches for used in batch.usage.values())
    assert reported == cost.all_records, f"{reported} of {cost.all_records} records arrived"
    return cost


def bench_records(rig, folder):
    feeder, timeline = build_feeder(Path(rig.replay).parent, folder), folder / "timeline"
    recordings = sorted((MEASURED_DATA / "traces").glob("*.csv.gz"))
    if not recordings:
        print("The probe's cost for each record is not measured: DYNAPOWER_DATA has no timelines")
    for recorded in recordings:
        rate = write_timeline(recorded, timeline)
        name = recorded.name.partition(".")[0]
        for pace, records in (("flat-out", FLAT_OUT_RECORDS), ("paced", round(PACED_S * rate))):
            cost = measure([feeder, timeline, records, pace], folder, rig.environment)
            print(
                f"Stand-ins, {name}, {pace}, {cost.records:,} records: "
                f"{cost.callbacks_ns / cost.records:.1f} ns each in the callbacks and "
                f"{cost.thread_ns / cost.records:.1f} ns in the probe's thread "
                f"({cost.thread_ns / cost.elapsed_ns:.3%} of a core), "
                f"{cost.allocations} allocations, memory {cost.growth_kb:+} kB"
            )


def main():
    with tempfile.TemporaryDirectory(prefix="dp-", dir="/tmp") as scratch:
        folder = Path(scratch)
        bench_records(Rig(build(folder / "lib"), folder), folder)


if __name__ == "__main__":
    main()
