"""The audit log: who changed what, from what to what, and why.

An entry is appended by the thread that notes it, so SIGKILL cannot lose it. That waits for no lock
and no fsync: if the log is busy or cannot be written, the entry waits in memory instead.
"""

import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from dynapower.records.audit_chain import Chain
from dynapower.records.audit_files import Busy, locked
from dynapower.records.audit_format import AUDIT_FOLDER, SHARES, Act, Head, Value, log_of
from dynapower.records.audit_witness import Witness

log = logging.getLogger(__name__)

# For each log.
MOST_WAITING = 10_000
HEADS_EVERY_S = 60.0
CHORES_PATIENCE_S, CLOSING_PATIENCE_S = 0.5, 2.0
_BATCH = 100
# An empty file, which even a full disk takes: what a process could not write before it stopped.
_LOSS_NAME = re.compile(r"lost-([a-z]+)-([0-9]{1,18})-([0-9]{1,10})-([0-9]{1,10})")


class _Loss(NamedTuple):
    entries: int
    first_s: float
    last_s: float

    def __str__(self) -> str:
        first, last = (time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(s)) for s in self[1:])
        return f"{self.entries} entries from {first} to {last} could not be written, and are lost."


class _Log:
    def __init__(self, name: str, chain: Chain | None) -> None:
        self.name, self.chain = name, chain
        self.waiting: deque[Act] = deque()
        self.loss: _Loss | None = None
        self.problem: str | None = None
        # The last entry that is on the disk for sure, and the last that the journal was told of.
        self.synced_seq = self.told_seq = 0

    def lose(self, acts: list[Act]) -> None:
        entries, first_s = self.loss[:2] if self.loss else (0, acts[0].at_s)
        self.loss = _Loss(entries + len(acts), first_s, acts[-1].at_s)


class Audit:
    """With no state folder, entries stay in `unwritten`."""

    def __init__(
        self,
        state_dir: Path | None = None,
        now: Callable[[], float] = time.time,
        is_witnessed: bool = False,
    ) -> None:
        self.folder = folder = state_dir and state_dir / AUDIT_FOLDER
        # Only a process that is given this rotates the logs, so no command drops an entry.
        self.most_bytes: float | None = None
        self._now, self._heads_at_s = now, now()
        self._witness = Witness(folder) if folder and is_witnessed else None
        self._logs = {
            name: _Log(name, Chain(folder, name, now) if folder else None) for name in SHARES
        }
        # Whoever holds the first writes for everyone. The second is never held over a system call.
        self._writing, self._queueing = threading.Lock(), threading.Lock()
        self._has_looked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def problem(self) -> str | None:
        return next((each.problem for each in self._logs.values() if each.problem), None)

    @property
    def unwritten(self) -> list[Act]:
        """Oldest first."""
        with self._queueing:
            acts = [act for each in self._logs.values() for act in each.waiting]
        return sorted(acts, key=lambda act: act.at_s)

    def note(
        self,
        who: str,
        what: str,
        target: str | None = None,
        before: Value = None,
        after: Value = None,
        why: str = "",
        *,
        is_dry_run: bool = False,
    ) -> None:
        """For what has just been done, or would have been. It never raises, on any thread.

        "power_limit" (in W) and "clock_ceiling" (in MHz) are changes to the GPU whose UUID is the
        `target`. Any other `what` but "refused" is an administrator's act.
        """
        own = self._logs[log_of(what)]
        with self._queueing:
            act = Act(self._now(), who, what, target, before, after, why, is_dry_run)
            own.waiting.append(act)
            if len(own.waiting) > MOST_WAITING:
                own.lose([own.waiting.popleft()])
        # Strangers cause refusals, on the thread that serves the hooks. They wait for `retry`.
        if own.name != "refusals":
            self._write_if_free()
        if own.problem and own.name == "acts" and self._witness:
            self._witness.tell_unwritten(str(act))

    def retry(self) -> None:
        """The chores, which may wait for the disk. For one thread, every few seconds."""
        with self._writing:
            self._catch_up(CHORES_PATIENCE_S)
            for each in self._logs.values():
                self._rotate(each)
        self._write_if_free()
        is_due = not 0 <= self._now() - self._heads_at_s < HEADS_EVERY_S
        self._heads_at_s = self._now() if is_due else self._heads_at_s
        for each in self._logs.values():
            if is_due or each.name == "acts":
                self._sync(each)

    def close(self) -> None:
        with self._writing:
            self._catch_up(CLOSING_PATIENCE_S)
            for each in self._logs.values():
                self._leave_word(each)
        for each in self._logs.values():
            self._sync(each)

    def _write_if_free(self) -> None:
        while (due := self._due()) and self._writing.acquire(blocking=False):
            try:
                if not all(self._write(each, 0.0) for each in due):
                    return
            finally:
                self._writing.release()

    def _due(self) -> list[_Log]:
        logs = (self._logs["limits"], self._logs["acts"])
        return [each for each in logs if each.waiting and each.chain and not each.problem]

    def _catch_up(self, patience_s: float) -> None:
        for each in self._logs.values():
            if each.waiting or each.loss:
                self._write(each, patience_s)
        if self._witness:
            self._witness.retry()

    def _write(self, own: _Log, patience_s: float) -> bool:
        """False if it could not."""
        if not (self.folder and own.chain):
            return False
        try:
            if not self._has_looked:
                self.folder.mkdir(mode=0o700, exist_ok=True)
            with locked(self.folder, patience_s):
                if not self._has_looked:
                    self._record_earlier_losses(self.folder)
                    self._has_looked = True
                while own.waiting or own.loss:
                    self._write_batch(own, own.chain)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._has_looked:
                self._has_looked = False  # the folder was moved away
                return self._write(own, patience_s)
            if patience_s or not isinstance(error, Busy):
                self._fail(own, error)
            return False
        own.problem = None
        return True

    def _write_batch(self, own: _Log, chain: Chain) -> None:
        with self._queueing:
            acts = [own.waiting.popleft() for _ in range(min(_BATCH, len(own.waiting)))]
            loss, own.loss = own.loss, None
        try:
            chain.append([self._gap(own.name, loss), *acts] if loss else acts)
        except OSError:
            with self._queueing:
                own.waiting.extendleft(reversed(acts))
                if loss and own.loss:
                    loss = _Loss(loss.entries + own.loss.entries, loss.first_s, own.loss.last_s)
                own.loss = loss or own.loss
            raise
        if own.name == "acts" and self._witness:
            for remark in [str(act) for act in acts] or [""]:
                self._witness.tell_head(chain.head, remark)
            own.told_seq = chain.head.seq

    @staticmethod
    def _gap(name: str, loss: _Loss) -> Act:
        return Act(loss.last_s, "dynapower", "gap", name, None, loss.entries, str(loss))

    def _record_earlier_losses(self, folder: Path) -> None:
        for path in sorted(folder.glob("lost-*")):
            found = _LOSS_NAME.fullmatch(path.name)
            if found and (own := self._logs.get(found[1])) and own.chain:
                own.chain.append([self._gap(own.name, _Loss(*map(int, found.groups()[1:])))])
                path.unlink()

    def _leave_word(self, own: _Log) -> None:
        if not (self.folder and (own.waiting or own.loss)):
            return
        with self._queueing:
            if own.waiting:
                own.lose(list(own.waiting))
            loss, own.loss = own.loss, None
            own.waiting.clear()
        if loss and self._witness:
            self._witness.tell_unwritten(f"{own.name}: {loss}", loss.entries)
        with suppress(OSError):
            (self.folder / "-".join(["lost", own.name, *(f"{n:.0f}" for n in loss or ())])).touch()

    def _rotate(self, own: _Log) -> None:
        if not (self.folder and own.chain and self.most_bytes) or own.waiting:
            return

        def announce(head: Head, kept_from: int) -> None:
            if self._witness:
                self._witness.tell_head(head, f"rotated, keeping {kept_from} on", kept_from)

        try:
            if own.chain.may_need_rotating(share := self.most_bytes * SHARES[own.name]):
                with locked(self.folder, CHORES_PATIENCE_S):
                    own.chain.rotate(share, announce)
            own.problem = None
        except (FileNotFoundError, Busy):
            return
        except OSError as error:
            self._fail(own, error)

    def _sync(self, own: _Log) -> None:
        """Before the journal hears of it, or a power cut would look like truncation."""
        if own.chain and (head := own.chain.head).seq != own.synced_seq:
            own.chain.sync()
            own.synced_seq = head.seq
            if self._witness and head.seq > own.told_seq:
                self._witness.tell_head(head)

    def _fail(self, own: _Log, error: OSError) -> None:
        problem = f"cannot write the audit log in {self.folder}: {error.strerror}"
        if problem != self.problem and self.most_bytes:  # a command says it itself
            log.error("%s", problem)
        own.problem = problem
