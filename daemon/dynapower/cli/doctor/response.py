"""When a signal settled after a step, from its samples."""

from collections.abc import Sequence
from statistics import median

# (seconds since the step, value)
Series = Sequence[tuple[float, float]]

# A signal is steady once it has held for this long. NVML averages power over a second.
STEADY_S = 1.5
# It holds while it is within this share of the step from its last level, a few strays aside.
BAND, STRAYS = 0.15, 0.1
FEWEST_SAMPLES = 5


def level(series: Series) -> float:
    """Where it is by the end."""
    return median(value for at_s, value in series if at_s >= series[-1][0] - STEADY_S / 2)


def settled_s(series: Series, before: float) -> float | None:
    """When it reached its last level for good. None until it has been there for STEADY_S."""
    if not series:
        return None
    after = level(series)
    band = BAND * abs(after - before)
    earliest, strays = None, 0
    for count, (at_s, value) in enumerate(reversed(series), 1):
        if abs(value - after) > band:
            strays += 1
        elif count >= FEWEST_SAMPLES and strays <= STRAYS * count:
            earliest = at_s
    return earliest if earliest is not None and series[-1][0] - earliest >= STEADY_S else None
