"""Which rung was in force when, given that a limit takes a while to take hold."""

import math
from collections import deque
from dataclasses import dataclass

# A change whose effect on the clock is known is awaited this many times as long as any other.
PATIENCE = 3


@dataclass(slots=True)
class Span:
    """A rung's time in force, at a best guess. The clean part is certain, and may be sampled."""

    rung: int
    since_s: float
    clean_from_s: float
    clean_until_s: float = math.inf


@dataclass(slots=True)
class _Change:
    rung: int
    asked_s: float
    # The clock before and after, where they can be told apart.
    clocks_mhz: tuple[float, float] | None
    still_old_s: float
    first_new_s: float | None = None


class Settling:
    """A change has settled when the clock shows it or, failing that, after `settle_s`."""

    def __init__(self, now_s: float, rung: int, settle_s: float) -> None:
        self.settle_s = settle_s
        self._longest_wait_s = PATIENCE * settle_s
        self._spans = deque([Span(rung, now_s, now_s)])
        self._changes: list[_Change] = []

    @property
    def known_until_s(self) -> float:
        return self._changes[0].asked_s if self._changes else math.inf

    @property
    def is_settled(self) -> bool:
        return not self._changes

    def asked(self, now_s: float, rung: int, clocks_mhz: tuple[float, float] | None) -> None:
        if self._changes:
            self.ignore_clock()
            clocks_mhz = None
        self._changes.append(_Change(rung, now_s, clocks_mhz, now_s))

    def ignore_clock(self) -> None:
        for change in self._changes:
            change.clocks_mhz, change.still_old_s = None, change.asked_s

    def watch(self, now_s: float, clock_mhz: float | None) -> None:
        if not self._changes:
            return
        change = self._changes[0]
        waited_s = now_s - change.asked_s
        if change.clocks_mhz is None or clock_mhz is None:
            if waited_s >= self.settle_s:
                self._settle(now_s)
            return
        old_mhz, new_mhz = change.clocks_mhz
        progress = (clock_mhz - old_mhz) / (new_mhz - old_mhz)
        if progress > 0.7 and change.first_new_s is not None:
            # A limit that proves slower than was assumed is given that long from now on.
            self.settle_s = max(self.settle_s, change.still_old_s - change.asked_s)
            self._settle(change.first_new_s)
            return
        change.first_new_s = now_s if progress > 0.7 else None
        if abs(progress) < 0.3:
            change.still_old_s = now_s
        elif waited_s >= self.settle_s + 0.5:
            self._settle(now_s)  # it moved, though not to where it used to
            return
        if waited_s >= self._longest_wait_s:
            change.still_old_s = change.asked_s
            self._settle(now_s)

    def spans(self, start_s: float, end_s: float) -> list[Span]:
        """The spans that touch a window. Windows are asked for in order."""
        spans = self._spans
        while len(spans) > 1 and spans[1].since_s <= start_s:
            spans.popleft()
        return [spans[0]] if len(spans) == 1 else [s for s in spans if s.since_s < end_s]

    def _settle(self, by_s: float) -> None:
        change, before = self._changes.pop(0), self._spans[-1]
        before.clean_until_s = change.still_old_s
        since_s = max(before.since_s, (change.still_old_s + by_s) / 2)
        self._spans.append(Span(change.rung, since_s, by_s))
