"""What /proc says of a process."""

from pathlib import Path


def started_at(pid: int) -> int | None:
    """Its start in clock ticks, which tells it from a later one of that number. None if ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return int(fields[19]) if fields and fields[0] not in (b"Z", b"X") else None
