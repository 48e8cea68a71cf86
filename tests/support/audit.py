"""Reads and fills audit logs."""

import json

from dynapower.records.audit_format import newest_file, rotated_files, sealed
from dynapower.records.audit_search import Filter, candidates
from dynapower.records.audit_verify import verify


def entries(state_dir, *kinds):
    """Oldest first."""
    wanted = Filter(kinds=kinds)
    with candidates(state_dir / "audit", wanted) as found:
        return list(filter(wanted.passes, found))[::-1]


def faults(state_dir, sightings=()):
    return [fault for each in verify(state_dir / "audit", sightings) for fault in each.faults]


def change_limits(audit, count):
    for number in range(count):
        audit.note("job 7", "power_limit", "GPU-0", 600, 300 + number, "Within the budget of 5%.")


def reseal(folder, log, change):
    """Changes entries as root could, and makes every hash fit again."""
    previous = None
    for path in [*rotated_files(folder, log), newest_file(folder, log)]:
        lines = []
        for entry in map(json.loads, path.read_bytes().splitlines()):
            change(entry)
            previous = entry["previous"] if previous is None else previous
            entry |= {"previous": previous} if "previous" in entry else {}
            del entry["hash"]
            line, previous = sealed(entry["seq"], entry, previous)
            lines.append(line)
        path.write_bytes(b"".join(lines))
