"""A test's hold on the node that the stand-ins simulate. The layout is that of state.h."""

import ctypes
import mmap
import os
import time
import uuid

IDLE_W, SITE_LIMIT_W = 80, 600
LACKS_POWER, LACKS_ENERGY, LACKS_LIMITS, LACKS_TEMPERATURE = 1, 2, 4, 8
HEALTHY, LOST, HUNG, IGNORES_WRITES, REFUSES_WRITES = range(5)
# By NVML index. No two of index, minor number and Slurm's position agree for any GPU.
MINORS, POSITIONS = (2, 3, 0, 1), (3, 2, 1, 0)


def _fields(kind, names):
    return [(name, kind) for name in names.split()]


class StandInGpu(ctypes.Structure):
    _fields_ = (
        ("uuid_bytes", ctypes.c_uint8 * 16),
        *_fields(ctypes.c_uint32, "minor cuda_ordinal min_mw max_mw limit_mw ceiling_mhz"),
        *_fields(ctypes.c_uint32, "lacking fault is_mig writes"),
        *_fields(ctypes.c_uint32, "firmware_mw temperature_c is_persistent earlier_mw"),
        *_fields(ctypes.c_double, "set_s busy_until_s power_w clock_mhz above_idle_j"),
    )

    @property
    def uuid(self):
        return f"GPU-{uuid.UUID(bytes=bytes(self.uuid_bytes))}"

    @property
    def limit_w(self):
        return self.limit_mw / 1000


class _Node(ctypes.Structure):
    _fields_ = (
        *_fields(ctypes.c_uint32, "gpu_count root_uid cupti_version has_profiler driver_loads"),
        *_fields(ctypes.c_double, "booted_s settle_s"),
        ("gpus", StandInGpu * 8),
    )


class Rig:
    """Four GPUs with a range of 200 to 700 W, which the site has set to 600 W. Rigs with
    different names have different UUIDs."""

    def __init__(self, libraries, folder, name="stand-in"):
        self.state = path = folder / "standin.state"
        path.write_bytes(bytes(ctypes.sizeof(_Node)))
        users = folder / "standin.state.users"
        users.touch()
        for each in (path, users):
            each.chmod(0o666)
        with path.open("r+b") as file:
            self.node = _Node.from_buffer(mmap.mmap(file.fileno(), 0))
        self.node.gpu_count, self.node.root_uid = len(MINORS), os.geteuid()
        self.node.booted_s = time.time() - 1000
        self.gpus = self.node.gpus[: len(MINORS)]
        for index, gpu in enumerate(self.gpus):
            gpu.uuid_bytes[:] = uuid.uuid5(uuid.NAMESPACE_OID, f"{name} {index}").bytes
            gpu.minor, gpu.cuda_ordinal = MINORS[index], POSITIONS[index]
            gpu.min_mw, gpu.max_mw, gpu.limit_mw = 200_000, 700_000, SITE_LIMIT_W * 1000
            gpu.is_persistent = True
        self.replay = str(libraries / "replay")
        self.environment = {"LD_LIBRARY_PATH": str(libraries), "STANDIN_STATE": str(path)}

    def at_position(self, position):
        return self.gpus[POSITIONS.index(position)]

    def reload_driver(self):
        """Every setting and counter starts afresh, and NVML's old handles stop working."""
        self.node.driver_loads += 1
        self.node.booted_s = time.time()
        for gpu in self.gpus:
            gpu.limit_mw, gpu.ceiling_mhz, gpu.above_idle_j = gpu.max_mw, 0, 0

    @property
    def limits_w(self):
        return [gpu.limit_w for gpu in self.gpus]


def step(name, seconds, draw_w=580, sensitivity=0.9, kernel_us=500):
    """An argument for `replay`: one kernel, over and over, for that long when unslowed."""
    return f"{name}:{round(seconds * 1e6 / kernel_us)}:{kernel_us}:{draw_w}:{sensitivity}"


def sweep_csv(kernels, gpu="Stand-in H100"):
    """What timing each (name, draw, sensitivity) on the stand-in at each limit would give."""
    lines = ["workload,gpu,power_limit_w,time_s,power_w,sm_clock_mhz"]
    for name, draw_w, sensitivity in kernels:
        for limit_w in range(200, 701, 50):
            clock = min(1, (limit_w - IDLE_W) / (draw_w - IDLE_W)) ** (1 / 3)
            time_s = 10 * (1 + sensitivity * (1 / clock - 1))
            lines.append(f"{name},{gpu},{limit_w},{time_s},{min(limit_w, draw_w)},{1980 * clock}")
    return "\n".join(lines) + "\n"
