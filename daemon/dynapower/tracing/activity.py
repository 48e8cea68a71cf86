"""CUPTI's kernel records, through cupti-python. Once on, they stay on: disabling can deadlock."""

import ctypes
import os
import sys
from importlib import import_module
from itertools import repeat
from pathlib import Path
from typing import Any

from dynapower.defaults import PROBE
from dynapower.errors import DynaPowerError
from dynapower.tracing.driver import loaded, uuid_of
from dynapower.tracing.layout import Reason
from dynapower.tracing.tally import Tally

INJECTION = "CUDA_INJECTION64_PATH"
# CUPTI holds a buffer back while it has an unfinished record, so small ones arrive sooner.
BUFFER_BYTES = 64 * 1024
_OLDER_CUPTIS = ("libcupti.so.12", "libcupti.so.11.8")


class CannotTrace(DynaPowerError):
    """`reason` is for the daemon, and `why` for the job's owner."""

    def __init__(self, reason: Reason, why: str) -> None:
        super().__init__(why)
        self.reason = reason


def has_probe() -> bool:
    """Whether the C probe is in this process, or will be once CUDA starts."""
    if os.fsencode(f"/{PROBE.name}") in Path("/proc/self/maps").read_bytes():
        return True
    path = os.environ.get(INJECTION, "")
    # In a container, the variable may name a file that is not there.
    return path.endswith(f"/{PROBE.name}") and os.access(path, os.R_OK) and not uuid_of(0)


class Activity:
    """One for each process. Making it switches tracing on, or raises CannotTrace."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        # With none, records are thrown away unread.
        self.tally: Tally | None = None
        self.buffers_read = 0
        _check_surroundings()
        try:
            self._cupti: Any = import_module("cupti.cupti")
        except ImportError as error:
            cure = "Install DynaPower with its `cupti` extra"
            why = f"cupti-python is not usable ({error}). {cure}"
            raise CannotTrace(Reason.NO_CUPTI, why) from error
        try:
            self._switch_on()
        except CannotTrace:
            raise
        except Exception as error:
            raise CannotTrace(Reason.REFUSED, f"CUPTI refused to trace: {error}") from error

    def flush(self) -> int:
        """Has finished records delivered. Gives the number that CUPTI has dropped."""
        self._cupti.activity_flush_all(0)
        dropped = ctypes.c_size_t()
        self._cupti.activity_get_num_dropped_records(0, 0, ctypes.addressof(dropped))
        return dropped.value

    def check_alone(self) -> None:
        """Subscribing finds a profiler that is there. Leaving at once lets a later one in."""
        cupti = self._cupti
        try:
            cupti.unsubscribe(cupti.subscribe(_ignore, None))
        except cupti.cuptiError as error:
            if error.status == cupti.Result.ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED:
                raise CannotTrace(
                    Reason.OTHER_TOOL, "a profiler or debugger is using CUPTI"
                ) from error
            raise

    def _switch_on(self) -> None:
        self.check_alone()
        _check_release()
        # This one runs on the job's threads. With no Python frame, Ctrl-C cannot make it fail.
        lend_buffer = repeat((BUFFER_BYTES, 0)).__next__
        # cupti-python does not promise to keep them alive.
        self._callbacks = (lend_buffer, self._read_buffer)
        self._cupti.activity_register_callbacks(*self._callbacks)
        # The plain KERNEL kind would make the GPU run one kernel at a time.
        self._cupti.activity_enable(self._cupti.ActivityKind.CONCURRENT_KERNEL)

    def _read_buffer(self, records: list[Any]) -> None:
        self.buffers_read += 1
        # A forked child may have inherited a held lock.
        if (tally := self.tally) and os.getpid() == self.pid:
            tally.add(records)


def check_torch_profiler() -> None:
    """It may finalise CUPTI as it ends, which would crash a flush: so we stop as it starts."""
    if getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False):
        raise CannotTrace(Reason.OTHER_TOOL, "PyTorch's profiler is running")


def _check_surroundings() -> None:
    check_torch_profiler()
    injected = os.environ.get(INJECTION)
    if injected and not injected.endswith(f"/{PROBE.name}"):
        raise CannotTrace(Reason.OTHER_TOOL, f"{INJECTION} names another tool")
    if any(map(loaded, _OLDER_CUPTIS)):
        why = "the program uses a CUPTI older than 13, and cupti-python would load a second one"
        raise CannotTrace(Reason.UNKNOWN_CUPTI, why)
    pipes = os.environ.get("CUDA_MPS_PIPE_DIRECTORY") or "/tmp/nvidia-mps"
    if os.access(Path(pipes, "control"), os.F_OK):
        raise CannotTrace(Reason.MPS, "it may run under MPS, where tracing can hang a kernel")


def _check_release() -> None:
    """cupti-python has no call for the version, but has loaded the library by now."""
    library, version = loaded("libcupti.so.13"), ctypes.c_uint32()
    if library and not library.cuptiGetVersion(ctypes.byref(version)) and version.value == 130000:
        why = "the first release of CUPTI 13.0 can crash in a flush. Install a later one"
        raise CannotTrace(Reason.FAULTY_CUPTI, why)


def _ignore(*_: object) -> None:
    """No callback is ever enabled for our subscription."""
