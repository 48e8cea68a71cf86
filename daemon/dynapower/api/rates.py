"""How often one address or token may do a thing, and how many may do it at once."""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from typing import NamedTuple

MOST_REMEMBERED = 4096


class Rate(NamedTuple):
    per_s: float
    burst: int


class Buckets:
    """A token bucket for each key. The key that has been quiet longest is forgotten first."""

    def __init__(self, rate: Rate) -> None:
        self.rate = rate
        self._left: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._left)

    def take(self, key: str) -> bool:
        (per_s, burst), now_s = self.rate, time.monotonic()
        left, at_s = self._left.pop(key, (burst, now_s))
        left = min(burst, left + (now_s - at_s) * per_s)
        self._left[key] = (left - 1 if left >= 1 else left), now_s
        if len(self._left) > MOST_REMEMBERED:
            self._left.popitem(last=False)
        return left >= 1


class Turns:
    """Lets a few of each caller's requests run, and a few more of all callers', in order."""

    def __init__(self, each: int, in_all: int) -> None:
        self._each, self._shared = each, asyncio.Semaphore(in_all)
        self._own: dict[Hashable, asyncio.Semaphore] = {}
        self.pending: Counter[Hashable] = Counter()

    @asynccontextmanager
    async def taken_by(self, key: Hashable) -> AsyncIterator[None]:
        self.pending[key] += 1
        try:
            async with self._own.setdefault(key, asyncio.Semaphore(self._each)), self._shared:
                yield
        finally:
            self.pending[key] -= 1
            if not self.pending[key]:
                del self.pending[key], self._own[key]
