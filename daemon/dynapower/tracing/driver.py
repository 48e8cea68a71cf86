"""Asks the CUDA driver which GPU is which. It never starts CUDA: that would break a later fork."""

import ctypes
import os
from itertools import count, takewhile


def loaded(library: str) -> ctypes.CDLL | None:
    """The process's own copy, if it has one."""
    try:
        return ctypes.CDLL(library, os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return None


def uuid_of(ordinal: int) -> bytes:
    """Empty if CUDA has not started, or has no such device. Not for use in CUPTI's callbacks."""
    cuda = loaded("libcuda.so.1")
    device, uuid = ctypes.c_int(), ctypes.create_string_buffer(16)
    if cuda is None or cuda.cuDeviceGet(ctypes.byref(device), ordinal):
        return b""
    return b"" if cuda.cuDeviceGetUuid_v2(uuid, device) else uuid.raw


def visible_uuids() -> list[bytes]:
    return list(takewhile(bool, map(uuid_of, count())))
