"""Asks many nodes at once, each in a thread. A late one is left behind, even inside DNS."""

import signal
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Generic

from dynapower.cli.client import Refused
from dynapower.cli.nodes.line import MALFORMED, Access, Broken, Line
from dynapower.cli.nodes.report import Ask, Outcome, Shown
from dynapower.cli.nodes.selection import Target
from dynapower.errors import DynaPowerError

_LOOK_EVERY_S = 0.05
# What reading an answer of the wrong shape raises.
_MISSHAPEN = (ArithmeticError, AttributeError, LookupError, OSError, RecursionError, TypeError)


class Fanout(Generic[Shown]):
    """Runs once, on the main thread."""

    def __init__(self, ask: Ask[Shown], access: Access, width: int) -> None:
        self._ask, self._access, self._width = ask, access, width
        self._open: dict[str, Line] = {}
        self._finished: SimpleQueue[tuple[str, Outcome[Shown]]] = SimpleQueue()
        self._outcomes: dict[str, Outcome[Shown]] = {}
        self.stopped_by: int | None = None

    def run(self, targets: Sequence[Target]) -> dict[str, Outcome[Shown]]:
        waiting = deque(targets)
        with self._noting_signals():
            while (waiting or self._open) and not self.stopped_by:
                while waiting and len(self._open) < self._width and self._start(waiting[0]):
                    waiting.popleft()
                self._collect(_LOOK_EVERY_S)
                now_s = time.monotonic()
                for name, line in list(self._open.items()):
                    if now_s > line.deadline_s:
                        self._give_up(name)
            self._collect(0)
            for name in list(self._open):
                self._give_up(name, "interrupted")
        untried: Outcome[Shown] = Outcome("not_tried", ["interrupted"])
        return {target.name: self._outcomes.get(target.name, untried) for target in targets}

    def _start(self, target: Target) -> bool:
        if self.stopped_by:
            return False
        line = Line(target, self._access)
        try:
            threading.Thread(target=self._visit, args=(target.name, line), daemon=True).start()
        except RuntimeError:  # login nodes often ration threads
            if self._open:
                return False
            self._outcomes[target.name] = Outcome("not_tried", ["no thread could be started"])
            return True
        self._open[target.name] = line
        return True

    def _visit(self, name: str, line: Line) -> None:
        outcome: Outcome[Shown]
        with closing(line):
            try:
                report = self._ask(line)
                outcome = Outcome("failed" if report.problems else "done", report.problems, report)
            except Refused as refusal:
                outcome = Outcome("failed", [str(refusal)])
            except Broken as error:
                outcome = _cut_short(line, str(error))
            except DynaPowerError as error:
                outcome = Outcome("failed", str(error).splitlines())
            except (ValueError, *_MISSHAPEN):
                outcome = _cut_short(line, MALFORMED)
        self._finished.put((name, outcome))

    def _collect(self, wait_s: float) -> None:
        with suppress(Empty):
            while True:
                name, outcome = self._finished.get(timeout=wait_s)
                if self._open.pop(name, None):
                    self._outcomes[name] = outcome
                wait_s = 0

    def _give_up(self, name: str, why: str | None = None) -> None:
        line = self._open.pop(name)
        line.cut()
        self._outcomes[name] = _cut_short(line, why or line.lateness)

    @contextmanager
    def _noting_signals(self) -> Iterator[None]:
        def note(number: int, frame: object) -> None:
            self.stopped_by = number

        before = {each: signal.signal(each, note) for each in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _cut_short(line: Line, why: str) -> Outcome[Shown]:
    return Outcome("unknown" if line.has_sent_change else "failed", [why])
