"""`python -m tests.benchmarks.audit`: what an entry costs to write, keep, check and sum up."""

import tempfile
import time
from pathlib import Path

from dynapower.records.audit import Audit
from dynapower.records.audit_search import Filter, candidates, summarise
from dynapower.records.audit_verify import verify

ENTRIES, SPACED = 100_000, 300
UUID = "GPU-5f2c1a9e-7b3d-4c8a-9e61-0d4b7a2f8c13"
WHY = "Policy balanced: 420 W is predicted to save 11% of the energy, and be 4.1% slower of 5%."


def write(audit, count, apart_s=0.0):
    for number in range(count):
        audit.note("job 1234567", "power_limit", UUID, 600.0, 300.0 + number % 200, WHY)
        if apart_s:
            time.sleep(apart_s)
        elif number % 1000 == 0:
            audit.retry()


def sum_up(folder):
    with candidates(folder, Filter()) as found:
        summarise(found)


def report(what, count, work):
    began_s = time.process_time()
    work()
    print(f"{what}: {(time.process_time() - began_s) / count * 1e6:.0f} us of CPU an entry")


def main():
    with tempfile.TemporaryDirectory() as scratch, Audit(Path(scratch)) as audit:
        audit.most_bytes = 256e6
        report("Writing, in a row", ENTRIES, lambda: write(audit, ENTRIES))
        size = sum(file.stat().st_size for file in audit.folder.iterdir())
        print(f"Disk: {size / ENTRIES:.0f} bytes an entry")
        report("Verifying", ENTRIES, lambda: verify(audit.folder))
        report("Summing up", ENTRIES, lambda: sum_up(audit.folder))
        report("Writing, 50 ms apart", SPACED, lambda: write(audit, SPACED, 0.05))


if __name__ == "__main__":
    main()
