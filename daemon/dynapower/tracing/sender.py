"""The thread that sends a batch five times a second, and stands down when a profiler comes."""

import signal
import threading
from collections.abc import Callable

from dynapower.tracing.activity import Activity, CannotTrace, check_torch_profiler
from dynapower.tracing.channel import Channel
from dynapower.tracing.driver import uuid_of
from dynapower.tracing.layout import Reason
from dynapower.tracing.tally import Tally

SEND_EVERY_S, STOP_WAIT_S = 0.2, 1.0
# Looking for a profiler holds CUPTI's one subscription for a moment, and could lock out one that
# is just starting. One that has taken the records leaves silence: we look then, ever less often.
FIRST_LOOK_TICKS, RAREST_LOOK_TICKS = 2, 50


class Sender:
    def __init__(
        self, activity: Activity, channel: Channel, job_id: str, tell: Callable[[CannotTrace], None]
    ) -> None:
        """`tell` hears, from the thread, why it stood down."""
        self._activity, self._channel, self._job_id, self._tell = activity, channel, job_id, tell
        self._tally = activity.tally = Tally()
        self._uuids: dict[int, bytes] = {}
        self._lost: dict[int, int] = {}
        self._lost_in_all = 0
        self._buffers_read = activity.buffers_read
        self._silent_ticks, self._look_at_tick = 0, FIRST_LOOK_TICKS
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="dynapower", daemon=True)
        # The job's signals are for the job's threads.
        before = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
        try:
            self._thread.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def stop(self) -> None:
        """Sends what has finished. The thread must be out of CUPTI before the process exits."""
        self._stopping.set()
        self._thread.join(STOP_WAIT_S)

    def _run(self) -> None:
        try:
            self._keep_sending()
        except CannotTrace as error:
            self._stand_down(error)
        except Exception as error:
            self._stand_down(CannotTrace(Reason.REFUSED, f"tracing failed: {error}"))
        finally:
            self._let_go()

    def _keep_sending(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._stopping.wait(SEND_EVERY_S)
            check_torch_profiler()
            dropped = self._activity.flush()
            self._send_batches(dropped)
            self._look_if_silent()

    def _send_batches(self, dropped: int) -> None:
        by_device, lost = self._tally.take()
        lost += dropped
        # Nothing says which device a lost record was for.
        self._lost_in_all += lost
        for device in self._lost:
            self._lost[device] += lost
        for device, rows in by_device.items():
            uuid = self._uuids[device] = self._uuids.get(device) or uuid_of(device)
            missing = self._lost.get(device, self._lost_in_all)
            is_sent = bool(uuid) and self._channel.send_batch(uuid, rows, missing)
            self._lost[device] = 0 if is_sent else missing + sum(row.launches for row in rows)

    def _look_if_silent(self) -> None:
        if self._buffers_read != self._activity.buffers_read:
            self._buffers_read = self._activity.buffers_read
            self._silent_ticks, self._look_at_tick = 0, FIRST_LOOK_TICKS
            return
        self._silent_ticks += 1
        if self._silent_ticks == self._look_at_tick:
            self._look_at_tick += min(self._look_at_tick, RAREST_LOOK_TICKS)
            self._activity.check_alone()

    def _stand_down(self, error: CannotTrace) -> None:
        self._let_go()
        self._tell(error)
        # A profiled job is owed full power, so a daemon that is restarting must still hear of it.
        while not self._channel.send_stood_down(self._job_id, error.reason):
            if self._stopping.wait(SEND_EVERY_S):
                return

    def _let_go(self) -> None:
        if self._activity.tally is self._tally:
            self._activity.tally = None
        self._channel.close()
