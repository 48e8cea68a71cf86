"""Looks at the processes on a job's GPUs, for reasons not to steer it."""

import threading
from collections.abc import Collection, Mapping

from dynapower.gpu.interface import Reading
from dynapower.node import process
from dynapower.node.tenancy import Hold

# On each GPU, only this many processes are looked at.
MOST_PROCESSES = 128


class Watch:
    """For one job."""

    def __init__(self, uid: int) -> None:
        self._uid = uid
        self._is_profiled: dict[int, bool] = {}
        self._reader: threading.Thread | None = None
        self.has_processes = False
        self.names: set[str] = set()

    def holds(self, readings: Mapping[str, Reading]) -> dict[str, Hold]:
        """By GPU."""
        holds: dict[str, Hold] = {}
        own: dict[int, process.Process] = {}
        for uuid, reading in readings.items():
            for pid in (reading.pids or ())[:MOST_PROCESSES]:
                found = process.look_up(pid)
                if found and found.uid == self._uid:
                    own[pid] = found
                elif found and found.uid != 0:  # root's are the site's monitors, or MPS
                    holds[uuid] = "shared"
        self.has_processes, self.names = bool(own), {each.name for each in own.values()}
        is_busy = any(reading.utilization for reading in readings.values())
        hold: Hold | None = "profiled" if self._has_profiler(own) else None
        if (
            own
            and not is_busy
            and all(p.is_stopped or process.is_frozen(n) for n, p in own.items())
        ):
            hold = "suspended"
        return dict.fromkeys(readings, hold) | holds if hold else holds

    def _has_profiler(self, pids: Collection[int]) -> bool:
        # In a thread of the job's own, so that a process that stalls the reading stalls no other.
        if self._is_profiled.keys() != set(pids) and not (self._reader and self._reader.is_alive()):
            self._reader = threading.Thread(target=self._read, args=(pids,), daemon=True)
            self._reader.start()
            self._reader.join(0.02)
        return any(self._is_profiled.get(pid) for pid in pids)

    def _read(self, pids: Collection[int]) -> None:
        known = self._is_profiled
        self._is_profiled = {p: known[p] if p in known else process.is_profiled(p) for p in pids}
