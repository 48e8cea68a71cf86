"""The process that calls NVML, with a thread and a socket for each GPU.

On the socket that it is given, it sends one marshalled message for each GPU, with that GPU's socket
attached, and then an empty one. It ends when the daemon closes that socket or dies.
"""

import contextlib
import marshal
import os
import socket
import sys
import threading
from dataclasses import asdict
from typing import Any

import pynvml as nvml

from dynapower.gpu.interface import GpuError
from dynapower.gpu.nvml_device import NvmlDevice

# A GPU that has not answered by then is left out, so that the others can be served.
DISCOVERY_S = 15.0
_REFUSALS = (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_NO_PERMISSION)
_CURES = {
    nvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "no NVIDIA driver was found: libnvidia-ml.so.1 is missing. Install the driver, or try "
        "`dynapower demo`, which needs no GPU"
    ),
    nvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded. Check `nvidia-smi`",
    nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "the NVIDIA library and kernel module differ in version. Reboot, or reload the driver"
    ),
    nvml.NVML_ERROR_NO_PERMISSION: "NVML denied permission. Run as root",
}


def main() -> None:
    parent = socket.socket(fileno=int(sys.argv[1]))
    try:
        nvml.nvmlInit()
        count = nvml.nvmlDeviceGetCount()
    except nvml.NVMLError as error:
        _send(parent, {"error": _explain(error)})
        return
    reported = threading.Barrier(count + 1)
    for index in range(count):
        threading.Thread(target=_serve, args=(index, parent, reported), daemon=True).start()
    try:
        reported.wait(DISCOVERY_S)
    except threading.BrokenBarrierError:
        _send(parent, {"warning": f"a GPU did not answer within {DISCOVERY_S:g} s"})
    _send(parent, {})
    parent.recv(1)
    os._exit(0)  # a thread may be stuck in the driver


def _serve(index: int, parent: socket.socket, reported: threading.Barrier) -> None:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    device = None
    try:
        device = NvmlDevice(index)
        socket.send_fds(parent, [marshal.dumps({"gpu": asdict(device.info)})], [theirs.fileno()])
    except nvml.NVMLError as error:
        _send(parent, {"warning": f"GPU {index} is left out: {_explain(error)}"})
    theirs.close()
    with contextlib.suppress(threading.BrokenBarrierError):
        reported.wait()
    with contextlib.suppress(OSError):
        while device and (request := ours.recv(1024)):
            _send(ours, _answer(device, *marshal.loads(request)))


def _answer(device: NvmlDevice, call: str, value: Any) -> dict[str, Any]:
    try:
        if call == "read":
            return {"reading": tuple(device.read())}
        if call == "set_limit":
            device.set_limit(value)
        else:
            device.set_clock_ceiling(value)
    except nvml.NVMLError as error:
        return {"error": _explain(error), "is_refusal": error.value in _REFUSALS}
    except GpuError as error:
        return {"error": str(error)}
    return {}


def _explain(error: nvml.NVMLError) -> str:
    return _CURES.get(error.value) or f"NVML error {error.value}: {error}"


def _send(channel: socket.socket, message: dict[str, Any]) -> None:
    channel.send(marshal.dumps(message))


if __name__ == "__main__":
    main()
