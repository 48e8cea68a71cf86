"""Turns any bytes into a job that misbehaves, and runs it from the decoder through the governor."""

import math
import random
import struct
from dataclasses import astuple

from dynapower.control import account
from dynapower.control.decision import Observation
from dynapower.control.governor import Conditions, Governor
from dynapower.control.planner import Goal
from dynapower.kernels import wire
from dynapower.kernels.inbox import Inbox
from dynapower.kernels.mix import Mix
from dynapower.kernels.names import NamePool
from dynapower.models.ladder import Ladder
from dynapower.node.node import NEWEST_RECORD_S, OLDEST_RECORD_S
from dynapower.records.store import ModelStore

START_S, TICK_S, FLOOR_W, CEILING_W = 1.8e9, 0.2, 200, 700
NAMES = [b"", b"ncclKernel", b"(pause)", b"(other kernels)", b"\xff" * 511, b"ncc" * 170]
NAMES += [b"kernel %d" % number for number in range(250)]
# A stretch is this many bytes: each picks one of the values below.
STRETCH_BYTES = 10
_TICKS = (1, 2, 3, 5, 12, 25, 60)
_ROWS = (1, 1, 2, 5, 0, 40)
_LAUNCHES = (100, 100, 1, 10**5, 10**7, 2**32 - 1)
_BUSY_NS = (10**8, 2 * 10**7, 0, 1000, 10**11, 10**12, 2**64 - 1)
_LATE_S = (0, 0, 0, 0, 0.19, 3, 59, -0.99)
_SPAN_S = (TICK_S, TICK_S, TICK_S, 0, 7, START_S / 2)


def message(kind, body):
    return struct.pack("=IHH", wire.MAGIC, wire.VERSION, kind) + body


class Victim:
    """What the node does with one GPU's messages, in virtual time."""

    def __init__(self, library=None, has_peers=False):
        self.now_s, self.limit_w, self.inbox = START_S, CEILING_W, Inbox()
        ladder = Ladder(FLOOR_W, CEILING_W, has_peers=has_peers)
        self.governor = Governor(START_S, Goal(0.05), ladder, Conditions("job", 2e-6), library)
        self._pool, self._decoders = NamePool(), {}

    def send(self, sender, raw):
        if sender not in self._decoders:
            self._decoders[sender] = wire.Decoder(self._pool)
            self._decoders[sender].decode(message(wire.NAMES, b"\0".join(NAMES) + b"\0"))
        try:
            got = self._decoders[sender].decode(raw)
        except wire.WireError:
            self._decoders.pop(sender).close()
            return
        oldest_s = self.now_s - OLDEST_RECORD_S
        if isinstance(got, wire.Batch) and oldest_s < got.end_s < self.now_s + NEWEST_RECORD_S:
            mix = Mix(max(got.start_s, oldest_s), got.end_s, got.usage)
            self.inbox.add(sender, mix, not got.lost, self.now_s)

    def batch(self, rows, late_s=0.0, span_s=TICK_S, lost=0):
        end_ns = round((self.now_s - late_s) * 1e9)
        head = struct.pack("=16sQQII", b"", end_ns - round(span_s * 1e9), end_ns, lost, len(rows))
        return message(wire.BATCH, head + b"".join(struct.pack("=IIIIQ", *row) for row in rows))

    def tick(self):
        clock_mhz = 1980 * (self.limit_w / CEILING_W) ** 0.4
        seen = Observation(self.now_s, self.limit_w, clock_mhz, self.inbox.take(self.now_s))
        self.limit_w = self.governor.step(seen).limit_w or CEILING_W
        assert FLOOR_W <= self.limit_w <= CEILING_W
        self.now_s += TICK_S

    def finish(self):
        """All that reaches the job's summary and the store must be a number."""
        estimate, lessons = account.estimate(self.governor.ledgers()), self.governor.lessons()
        numbers = [*astuple(estimate), estimate.saving, estimate.slowdown] if estimate else []
        for lesson in lessons:
            numbers += [value or 0 for point in lesson.phase.response.points for value in point]
            numbers += [value for model in lesson.kernels for value in astuple(model)[1:4]]
        assert all(map(math.isfinite, numbers))
        return lessons


def play(script):
    """Runs it twice, the second time on the models that it left. Gives the lowest limit set."""
    lowest_w = CEILING_W
    with ModelStore.in_memory() as store:
        for _ in range(2):
            victim = Victim(store.library("gpu"), has_peers=len(script) % 2 == 1)
            for at in range(0, len(script) - STRETCH_BYTES + 1, STRETCH_BYTES):
                lowest_w = min(lowest_w, _stretch(victim, script[at : at + STRETCH_BYTES]))
            if not (lessons := victim.finish()):
                break
            store.learn("gpu", lessons)
    return lowest_w


def _stretch(victim, picks):
    tables = (_TICKS, _ROWS, _LAUNCHES, _BUSY_NS, _LATE_S, _SPAN_S, range(4), range(16), range(8))
    ticks, count, launches, busy_ns, late_s, span_s, sender, first, twist = (
        table[pick % len(table)] for table, pick in zip(tables, picks, strict=False)
    )
    draw, period, lowest_w = random.Random(bytes(picks)), 1 + picks[-1] % 16, CEILING_W
    for tick in range(ticks):
        rows = [(first + row, 1, 1, launches, busy_ns) for row in range(count)]
        if twist == 1:  # dynamic shapes
            rows = [(name, draw.getrandbits(32), *rest) for name, _, *rest in rows]
        elif twist == 2 and tick % period == 0:  # iterations
            rows.append((100, 1, 1, draw.choice(_LAUNCHES), draw.choice(_BUSY_NS)))
        elif twist == 3 and victim.limit_w < CEILING_W:  # a wild answer to any limit
            rows = [(*row[:3], _LAUNCHES[period % 6], _BUSY_NS[period % 7]) for row in rows]
        raw = bytearray(victim.batch(rows, late_s, span_s, lost=twist == 4 and tick % period == 0))
        if twist == 5:
            raw[draw.randrange(len(raw))] = draw.getrandbits(8)
        if twist != 6 or tick % period == 0:
            victim.send(sender and sender + tick * (twist == 7) % 5, bytes(raw))
        victim.tick()
        lowest_w = min(lowest_w, victim.limit_w)
    return lowest_w
