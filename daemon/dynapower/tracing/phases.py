"""`dynapower.phase()`. The caller only notes the name, and a thread tells the daemon."""

import atexit
import os
import threading
import time
from contextlib import suppress
from typing import Self

from dynapower.cli.client import Client, Refused
from dynapower.cli.surroundings import job_ids
from dynapower.errors import DynaPowerError
from dynapower.text import printable
from dynapower.tracing import job
from dynapower.tracing.voice import say

# The daemon decides five times a second, so it need not hear more often.
BETWEEN_S = 0.2
# A name that is repeated is sent again after this long, in case it was lost or replaced.
AGAIN_S = 5.0
ANSWER_WITHIN_S, EXIT_WAIT_S = 2.0, 1.0
MOST_CALLS, MOST_WARNINGS = 256, 8


class Phase:
    """As a context manager, it goes back to the phase before."""

    def __init__(self, name: str | None) -> None:
        self.name, self._is_open = name, False

    def __enter__(self) -> Self:
        _teller.enter(self)
        return self

    def __exit__(self, *_: object) -> None:
        _teller.leave(self)


# Whichever phase the job was in before this process named one.
_EARLIER = Phase(None)


class _Teller:
    """The latest call that has not been undone names the phase, whichever thread made it."""

    def __init__(self) -> None:
        # A signal handler may call while its thread holds this.
        self._lock = threading.RLock()
        self._calls = [_EARLIER]
        self._thread: threading.Thread | None = None
        self._is_due, self._again_at_s = False, 0.0
        self._exiting = threading.Event()
        self._warned: set[str] = set()
        # From here on, the thread's own.
        self._job_id: str | None = None
        self._earlier: str | None = None
        self._own_names: set[str] = set()
        self._has_named, self._is_failing = False, False

    def add(self, call: Phase) -> None:
        with self._lock:
            before, calls = self._calls[-1], self._calls
            calls.append(call)
            if len(calls) > MOST_CALLS:
                # Only what an open block would go back to matters, and what may yet be entered.
                old, recent = calls[1 : -MOST_CALLS // 4], calls[-MOST_CALLS // 4 :]
                pairs = zip(old, calls[2:], strict=False)
                needed = [each for each, after in pairs if each._is_open or after._is_open]
                self._calls = [_EARLIER, *needed, *recent]
            self._changed_from(before)

    def enter(self, call: Phase) -> None:
        with self._lock:
            call._is_open = True
            if call not in reversed(self._calls):
                self.add(call)

    def leave(self, call: Phase) -> None:
        with self._lock:
            call._is_open = False
            if call in self._calls:  # after a fork, the block is the parent's to end
                before, at = self._calls[-1], self._calls.index(call)
                self._calls[at:] = [each for each in self._calls[at:] if each._is_open]
                self._changed_from(before)

    def warn(self, why: str) -> None:
        with self._lock:
            if why in self._warned or len(self._warned) >= MOST_WARNINGS:
                return
            self._warned.add(why)
        say(f"phase() has no effect: {printable(why, 600)}")

    def finish(self) -> None:
        """Gives the last name a moment to go out."""
        self._exiting.set()
        if (thread := self._thread) and not self._is_failing:
            thread.join(EXIT_WAIT_S)

    def _changed_from(self, before: Phase) -> None:
        now = self._calls[-1]
        is_same = now.name == before.name and _EARLIER not in (now, before)
        if is_same and time.monotonic() < self._again_at_s:
            return
        self._is_due, self._again_at_s = True, time.monotonic() + AGAIN_S
        if self._thread is None:
            # It ends when it has nothing to send, so that most forks find no thread.
            self._thread = threading.Thread(target=self._run, name="dynapower-phase", daemon=True)
            try:
                self._thread.start()
            except RuntimeError as error:
                self._thread = None
                self.warn(f"{error}.")

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._is_due:
                    self._thread = None
                    return
                call, self._is_due = self._calls[-1], False
            try:
                self._send(call)
                self._is_failing = False
            except Exception as error:
                self._is_failing = not isinstance(error, Refused)
                why = str(error) if isinstance(error, DynaPowerError) else repr(error)
                self.warn(why if why.endswith((".", "?")) else f"{why}.")
            self._exiting.wait(BETWEEN_S)

    def _send(self, call: Phase) -> None:
        if call is _EARLIER:
            if self._has_named:
                self._put(self._earlier)
            self._has_named = False
            return
        answer = self._put(call.name)
        self._own_names.add(answer["name"] and answer["name"].lower())
        if not self._has_named:
            # One of our own names came from another rank on this node, whose block will end too.
            is_ours = (answer["previous"] or "").lower() in self._own_names
            self._earlier, self._has_named = None if is_ours else answer["previous"], True

    def _put(self, name: str | None) -> dict[str, str]:
        ids = [job.own_run_id] if job.own_run_id else job_ids(os.environ)
        if not ids:
            raise DynaPowerError("this process is in no job")
        client = Client(timeout_s=ANSWER_WITHIN_S)
        for job_id in sorted(ids, key=lambda each: each != self._job_id):
            try:
                answer = client.call("PUT", f"/v1/jobs/{job_id}/phase", {"name": name})
            except Refused as error:
                if error.status != 404:
                    raise
            else:
                self._job_id = job_id
                return dict(answer)
        raise DynaPowerError("the daemon knows of no GPU of this job's on this node")


_teller = _Teller()


def name_phase(name: object) -> Phase:
    if name is not None and not (isinstance(name, str) and len(name) <= 256):
        _teller.warn("a phase's name is a str of up to 256 characters, or None.")
        return _Inert(None)
    call = Phase(name)
    _teller.add(call)
    return call


class _Inert(Phase):
    def __enter__(self) -> Self:
        return self


def _at_exit() -> None:
    with suppress(RuntimeError):  # another thread is just starting ours
        _teller.finish()


def _in_forked_child() -> None:
    global _teller
    warned, _teller = _teller._warned, _Teller()
    _teller._warned = warned


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_in_forked_child)
