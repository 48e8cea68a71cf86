"""A thread for each GPU, so that one that hangs holds up nothing else."""

import logging
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from dynapower.node.clock import Clock
from dynapower.node.station import Station

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")


class Worker:
    def __init__(self, station: Station, clock: Clock) -> None:
        self.station, self._clock = station, clock
        self._orders: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._orders = queue.SimpleQueue()
        threading.Thread(target=self._run, name=station.info.uuid, daemon=True).start()

    def submit(self, order: Callable[[], _Result]) -> Future[_Result]:
        """Orders are carried out in turn, between ticks."""
        done: Future[_Result] = Future()
        self._orders.put((order, done))
        return done

    def stop(self) -> None:
        self._orders.put(None)

    def _run(self) -> None:
        ticked_s = self._clock.now()
        while True:
            wait_s = (ticked_s + self.station.tick_s - self._clock.now()) / self._clock.speed
            try:
                item = self._orders.get(timeout=max(wait_s, 0))
            except queue.Empty:
                item, ticked_s = (self.station.tick, Future()), self._clock.now()
            if item is None:
                return
            order, done = item
            try:
                done.set_result(order())
            except Exception:
                log.exception("GPU %d", self.station.info.index)
                done.set_result(None)
