"""Prints what CUDA sees, as JSON. Given a libcupti's path, that library's version too."""

import ctypes
import json
import sys
import uuid

cuda = ctypes.CDLL("libcuda.so.1")
if result := cuda.cuInit(0):
    sys.exit(f"cuInit failed with {result}")
version, device, raw = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
cuda.cuDriverGetVersion(ctypes.byref(version))
seen = {"cuda": version.value, "uuids": []}
while not cuda.cuDeviceGet(ctypes.byref(device), len(seen["uuids"])):
    cuda.cuDeviceGetUuid_v2(raw, device)
    seen["uuids"].append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
if sys.argv[1:] and not ctypes.CDLL(sys.argv[1]).cuptiGetVersion(ctypes.byref(version)):
    seen["cupti"] = version.value
print(json.dumps(seen))
