"""When a job returns to full power, drawn from its id and the wall clock.

Every GPU of a job draws the same schedule without talking to the others.
"""

import hashlib
import math

# Decisions are made at the start of a slot. Slots double in length for slow iterations.
SLOT_S = 4.0
# GPUs with peers return for these lengths, with these parts of their share. The long returns are
# for slow iterations: GPUs that each chose a length from what they measured could fall out of step.
SHARED_RETURNS = ((2 * SLOT_S, 0.6), (8 * SLOT_S, 0.4))
_GOLDEN = (math.sqrt(5) - 1) / 2


def slot_length(iteration_s: float, settle_s: float) -> float:
    """Long enough to settle and then hold whole iterations."""
    needed_s = settle_s + max(2.0, 2.2 * iteration_s)
    return SLOT_S * 2.0 ** max(0, math.ceil(math.log2(needed_s / SLOT_S) - 0.3))


def shared_reference_share(age_s: float) -> float:
    """The share of time to spend at full power.

    References cost savings in proportion to their share, and shrink the account's margin with
    the root of their total length. The best share falls with the cube root of the job's age.
    """
    return min(0.25, max(0.02, 0.8 * max(age_s, 1.0) ** (-1 / 3)))


class Schedule:
    def __init__(self, job_id: str) -> None:
        self._job_id = job_id
        self._offset = self._draw(-1)

    def is_reference(self, slot: int, share: float) -> bool:
        # Steps of the golden ratio leave no long gaps; the jitter keeps them from beating with
        # the job's own rhythm.
        jitter = 0.05 * self._draw(slot)
        return (self._offset + slot * _GOLDEN + jitter) % 1 < share

    def is_shared_reference(self, now_s: float, age_s: float) -> bool:
        for length_s, part in SHARED_RETURNS:
            slot = math.floor(now_s / length_s)
            share = shared_reference_share(age_s - (now_s - slot * length_s))
            if self.is_reference(slot, part * share):
                return True
        return False

    def _draw(self, slot: int) -> float:
        digest = hashlib.blake2b(f"{self._job_id}/{slot}".encode(), digest_size=8).digest()
        return int.from_bytes(digest, "little") / 2**64
