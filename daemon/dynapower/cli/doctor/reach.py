"""Whether a job's owner, who may be anyone, can get at a file. Goes by modes, and not by ACLs."""

import os
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path

from dynapower.cli.doctor.finding import Finding, fault, warning

MOST_LINKS = 40

_BITS = {"r": stat.S_IROTH, "w": stat.S_IWOTH, "x": stat.S_IXOTH}


def barrier(what: str, path: Path, needs: str) -> Iterator[Finding]:
    """The first thing in the way, if there is one. `needs` is as chmod writes it, such as rx."""
    try:
        *folders, last = _way_to(path)
        for step, letters in (*((folder, "x") for folder in folders), (last, needs)):
            status, bits = step.stat(), sum(_BITS[letter] for letter in letters)
            if status.st_mode & bits == bits:
                continue
            why = f"{step} has mode {stat.S_IMODE(status.st_mode):o}"
            cure = f"Run `chmod o+{letters} {shlex.quote(str(step))}`"
            cure += "." if step == last else f", or move {what} out of that folder."
            if status.st_gid and status.st_mode >> 3 & bits == bits:
                yield warning(f"Only group {status.st_gid} can use {what}, {path}: {why}.", cure)
            else:
                yield fault(f"Job owners cannot use {what}, {path}: {why}.", cure)
            return
    except OSError as error:
        cure = "Check the path, and the modes of the folders above it."
        yield fault(f"Job owners cannot use {what}, {path}: {error.strerror}.", cure)


def _way_to(path: Path) -> list[Path]:
    """Each folder that the kernel searches, through links too, and then the file itself."""
    way, here, left, links = [], Path("/"), list(path.absolute().parts[1:]), 0
    while left:
        way.append(here)
        step = here / left.pop(0)
        if step.name == "..":
            here = here.parent
        elif os.path.islink(step) and links < MOST_LINKS:  # noqa: PTH114, as is_symlink may raise
            target, links = here / step.readlink(), links + 1
            here, left = Path("/"), [*target.parts[1:], *left]
        else:
            here = step
    return [*way, here]
