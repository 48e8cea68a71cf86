"""How code that runs inside a job tells its owner something."""

import os
import sys
from contextlib import suppress


def say(line: str) -> None:
    """Not by `warnings`, whose filters can turn a warning into an exception."""
    text = f"dynapower: {line}\n"
    with suppress(Exception):
        if sys.__stderr__ and sys.stderr is sys.__stderr__:
            # Text that is stuck in the stream's buffer would change the exit status.
            os.write(sys.__stderr__.fileno(), text.encode(errors="replace"))
        else:
            sys.stderr.write(text)
