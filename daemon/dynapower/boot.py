"""Tells this boot of the machine from any other."""

from pathlib import Path

_FILE = Path("/proc/sys/kernel/random/boot_id")
# An image's chroot may have no /proc, and `policy check` must work there.
BOOT_ID = _FILE.read_text().strip() if _FILE.exists() else ""
