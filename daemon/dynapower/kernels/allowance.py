"""A share of a core, with some put by for a burst."""

# An allowance that has run out is left until it has this much again, so that it does not flutter.
RESUMES_AT_S = 0.005


class Allowance:
    def __init__(self, share: float, burst_s: float, now_s: float) -> None:
        self._share, self._burst_s = share, burst_s
        self._left_s, self._at_s = burst_s, now_s

    def spend(self, cpu_s: float, now_s: float) -> float | None:
        """When work may go on, if it must stop."""
        earned_s = (now_s - self._at_s) * self._share
        self._left_s, self._at_s = min(self._burst_s, self._left_s + earned_s) - cpu_s, now_s
        return now_s + (RESUMES_AT_S - self._left_s) / self._share if self._left_s < 0 else None

    def is_full(self, now_s: float) -> bool:
        return self._left_s + (now_s - self._at_s) * self._share >= self._burst_s
