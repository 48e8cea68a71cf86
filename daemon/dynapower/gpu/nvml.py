"""Real GPUs. NVML can hang or crash, so it runs in a child process, with deadlines.

NVML lists the GPUs only as it starts, so finding one again takes a new child. The GPUs that work
stay with the old one: a sick GPU can make every new start fail.
"""

import logging
import marshal
import socket
import struct
import threading
import time
from typing import Any, Self

from dynapower.gpu.interface import GpuError, GpuInfo, Reading
from dynapower.gpu.nvml_process import MOST_BYTES, NvmlProcess, parse

log = logging.getLogger(__name__)

CALL_S = 2.0
# The wait before another new child doubles from the first to the second.
FIRST_RETRY_S, LONGEST_RETRY_S = 1.0, 600.0
# Trouble that comes this long after a retry was due is new, and is tried at once.
NEW_TROUBLE_S = 60.0
# With this many children that would not die, no more are started.
MOST_STUCK = 3


class Nvml:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._processes: list[NvmlProcess] = []
        self._stuck: list[NvmlProcess] = []
        self._is_closed = False
        self._tried_s, self._retry_s = time.monotonic(), 0.0
        self.gpus: list[NvmlGpu] = []
        for warning in self._start():
            log.warning("%s", warning)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def mend(self, is_one_missed: bool = False) -> None:
        if not (is_one_missed or any(gpu.is_failing for gpu in self.gpus)):
            return
        waited_s = time.monotonic() - self._tried_s
        if waited_s > self._retry_s + NEW_TROUBLE_S:
            self._retry_s = 0.0
        self._stuck = [process for process in self._stuck if process.is_alive]
        if waited_s < self._retry_s or len(self._stuck) >= MOST_STUCK:
            return
        self._retry_s = min(max(2 * self._retry_s, FIRST_RETRY_S), LONGEST_RETRY_S)
        try:
            self._start()
        except (GpuError, OSError) as error:
            log.warning("NVML could not be started afresh: %s", error)
        self._tried_s = time.monotonic()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for process in self._processes:
                process.stop()

    def _start(self) -> list[str]:
        with self._lock:
            if self._is_closed:
                return []
            process = NvmlProcess()
            self._processes.append(process)
        try:
            known = {gpu.info.uuid: gpu for gpu in self.gpus}
            for info in process.discover():
                if info.uuid not in known:
                    self.gpus = [*self.gpus, NvmlGpu(process, info)]
                elif known[info.uuid].is_failing or not known[info.uuid].still_answers():
                    known[info.uuid].move_to(process, info)
        finally:
            self._stop_unused()
        return process.warnings

    def _stop_unused(self) -> None:
        with self._lock:
            for process in set(self._processes) - {gpu.process for gpu in self.gpus}:
                self._processes.remove(process)
                process.stop()
                self._stuck.append(process)


class NvmlGpu:
    def __init__(self, process: NvmlProcess, info: GpuInfo) -> None:
        self.process, self.info = process, info
        self._lock = threading.Lock()
        self._owes_answer = self._has_failed = False
        self._timed: tuple[socket.socket, float] | None = None

    @property
    def is_failing(self) -> bool:
        """One that hangs is not: its stuck call could take effect after a new child's."""
        return (self._has_failed and not self._owes_answer) or not self.process.is_alive

    def still_answers(self) -> bool:
        try:
            self.read()
        except GpuError:
            return not self.is_failing
        return True

    def move_to(self, process: NvmlProcess, info: GpuInfo) -> None:
        with self._lock:
            self.process, self.info = process, info
            self._owes_answer = self._has_failed = False

    def read(self) -> Reading:
        try:
            reading = Reading._make(self._call("read", None)["reading"])
        except GpuError:
            self._has_failed = True
            raise
        self._has_failed = False
        return reading

    def set_limit(self, watts: float) -> None:
        self._call("set_limit", float(watts))

    def set_clock_ceiling(self, mhz: int | None) -> None:
        self._call("set_clock_ceiling", mhz and int(mhz))

    def _call(self, call: str, value: float | None) -> dict[str, Any]:
        with self._lock:
            channel = self.process.channels[self.info.uuid]
            try:
                if self._owes_answer:
                    # Nothing is queued behind a stuck call: it could take effect at any later time.
                    channel.recv(MOST_BYTES, socket.MSG_DONTWAIT)
                if self._timed != (channel, CALL_S):
                    # The kernel's own timeout takes half the system calls of Python's.
                    wait = struct.pack("@ll", int(CALL_S), int(CALL_S % 1 * 1e6))
                    channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, wait)
                    self._timed = (channel, CALL_S)
                self._owes_answer = True
                channel.send(marshal.dumps((call, value)))
                raw = channel.recv(MOST_BYTES)
            except BlockingIOError as error:
                raise GpuError(f"the GPU has not answered within {CALL_S:g} s") from error
            except OSError as error:
                raise GpuError("the NVML process has ended") from error
            self._owes_answer = False
        return parse(raw)
