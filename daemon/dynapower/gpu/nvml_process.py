"""One child process that calls NVML, from the daemon's side."""

import contextlib
import marshal
import socket
import subprocess
import sys
from typing import Any

from dynapower.gpu.interface import GpuError, GpuInfo, GpuRefusal

START_S = 30.0
MOST_BYTES = 65536


class NvmlProcess:
    def __init__(self) -> None:
        self.channels: dict[str, socket.socket] = {}
        self.warnings: list[str] = []
        self._lifeline, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # In a session of its own, so that Ctrl-C leaves it there to put the limits back.
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", "dynapower.gpu.nvml_child", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self.child.poll() is None

    def discover(self) -> list[GpuInfo]:
        found: list[GpuInfo] = []
        while True:
            try:
                self._lifeline.settimeout(START_S)
                raw, descriptors, _, _ = socket.recv_fds(self._lifeline, MOST_BYTES, 1)
            except OSError as error:
                raise GpuError("NVML hangs as it starts. Check `nvidia-smi`") from error
            message = parse(raw)
            if "gpu" in message:
                found.append(GpuInfo(**message["gpu"]))
                self.channels[found[-1].uuid] = socket.socket(fileno=descriptors[0])
            elif "warning" in message:
                self.warnings.append(message["warning"])
            else:
                return sorted(found, key=lambda info: info.index)

    def stop(self) -> None:
        for channel in (self._lifeline, *self.channels.values()):
            # Unlike closing, this wakes a thread that waits on it.
            with contextlib.suppress(OSError):
                channel.shutdown(socket.SHUT_RDWR)
            channel.close()
        self.child.kill()
        # A process that is stuck in the driver cannot be killed.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(1)


def parse(raw: bytes) -> dict[str, Any]:
    if not raw:
        raise GpuError("the NVML process has ended")
    message: dict[str, Any] = marshal.loads(raw)
    if "error" in message:
        raise (GpuRefusal if message.get("is_refusal") else GpuError)(message["error"])
    return message
