"""Real GPUs. NVML can hang or crash, so it runs in a child process, with deadlines."""

import contextlib
import json
import logging
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from typing import Any, Self

from dynapower.gpu.interface import GpuError, GpuInfo, GpuRefusal, Reading

log = logging.getLogger(__name__)

CALL_S, START_S = 2.0, 30.0
# A child that keeps dying is restarted this many times in this long, and no more.
RESTARTS, RESTARTS_WITHIN_S = 3, 600.0
_MOST_BYTES = 65536


class Nvml:
    """The child process, and the GPUs that it found at first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._restarts_s: deque[float] = deque(maxlen=RESTARTS)
        self._channels: dict[str, socket.socket] = {}
        self.gpus = [NvmlGpu(self, info) for info in self._start()]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def channel(self, uuid: str) -> socket.socket:
        if not self._lock.acquire(timeout=CALL_S):
            raise GpuError("the NVML process is restarting")
        try:
            if self._child.poll() is not None:
                self._restart()
            if uuid not in self._channels:
                raise GpuError("the driver no longer lists this GPU")
            return self._channels[uuid]
        finally:
            self._lock.release()

    def _restart(self) -> None:
        restarts_s, now_s = self._restarts_s, time.monotonic()
        if len(restarts_s) == RESTARTS and now_s - restarts_s[0] < RESTARTS_WITHIN_S:
            raise GpuError("the NVML process keeps dying. Check the driver with `nvidia-smi`")
        log.warning("the NVML process ended with status %s: restarting it", self._child.returncode)
        restarts_s.append(now_s)
        self._stop()
        self._start()

    def _start(self) -> list[GpuInfo]:
        self._lifeline, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # In a session of its own, so that Ctrl-C leaves it there to put the limits back.
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "dynapower.gpu.nvml_child", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            return sorted(self._discover(), key=lambda info: info.index)
        except GpuError:
            self._stop()
            raise

    def _discover(self) -> list[GpuInfo]:
        self._lifeline.settimeout(START_S)
        found = []
        while True:
            try:
                raw, descriptors, _, _ = socket.recv_fds(self._lifeline, _MOST_BYTES, 1)
            except OSError as error:
                raise GpuError("NVML hangs as it starts. Check `nvidia-smi`") from error
            message = _parse(raw)
            if "gpu" in message:
                info = GpuInfo(**_with_tuples(message["gpu"]))
                self._channels[info.uuid] = socket.socket(fileno=descriptors[0])
                found.append(info)
            elif "warning" in message:
                log.warning("%s", message["warning"])
            else:
                return found

    def _stop(self) -> None:
        for channel in (self._lifeline, *self._channels.values()):
            channel.close()
        self._channels = {}
        self._child.kill()
        # A process that is stuck in the driver cannot be killed.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(1)


class NvmlGpu:
    def __init__(self, nvml: Nvml, info: GpuInfo) -> None:
        self._nvml, self.info = nvml, info
        self._owes_answer: socket.socket | None = None

    def read(self) -> Reading:
        return Reading(**_with_tuples(self._call("read", None)))

    def set_limit(self, watts: float) -> None:
        self._call("set_limit", watts)

    def set_clock_ceiling(self, mhz: int | None) -> None:
        self._call("set_clock_ceiling", mhz)

    def _call(self, call: str, value: float | None) -> dict[str, Any]:
        channel = self._nvml.channel(self.info.uuid)
        try:
            if self._owes_answer is channel:
                # Nothing is queued behind a stuck call: it could take effect at any later time.
                channel.settimeout(0)
                channel.recv(_MOST_BYTES)
            channel.settimeout(CALL_S)
            self._owes_answer = channel
            channel.send(json.dumps([call, value]).encode())
            raw = channel.recv(_MOST_BYTES)
        except (TimeoutError, BlockingIOError) as error:
            raise GpuError(f"the GPU has not answered within {CALL_S:g} s") from error
        except OSError as error:
            raise GpuError("the NVML process has ended") from error
        self._owes_answer = None
        return _parse(raw)


def _parse(raw: bytes) -> dict[str, Any]:
    if not raw:
        raise GpuError("the NVML process has ended")
    message: dict[str, Any] = json.loads(raw)
    if "error" in message:
        raise (GpuRefusal if message.get("is_refusal") else GpuError)(message["error"])
    return message


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }
