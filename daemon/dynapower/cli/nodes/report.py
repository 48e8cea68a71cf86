"""What a command asks of one daemon, and what comes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar

Shown = TypeVar("Shown")
# unknown: a change was sent, and no good answer came back.
Verdict = Literal["done", "failed", "unknown", "not_tried"]


class Daemon(Protocol):
    def call(self, method: str, route: str, body: object = None) -> Any: ...


@dataclass(frozen=True)
class Report(Generic[Shown]):
    # For --json.
    answer: object
    # It is made while the node is asked, so that a malformed answer fails that node alone.
    shown: Shown
    notes: Sequence[str] = ()
    # Any of these fails the node.
    problems: Sequence[str] = ()


@dataclass(frozen=True)
class Outcome(Generic[Shown]):
    verdict: Verdict
    problems: Sequence[str] = ()
    report: Report[Shown] | None = None


Ask = Callable[[Daemon], Report[Shown]]
Lines = Report[Sequence[str]]
