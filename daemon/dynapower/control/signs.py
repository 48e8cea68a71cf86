"""Which of a policy's phases a job is in, going by its kernels and by how busy its GPU is."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

from dynapower.control.decision import Observation
from dynapower.control.intake import SILENT_AFTER_S, KernelPatterns
from dynapower.kernels.mix import Mix, busy_seconds

# A stage that sets no time of its own lasts until its kernels have been missing for this long...
LEAVE_AFTER_S = 5.0
# ...or for this long, if those of another stage are running.
YIELD_AFTER_S = 1.5
# Below this utilisation a GPU draws too little for it to matter which limit it has.
BUSY = 0.1
# Records come late, so work counts as untraced only after this long without any.
UNTRACED_AFTER_S = 2.0
# A shorter dip in utilisation does not end a busy stretch.
DIP_S = 1.5
# Kernels that keep the GPU busy for this long are no start-up, but work that no pattern knows.
LONGEST_BUSY_START_S = 60.0


class Signs(Protocol):
    @property
    def kernels(self) -> Sequence[str]: ...
    @property
    def ends_after_s(self) -> float | None: ...
    @property
    def while_busy(self) -> bool: ...
    @property
    def starts_on(self) -> Sequence[str]: ...


class Follower:
    """Stages go by their position. One past the last stands for being outside them all.

    A stage with `kernels` or `while_busy` lasts as long as those signs do. Any other lasts until
    another starts, and is entered at the start if it is first, when the stage before it ends, or
    on its `starts_on`.
    """

    def __init__(self, now_s: float, stages: Sequence[Signs]) -> None:
        self._stages, self._outside = stages, len(stages)
        self._patterns = {i: KernelPatterns(s.kernels) for i, s in enumerate(stages) if s.kernels}
        self._cues = {i: KernelPatterns(s.starts_on) for i, s in enumerate(stages) if s.starts_on}
        self._by_busy = [i for i, stage in enumerate(stages) if stage.while_busy]
        self._lasting = {i for i, stage in enumerate(stages) if stage.kernels or stage.while_busy}
        self._recorded_s = self._busy_s = -math.inf
        self._index, self._heard_s, self._busy_since_s = self._unless_lasting(0), now_s, now_s
        # The stage whose `starts_on` has run since this one's kernels last did.
        self._cued: int | None = None
        # It may be starting in the middle of the work, with no sign of that yet.
        self._may_be_late = bool(self._by_busy)

    @property
    def awaits_kernels(self) -> bool:
        return any(index != self._index for index in self._patterns)

    def start_in(self, index: int) -> None:
        self._index, self._may_be_late = index, False

    def drop_opening(self) -> None:
        """Once a job has named its phase, the stage that it started in is behind it."""
        if self._index not in self._lasting and self._index - 1 not in self._lasting:
            self._index = self._outside

    def follow(self, seen: Observation) -> int:
        now_s, is_busy = seen.now_s, _is_busy(seen)
        if has_records := any(mix.usage for mix in seen.mixes):
            self._recorded_s = now_s
        if is_busy:
            if now_s - self._busy_s > DIP_S:
                self._busy_since_s = now_s
            self._busy_s = now_s
        running = _running(self._patterns, seen.mixes)
        if is_busy and (untraced := self._untraced_stage(now_s)) is not None:
            running = {untraced: 1.0}
        if self._index in running:
            self._enter(self._index, now_s)
        else:
            self._cued = next(iter(_running(self._cues, seen.mixes)), self._cued)
            self._move_on(now_s, max(running, key=running.__getitem__, default=self._cued))
        self._may_be_late &= is_busy and not has_records and not running
        return self._outside if self._may_be_late else self._index

    def _untraced_stage(self, now_s: float) -> int | None:
        """The one that a busy GPU stands for, if there are no records to say better."""
        silent_s = now_s - self._recorded_s
        if self._index in self._by_busy:
            return self._index if silent_s >= UNTRACED_AFTER_S else None
        # In a traced job, a silence may be one long kernel.
        is_untraced = silent_s >= SILENT_AFTER_S and now_s - self._busy_since_s >= UNTRACED_AFTER_S
        return self._by_busy[0] if self._by_busy and is_untraced else None

    def _move_on(self, now_s: float, rival: int | None) -> None:
        if self._index in self._lasting:
            usual_s = LEAVE_AFTER_S if rival is None else YIELD_AFTER_S
            if now_s - self._heard_s > (self._stages[self._index].ends_after_s or usual_s):
                self._enter(
                    self._unless_lasting(self._index + 1) if rival is None else rival, now_s
                )
        elif rival is not None:
            self._enter(rival, now_s)
        elif self._index == 0 and self._by_busy:
            busy_for_s = self._busy_s - max(self._busy_since_s, self._heard_s)
            if busy_for_s > LONGEST_BUSY_START_S:
                self._enter(self._outside, now_s)

    def _enter(self, index: int, now_s: float) -> None:
        self._index, self._heard_s, self._cued = index, now_s, None

    def _unless_lasting(self, index: int) -> int:
        return self._outside if index in self._lasting else index


def _running(patterns: Mapping[int, KernelPatterns], mixes: Sequence[Mix]) -> dict[int, float]:
    """The stages whose kernels ran, with the time that those took."""
    busy_s: dict[int, float] = {}
    for mix in mixes:
        for index, each in patterns.items():
            if kernels := each.among(mix):
                seconds = busy_seconds({kernel: mix.usage[kernel] for kernel in kernels})
                busy_s[index] = busy_s.get(index, 0.0) + seconds
    return busy_s


def _is_busy(seen: Observation) -> bool:
    return seen.clock_mhz is not None if seen.utilization is None else seen.utilization >= BUSY
