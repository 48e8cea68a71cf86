"""The power that heats a GPU, from noisy readings. All in shares of its highest limit."""

import math
from collections import deque

POWER_NOISE = 0.03
# How far steady work's draw wanders in a second.
WANDER = 0.003
# A reading this many standard deviations from the level starts a new level.
JUMP_SDS = 3.0
# A draw of this share of the limit, or more, is taken to be held down by it.
CAPPED = 0.93
# When a new limit is likeliest to show in the readings, and by when it must have.
LIKELY_DELAY_S, LONGEST_DELAY_S = 1.0, 3.0
# The highest draw is remembered for one to two times this long.
PEAK_MEMORY_S = 300.0
# A peak within this factor of the level is only noise.
DISTINCT = 1.12


class Draw:
    """Averages steady work's readings, and follows a real step at once."""

    def __init__(self) -> None:
        self.level = 0.0
        self.variance = 0.0
        self._level_variance = 1.0
        self._limit: float | None = None
        # When the limit changed, and from what to what.
        self._changes: deque[tuple[float, float, float]] = deque(maxlen=16)
        # The highest level, and whether the limit held it down.
        self._peak = self._earlier_peak = (0.0, False)
        self._peak_since_s = -math.inf
        self._freed_to, self._freed_s = 0.0, -math.inf

    def likely(self, now_s: float) -> float:
        """The most that the work may draw in the next seconds, going by what it has done."""
        peak, _ = max(self._peak, self._earlier_peak)
        if peak <= DISTINCT * self.level:
            peak = self.level
        return max(peak, self._freed_to) if now_s - self._freed_s < LONGEST_DELAY_S else peak

    def limited(self, now_s: float, limit: float) -> None:
        before, self._limit = self._limit, limit
        if before is None:
            return
        self._changes.append((now_s, before, limit))
        _, may_want_more = max(self._peak, self._earlier_peak)
        if limit > before and self.level > CAPPED * before and may_want_more:
            self._freed_to, self._freed_s = limit, now_s

    def add(self, now_s: float, mean: float, latest: float) -> None:
        """Takes the mean and the last of about a second's readings."""
        self.follow_limit(now_s)
        # The last suits a sensor that averages over a second, and the mean one that does not.
        reading = (mean + latest) / 2
        noise = (POWER_NOISE * max(self.level, reading, 0.1)) ** 2
        doubt, error = self._level_variance + WANDER**2, reading - self.level
        if error**2 > JUMP_SDS**2 * (noise + doubt):
            # It may have been caught on its way, so the next reading counts for more than this.
            self.level, self._level_variance = reading, noise + (error / 4) ** 2
            self.variance = noise + (latest - mean) ** 2 / 2
        else:
            gain = doubt / (doubt + noise)
            self.level += gain * error
            self._level_variance = gain * noise
            self.variance = self._level_variance + (gain * (latest - mean)) ** 2 / 2
        if now_s - self._peak_since_s > PEAK_MEMORY_S:
            is_recent = now_s - self._peak_since_s < 2 * PEAK_MEMORY_S
            self._earlier_peak = self._peak if is_recent else (0.0, False)
            self._peak, self._peak_since_s = (0.0, False), now_s
        if self.level > self._peak[0]:
            self._peak = (self.level, self.level > CAPPED * (self._limit or 1.0))

    def follow_limit(self, now_s: float) -> None:
        """Work that its limit holds down moves with it, sooner than noisy readings can show."""
        changes = self._changes
        while changes and now_s - changes[0][0] >= LIKELY_DELAY_S:
            _, before, after = changes.popleft()
            if self.level > CAPPED * min(before, after):
                moved = min(after, self.level + max(0.0, after - before))
                self._level_variance += (moved - self.level) ** 2
                self.level = moved
