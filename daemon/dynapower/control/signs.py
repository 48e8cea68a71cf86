"""Which of a policy's phases a job is in, going by its kernels and by how busy its GPU is."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

from dynapower.control.decision import Observation
from dynapower.control.intake import KernelPatterns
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
DIP_S = 1.0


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
        self._when_busy = next((i for i, stage in enumerate(stages) if stage.while_busy), None)
        self._lasting = {i for i, stage in enumerate(stages) if stage.kernels or stage.while_busy}
        self._recorded_s = self._busy_s = -math.inf
        self._index, self._heard_s, self._busy_since_s = self._unless_lasting(0), now_s, now_s
        # Since this stage's kernels last ran: when others began, and whose `starts_on` has run.
        self._others_since_s = math.inf
        self._cued: int | None = None
        # It may be starting in the middle of the work, with no sign of that yet.
        self._may_be_late = self._when_busy is not None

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
        now_s = seen.now_s
        has_records, is_busy = any(mix.usage for mix in seen.mixes), _is_busy(seen)
        running = _running(self._patterns, seen.mixes)
        if self._is_untraced_work(now_s, has_records, is_busy) and self._when_busy is not None:
            # Utilisation cannot tell two such stages apart, so the one that is running stays.
            stays = self._index in self._lasting and self._stages[self._index].while_busy
            running = {self._index if stays else self._when_busy: 1.0}
        if self._index in running:
            self._enter(self._index, now_s)
        else:
            self._cued = next(iter(_running(self._cues, seen.mixes)), self._cued)
            self._move_on(now_s, running, has_records)
        self._may_be_late &= is_busy and not has_records and not running
        return self._outside if self._may_be_late else self._index

    def _is_untraced_work(self, now_s: float, has_records: bool, is_busy: bool) -> bool:
        if has_records:
            self._recorded_s = now_s
        if not is_busy:
            return False
        if now_s - self._busy_s > DIP_S:
            self._busy_since_s = now_s
        self._busy_s = now_s
        is_under_way = self._index in self._lasting and self._stages[self._index].while_busy
        since_s = self._recorded_s if is_under_way else max(self._recorded_s, self._busy_since_s)
        return now_s - since_s >= UNTRACED_AFTER_S

    def _move_on(self, now_s: float, running: Mapping[int, float], has_records: bool) -> None:
        following = max(running, key=running.__getitem__, default=self._cued)
        if self._index not in self._lasting:
            if following is not None:
                self._enter(following, now_s)
            return
        stage, missing_s = self._stages[self._index], now_s - self._heard_s
        if has_records:
            self._others_since_s = min(self._others_since_s, now_s)
        patience_s = stage.ends_after_s or (LEAVE_AFTER_S if following is None else YIELD_AFTER_S)
        # Its own kernels are what keeps the GPU busy, so a run of others is no pause.
        is_displaced = has_records and now_s - self._others_since_s >= YIELD_AFTER_S
        if missing_s > patience_s or (stage.while_busy and is_displaced):
            successor = self._unless_lasting(self._index + 1)
            self._enter(successor if following is None else following, now_s)

    def _enter(self, index: int, now_s: float) -> None:
        self._index, self._heard_s, self._others_since_s, self._cued = index, now_s, math.inf, None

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
