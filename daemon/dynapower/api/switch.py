"""Stops and starts the node. A pause ends with a resume or a reboot; `disabled` outlasts both."""

import logging
import math
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from dynapower import boot
from dynapower.api.auditing import note_disabled
from dynapower.errors import DynaPowerError
from dynapower.node.node import Node

log = logging.getLogger(__name__)

FIRST_RETRY_S, LONGEST_RETRY_S = 2.0, 600.0


class Switch:
    def __init__(self, node: Node, disabled: Path | None) -> None:
        self._node, self._disabled, self._lock = node, disabled, threading.RLock()
        # So that a restart does not take hold of a GPU that is being reset.
        self._marker = node.config.daemon.pause_marker
        # For a GPU that could not be put back.
        self._retry_at_s, self._retry_s = math.inf, 0.0
        # Why it did not come back when `disabled` was removed.
        self.problem: str | None = None
        self._was_disabled = False

    def start(self) -> None:
        if self._is_disabled or self._was_paused:
            self._stop()
        else:
            self._node.resume()

    def follow_file(self) -> None:
        is_disabled = self._is_disabled
        if self._disabled and is_disabled != self._was_disabled:
            self._was_disabled = is_disabled
            note_disabled(self._node.records.audit, self._disabled, is_disabled)
        # Not in a pause: whoever is resetting a GPU needs NVML left alone.
        must_retry = is_disabled and time.monotonic() >= self._retry_at_s
        if is_disabled == (self._node.state == "disabled") and not must_retry:
            return
        with self._lock:
            if self._is_disabled or self._was_paused:
                self._stop()
            else:
                self._try_to_resume()

    def pause(self) -> dict[str, str]:
        """Gives the GPUs that could not be put back, each with the reason."""
        with self._lock:
            try:
                self._marker.write_text(boot.BOOT_ID)
            except OSError as error:
                log.warning("the pause will not outlast a restart: %s", error)
            return self._stop()

    def resume(self) -> None:
        with self._lock:
            if self._is_disabled:
                raise DynaPowerError(f"DynaPower is disabled. Remove {self._disabled}")
            self._node.resume()
            self.problem = None
            with suppress(OSError):
                self._marker.unlink()
            log.info("resumed")

    def _try_to_resume(self) -> None:
        try:
            self._node.resume()
        except DynaPowerError as error:
            self.problem = f"it could not resume: {error}. Then run `dynapower resume`"
            log.error("%s", self.problem)

    def _stop(self) -> dict[str, str]:
        left = self._node.pause("disabled" if self._is_disabled else "paused")
        log.info("%s: NVML is let go of", self._node.state)
        self._retry_s = min(max(2 * self._retry_s, FIRST_RETRY_S), LONGEST_RETRY_S) if left else 0.0
        self._retry_at_s = time.monotonic() + self._retry_s if left else math.inf
        for uuid, problem in left.items():
            log.error("%s: %s", uuid, problem)
        return left

    @property
    def _is_disabled(self) -> bool:
        return self._disabled is not None and os.path.lexists(self._disabled)

    @property
    def _was_paused(self) -> bool:
        try:
            return self._marker.read_text(errors="replace") == boot.BOOT_ID
        except OSError:
            return False
