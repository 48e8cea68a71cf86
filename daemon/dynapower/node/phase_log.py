"""The time that a job spends in each of its policy's named phases, on one GPU."""

import logging
from collections.abc import Mapping

log = logging.getLogger(__name__)

# A job that goes through several policies has at most this many phases timed.
MOST_PHASES = 64
# A job may name a phase at every iteration. After a burst, one change in this long is logged.
BURST, LOG_EVERY_S = 10, 60.0


class PhaseLog:
    def __init__(self, job_id: str, seconds: Mapping[str, float]) -> None:
        self._job_id = job_id
        # In order of first entry. It is replaced and never changed, since other threads read it.
        self.seconds = seconds
        self.phase: str | None = None
        self._paid_until_s, self._unlogged = 0.0, 0

    def enter(self, phase: str | None, now_s: float) -> None:
        """None stands for outside them all."""
        if phase == self.phase:
            return
        self.phase = phase
        if self._paid_until_s - now_s > (BURST - 1) * LOG_EVERY_S:
            self._unlogged += 1
            return
        self._paid_until_s = max(self._paid_until_s, now_s) + LOG_EVERY_S
        where = f"in the phase {phase}" if phase else "in none of its policy's phases"
        unlogged = f", after {self._unlogged} change(s) not logged" if self._unlogged else ""
        log.info("job %s is %s%s", self._job_id, where, unlogged)
        self._unlogged = 0

    def count(self, seconds: float) -> None:
        phase = self.phase
        if phase and (phase in self.seconds or len(self.seconds) < MOST_PHASES):
            self.seconds = {**self.seconds, phase: self.seconds.get(phase, 0.0) + seconds}
