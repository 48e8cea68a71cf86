"""Installs into a node image's tree, with the image's own Python and glibc."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from dynapower.cli.installer.wheels import MANIFEST, Wheels
from dynapower.errors import DynaPowerError

# The mounts are private, so they end with the command. Nothing runs from an image, and its /proc
# shows no other process.
_ENTER = """
mount -t proc none "$0/proc" && mount --rbind /dev "$0/dev" && exec chroot "$0" /bin/sh "$@"
"""


def run_inside(root: Path, wheels: Wheels, arguments: list[str]) -> int:
    # The running daemon and jobs would be out of sight, and their versions taken for unused.
    if root.exists() and root.samefile("/"):
        raise DynaPowerError(f"{root} is this machine's own root, and no image. Leave out --root")
    for needed in ("usr/bin", "tmp", "proc", "dev"):
        if not (root / needed).is_dir() or (root / needed).is_symlink():
            raise DynaPowerError(f"{root} has no folder {needed}. Give the root of a whole system")
    wheels.check_content()
    with tempfile.TemporaryDirectory(prefix="dynapower-", dir=root / "tmp") as scratch:
        for name in (*wheels.sha256, MANIFEST, "install"):
            shutil.copyfile(wheels.folder / name, Path(scratch, name))
        spaces = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
        inside = f"/tmp/{Path(scratch).name}/install"
        return subprocess.call([*spaces, "sh", "-c", _ENTER, root.absolute(), inside, *arguments])
