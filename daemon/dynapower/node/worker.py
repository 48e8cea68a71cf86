"""The node's threads: one for each GPU, so that one that hangs holds up nothing else."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol, TypeVar

from dynapower.node.clock import Clock
from dynapower.node.station import Station

log = logging.getLogger(__name__)

# After a nudge the timer waits this many ticks, so that it does not add ticks of its own.
PATIENCE = 1.5

_Result = TypeVar("_Result")


class Hand(Protocol):
    """Carries out orders in turn. One that raises is logged, and gives None."""

    def submit(self, order: Callable[[], _Result]) -> Future[_Result]: ...

    def stop(self, within_s: float = 0.0) -> None: ...

    @property
    def busy_s(self) -> float:
        """How long it has been at its present order."""


class GpuHand(Hand, Protocol):
    """Also ticks its station, between orders."""

    station: Station

    def nudge(self, then: Sequence["GpuHand"] = ()) -> None:
        """Asks for a tick now, and for one from each of the others in turn after it."""


class Crew(Protocol):
    """Threads, except where time is simulated."""

    def hand(self, name: str) -> Hand: ...

    def gpu_hand(self, station: Station, clock: Clock) -> GpuHand: ...


class Thread:
    """Unlike a thread pool's, it does not keep the process from exiting when it is stuck."""

    def __init__(self, name: str) -> None:
        self._orders: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._began_s: float | None = None
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    @property
    def busy_s(self) -> float:
        began_s = self._began_s
        return 0.0 if began_s is None else time.monotonic() - began_s

    def submit(self, order: Callable[[], _Result]) -> Future[_Result]:
        done: Future[Any] = Future()
        self._orders.put(partial(self._answer, order, done))
        return done

    def stop(self, within_s: float = 0.0) -> None:
        self._orders.put(None)
        self._thread.join(within_s)

    def _next(self) -> Callable[[], None] | None:
        return self._orders.get()

    def _run(self) -> None:
        while order := self._next():
            self._began_s = time.monotonic()
            try:
                order()
            except Exception:
                log.exception("in the thread %s", self._thread.name)
            self._began_s = None

    @staticmethod
    def _answer(order: Callable[[], Any], done: Future[Any]) -> None:
        result = None
        try:
            result = order()
        finally:
            done.set_result(result)


class GpuThread(Thread):
    def __init__(self, station: Station, clock: Clock) -> None:
        self.station, self._clock = station, clock
        self._due_s = clock.now()
        self._is_nudged = False
        super().__init__(station.info.uuid)

    def nudge(self, then: Sequence[GpuHand] = ()) -> None:
        if self._is_nudged or self._began_s is not None:
            _pass_on(then)  # it may be waiting for a sick GPU
            then = ()
        if not self._is_nudged:
            self._is_nudged = True
            self._orders.put(partial(self._tick_early, then))

    def _next(self) -> Callable[[], None] | None:
        now_s, tick_s = self._clock.now(), self.station.tick_s
        self._due_s = min(self._due_s, now_s + PATIENCE * tick_s)
        try:
            return self._orders.get(timeout=max(self._due_s - now_s, 0) / self._clock.speed)
        except queue.Empty:
            self._due_s = self._clock.now() + tick_s
            return self.station.tick

    def _tick_early(self, then: Sequence[GpuHand]) -> None:
        self._is_nudged, self._due_s = False, self._clock.now() + PATIENCE * self.station.tick_s
        self.station.tick()
        _pass_on(then)


def _pass_on(hands: Sequence[GpuHand]) -> None:
    if hands:
        hands[0].nudge(hands[1:])


class Threads:
    def hand(self, name: str) -> Hand:
        return Thread(name)

    def gpu_hand(self, station: Station, clock: Clock) -> GpuHand:
        return GpuThread(station, clock)
