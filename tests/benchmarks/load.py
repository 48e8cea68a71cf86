"""Jobs for the daemon's benchmark: they send what the probe would, and run no kernels."""

import contextlib
import hashlib
import os
import socket
import struct
import time

import numpy as np

from dynapower.kernels import wire
from dynapower.kernels.mix import summed
from dynapower.sim.timelines import SLICE_S
from tests.standins.rig import IDLE_W

BATCH_S, DRAW_W, TOP_MHZ = 0.2, 580, 1980
ROW = np.dtype([*((f, "u4") for f in ("name", "blocks", "threads", "launches")), ("busy", "u8")])


def message(kind, body):
    return struct.pack("=IHH", wire.MAGIC, wire.VERSION, kind) + body


def batch_message(gpu, start_s, end_s, rows):
    times_ns = round(start_s * 1e9), round(end_s * 1e9)
    head = struct.pack("=16sQQII", bytes(gpu.uuid_bytes), *times_ns, 0, len(rows))
    return message(wire.BATCH, head + rows.tobytes())


def connect(path, names):
    probe = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    probe.connect(str(path))
    for at in range(0, len(names), 100):
        probe.send(message(wire.NAMES, b"\0".join(names[at : at + 100]) + b"\0"))
    return probe


def as_the_probe_sends(name):
    raw = name.encode()
    return (
        raw if len(raw) < 495 else raw[:494] + b"#" + hashlib.sha256(raw).hexdigest()[:16].encode()
    )


def evened(slices):
    """The same kernels and shares with no iterations, so that every batch has every kernel."""
    return [{kernel: (1, seconds / len(slices)) for kernel, (_, seconds) in summed(slices).items()}]


class Work:
    """A timeline in a loop, with its launches scaled to `per_second`."""

    def __init__(self, slices, per_second, sensitivity, tag=""):
        self.sensitivity = sensitivity
        self.kernels = list(dict.fromkeys(kernel for usage in slices for kernel in usage))
        self.names = [as_the_probe_sends(tag + kernel.name) for kernel in self.kernels]
        used = np.array([[usage.get(k, (0, 0)) for k in self.kernels] for usage in slices])
        launches = used[..., 0] * per_second * len(slices) * SLICE_S / used[..., 0].sum()
        self._mean_ns = 1e9 * used[..., 1].sum(axis=0) / launches.sum(axis=0)
        self._launches, self._before = launches, launches.cumsum(axis=0) - launches
        self._done_s = 0.0

    def advance(self, seconds, speed):
        """Each kernel's launches and busy nanoseconds."""
        before = self._launched()
        self._done_s += seconds * speed
        launches = self._launched() - before
        return launches, launches * self._mean_ns / speed

    def _launched(self):
        laps, at = divmod(self._done_s / SLICE_S, len(self._launches))
        within = self._before[int(at)] + at % 1 * self._launches[int(at)]
        return np.floor(laps * (self._before[-1] + self._launches[-1]) + within + 1e-6)


class Job:
    """Runs one of its works at a time on a stand-in GPU, as fast as the limit lets it."""

    def __init__(self, gpu, works, path, ranks=1):
        self.gpu, self._works, self.unsent = gpu, works, 0
        names = list(dict.fromkeys(name for work in works for name in work.names))
        self._probes = [connect(path, names) for _ in range(ranks)]
        self._rows = [
            np.array(
                [(names.index(n), *k[1:], 0, 0) for n, k in zip(w.names, w.kernels, strict=True)],
                ROW,
            )
            for w in works
        ]

    def run(self, turn, end_s):
        """Sends the batch that ends at `end_s`, and gives the time just before it went."""
        gpu, work, rows = self.gpu, self._works[turn], self._rows[turn]
        clock = min(1, (gpu.limit_w - IDLE_W) / (DRAW_W - IDLE_W)) ** (1 / 3)
        gpu.power_w, gpu.clock_mhz = min(gpu.limit_w, DRAW_W), TOP_MHZ * clock
        gpu.busy_until_s = end_s + 1
        gpu.above_idle_j += (gpu.power_w - IDLE_W) * BATCH_S
        speed = 1 / (1 + work.sensitivity * (1 / clock - 1))
        rows["launches"], rows["busy"] = work.advance(BATCH_S, speed)
        batch = batch_message(gpu, end_s - BATCH_S, end_s, rows[rows["launches"] > 0])
        sent_s = time.time()
        for probe in self._probes:
            try:
                probe.send(batch, socket.MSG_DONTWAIT)
            except BlockingIOError:
                self.unsent += 1
        return sent_s

    def close(self):
        for probe in self._probes:
            probe.close()


def flood(uid, gpu, path):
    """As another user: full tables of names, full batches of new kernels, and new connections."""
    draw, probes = np.random.default_rng(0), []
    os.setuid(uid)
    rows = np.ones(wire.MOST_ROWS, ROW)
    while True:
        gpu.busy_until_s, gpu.power_w, gpu.clock_mhz = time.time() + 5, DRAW_W, TOP_MHZ
        with contextlib.suppress(OSError):
            if len(probes) < 8:
                names = [draw.bytes(255).hex().encode() for _ in range(wire.MOST_NAMES)]
                probes.append(connect(path, names))
            for _ in range(20):
                connect(path, []).close()
        for probe in list(probes):
            rows["name"], rows["blocks"] = draw.integers(0, wire.MOST_NAMES, (2, len(rows)))
            rows["busy"] = 1e5 * draw.random(len(rows)) ** 20
            try:
                probe.send(batch_message(gpu, time.time() - BATCH_S, time.time(), rows))
            except OSError:
                probes.remove(probe)
        time.sleep(0.002)
