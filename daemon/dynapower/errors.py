"""The errors that people are meant to read."""

import errno

_SANDBOXED = "Under systemd, name it in ReadWritePaths= with `systemctl edit dynapower`"


def cure_for_writing(error: OSError, usual: str) -> str:
    """The unit's sandbox makes every folder read-only but the daemon's usual ones."""
    return _SANDBOXED if error.errno == errno.EROFS else usual


class DynaPowerError(Exception):
    """Its message names the cause and, where there is one, the cure."""
