"""What `dynapower.trace()` returns, and the one such object that is live in a process."""

import atexit
import os
import threading
from collections.abc import Iterable
from typing import Self

from dynapower.cli.client import Client
from dynapower.errors import DynaPowerError
from dynapower.text import printable
from dynapower.tracing import job
from dynapower.tracing.activity import Activity, CannotTrace, has_probe
from dynapower.tracing.channel import Channel
from dynapower.tracing.sender import Sender
from dynapower.tracing.voice import say

_lock = threading.RLock()
_live: "Trace | None" = None
_activity: Activity | None = None
# Once another tool has had CUPTI, its buffers must never come to our callbacks.
_stood_down: CannotTrace | None = None


class Trace:
    """`reason` says why kernels are not being sent. `summary` is filled in by `stop()`."""

    def __init__(self) -> None:
        self.job_id: str | None = None
        self.reason: str | None = None
        self.summary: list[str] = []
        self._pid, self._client = os.getpid(), Client()
        # What the run was started with. Inside another's job there is no run.
        self._run: tuple[str, list[str] | None] | None = None
        self._channel: Channel | None = None
        self._sender: Sender | None = None
        self._blocks_open = 0

    @property
    def is_tracing(self) -> bool:
        return bool(self._sender) and not self.reason and os.getpid() == self._pid

    def __repr__(self) -> str:
        state = "tracing" if self.is_tracing else f"not tracing: {self.reason}"
        return f"<dynapower.trace, job {self.job_id}, {state}>"

    def __enter__(self) -> Self:
        self._blocks_open += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._blocks_open -= 1
        if not self._blocks_open:
            self.stop()

    def stop(self) -> list[str]:
        """Ends the run that `trace()` started, and prints and returns its summary.

        Inside a job it gives the summary so far, and sending goes on: tracing still costs the job
        time, which the daemon can charge to the budget only while it hears of the launches.
        """
        global _live
        with _lock:
            if _live is not self or not self.job_id:
                return self.summary
            if self._run:
                _live = job.own_run_id = None
                self._stop_sending()
                self.reason = self.reason or "its run has ended"
            try:
                method = "DELETE" if self._run else "GET"
                answer = self._client.call(method, f"/v1/jobs/{self.job_id}")
                self.summary = answer.get("summary") or ["No summary: the job had ended."]
            except Exception as error:
                self.summary = [f"No summary: {error}."]
            for line in self.summary if self._run else ():
                say(line)
            return self.summary

    def _begin(self, policy: str | None, gpus: list[str] | None) -> None:
        if not self._run:
            self.job_id = job.enclosing_id()
        if not self.job_id:
            if policy is None:
                cure = 'To start one, name a policy: dynapower.trace(policy="balanced")'
                raise DynaPowerError(f"this process is in no job. {cure}")
            self.job_id, self._run = job.start_run(self._client, policy, gpus), (policy, gpus)
            job.own_run_id = self.job_id
        if has_probe():
            raise DynaPowerError("the C probe is in this process, and nothing is counted twice")
        if _activity and _activity.pid != self._pid:
            raise DynaPowerError("this process was forked from a traced one")
        path, notices = job.start_task(self._client, self.job_id)
        if not path:
            who = "DYNAPOWER_PROBE" if job.is_declined() else "the site or the job's policy"
            raise DynaPowerError(" ".join([f"{who} turns tracing off.", *notices]))
        self._start_sending(self.job_id, Channel(path))
        for notice in notices:
            say(notice)

    def _start_sending(self, job_id: str, channel: Channel) -> None:
        global _activity
        self._stop_sending()
        try:
            if _stood_down:
                raise _stood_down
            if _activity:
                _activity.check_alone()
            _activity = _activity or Activity()
        except CannotTrace as error:
            channel.send_stood_down(job_id, error.reason)
            channel.close()
            raise
        self._channel, self.reason = channel, None
        self._sender = Sender(_activity, channel, job_id, self._stand_down)

    def _stop_sending(self) -> None:
        if self._sender:
            self._sender.stop()
        self._sender = None

    def _stand_down(self, error: CannotTrace) -> None:
        global _stood_down
        _stood_down = error
        self._explain(error)

    def _explain(self, error: Exception) -> None:
        is_ours = isinstance(error, DynaPowerError)
        reason = printable(str(error) if is_ours else repr(error), 600).rstrip(".")
        if reason != self.reason:
            self.reason = reason
            say(f"trace() sends no kernels: {reason}.")


def start(policy: str | None, gpus: Iterable[int | str] | None) -> Trace:
    global _live
    with _lock:
        trace = _live = _live or Trace()
        try:
            listed = _as_list(gpus)
            if trace._run and policy is not None and trace._run != (policy, listed):
                trace.stop()
                trace = _live = Trace()
            if not trace.is_tracing:
                trace._begin(policy, listed)
                if policy is not None and not trace._run:
                    say(f"inside job {trace.job_id}, the job's own policy holds.")
        except Exception as error:
            trace._explain(error)
        return trace


def _as_list(gpus: Iterable[int | str] | int | None) -> list[str] | None:
    if isinstance(gpus, int | str):
        return str(gpus).split(",")
    return None if gpus is None else [str(gpu) for gpu in gpus]


def _at_exit() -> None:
    if trace := _live:
        trace._stop_sending()
        if trace._run:
            trace.stop()


def _in_forked_child() -> None:
    """The run, the socket and the thread stay the parent's."""
    global _lock, _live
    if _live and _live._channel:
        _live._channel.close()
    _lock, _live = threading.RLock(), None


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_in_forked_child)
