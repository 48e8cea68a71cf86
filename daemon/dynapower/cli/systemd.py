"""What the daemon tells systemd."""

import logging
import math
import os
import socket
import time

log = logging.getLogger(__name__)


class Watchdog:
    def __init__(self) -> None:
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        self._every_s = int(microseconds) / 4e6 if microseconds.isdecimal() else math.inf
        self._fed_s = time.monotonic()

    def is_due(self) -> bool:
        if time.monotonic() - self._fed_s < self._every_s:
            return False
        self._fed_s = time.monotonic()
        return True


def tell_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as notify:
            try:
                notify.sendto(state.encode(), address.replace("@", "\0", address[0] == "@"))
            except OSError as error:
                log.warning("cannot notify systemd: %s", error)
