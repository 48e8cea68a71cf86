"""The model store: for each GPU model, its kernels and phases."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterable
from dataclasses import astuple, dataclass

from dynapower.kernels.mix import Kernel
from dynapower.models.entries import KernelModel, Lesson, PhaseModel
from dynapower.models.predict import SAME_PHASE, likeness
from dynapower.models.response import Point, Response
from dynapower.records.database import Database

STORE_FILE = "models.db"
# Beyond this many learned phases, the oldest go. Imported ones stay.
MOST_LEARNED_PHASES = 2000
# A lookup weighs this many phases at most.
MOST_RELATED_PHASES = 16
# Work that could not afford tracing gets another chance after this long.
UNTRACED_FOR_S = 30 * 86400

_KERNEL = "name, blocks, threads, sensitivity, sensitivity_sd, draw_w, source, observed_s"
_THIS_KERNEL = "(gpu, name, blocks, threads) = (?, ?, ?, ?)"
_REPLACEABLE = "(source = 'learned' OR ? = 'imported')"


class ModelStore(Database):
    WHAT = "model store"
    APPLICATION_ID = 0x44504D53
    VERSION = 1
    SCHEMA = """
        CREATE TABLE kernels (
            gpu TEXT, name TEXT, blocks INTEGER, threads INTEGER, sensitivity REAL,
            sensitivity_sd REAL, draw_w REAL, source TEXT, observed_s REAL,
            PRIMARY KEY (gpu, name, blocks, threads));
        CREATE TABLE phases (
            id INTEGER PRIMARY KEY AUTOINCREMENT, gpu TEXT, name TEXT, knob TEXT, points TEXT,
            source TEXT, observed_s REAL, UNIQUE (gpu, name));
        CREATE TABLE phase_kernels (
            phase INTEGER REFERENCES phases ON DELETE CASCADE, name TEXT, blocks INTEGER,
            threads INTEGER, share REAL);
        CREATE INDEX phase_kernels_by_phase ON phase_kernels (phase);
        CREATE INDEX phase_kernels_by_kernel ON phase_kernels (name, blocks, threads);
        CREATE TABLE untraced (uid INTEGER, work TEXT, since_s REAL, PRIMARY KEY (uid, work))
    """

    def library(self, gpu: str) -> "StoredLibrary":
        return StoredLibrary(self, gpu)

    def gpus(self) -> list[str]:
        with self.reading() as db:
            rows = db.execute("SELECT gpu FROM phases UNION SELECT gpu FROM kernels ORDER BY 1")
            return [gpu for (gpu,) in rows]

    def put(self, gpu: str, phases: Iterable[PhaseModel], kernels: Iterable[KernelModel]) -> None:
        """Replaces entries of the same name, except that learning never replaces an import."""
        with self.writing() as db:
            for model in kernels:
                db.execute(
                    f"DELETE FROM kernels WHERE {_THIS_KERNEL} AND {_REPLACEABLE}",
                    (gpu, *model.kernel, model.source),
                )
                db.execute(
                    "INSERT OR IGNORE INTO kernels VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (gpu, *model.kernel, *astuple(model)[1:]),
                )
            for phase in phases:
                _put_phase(db, gpu, phase)

    def learn(self, gpu: str, lessons: Iterable[Lesson]) -> None:
        """A lesson replaces the learned phase that it started from."""
        library = self.library(gpu)
        for lesson in lessons:
            shares = lesson.phase.shares
            with self.writing() as db:
                for older in library.phases_with(shares):
                    if older.source == "learned" and likeness(shares, older) >= SAME_PHASE:
                        _forget(db, "gpu = ? AND name = ?", (gpu, older.name))
                self.put(gpu, [lesson.phase], lesson.kernels)
                oldest = "SELECT id FROM phases WHERE source = 'learned' ORDER BY id DESC"
                _forget(db, f"id IN ({oldest} LIMIT -1 OFFSET ?)", (MOST_LEARNED_PHASES,))

    def mark_untraced(self, uid: int, work: str) -> None:
        with self.writing() as db:
            db.execute("DELETE FROM untraced WHERE since_s < ?", (time.time() - UNTRACED_FOR_S,))
            db.execute("REPLACE INTO untraced VALUES (?, ?, ?)", (uid, work, time.time()))

    def is_untraced(self, uid: int, work: str) -> bool:
        with self.reading() as db:
            query = "SELECT 1 FROM untraced WHERE uid = ? AND work = ? AND since_s > ?"
            return bool(db.execute(query, (uid, work, time.time() - UNTRACED_FOR_S)).fetchone())


@dataclass(frozen=True)
class StoredLibrary:
    store: ModelStore
    gpu: str

    def kernels(self, wanted: Collection[Kernel]) -> dict[Kernel, KernelModel]:
        query = (
            f"SELECT {_KERNEL} FROM kernels WHERE gpu = ? AND name = ? "
            "AND (blocks, threads) IN (VALUES (?, ?), (0, 0)) ORDER BY blocks DESC"
        )
        with self.store.reading() as db:
            rows = {kernel: db.execute(query, (self.gpu, *kernel)).fetchone() for kernel in wanted}
        return {kernel: KernelModel(Kernel(*r[:3]), *r[3:]) for kernel, r in rows.items() if r}

    def phases_with(self, wanted: Collection[Kernel]) -> list[PhaseModel]:
        query = (
            "SELECT phase, share FROM phase_kernels CROSS JOIN phases ON id = phase WHERE gpu = ? "
            "AND phase_kernels.name = ? AND blocks = ? AND threads = ?"
        )
        weights: dict[int, float] = {}
        with self.store.reading() as db:
            for kernel in {*wanted, *(kernel.any_size() for kernel in wanted)}:
                for phase_id, share in db.execute(query, (self.gpu, *kernel)):
                    weights[phase_id] = weights.get(phase_id, 0.0) + share
            closest = sorted(weights, key=lambda i: (-weights[i], -i))[:MOST_RELATED_PHASES]
            return [phase for each in closest for phase in _phases(db, "id = ?", each)]

    def all_phases(self) -> list[PhaseModel]:
        with self.store.reading() as db:
            return _phases(db, "gpu = ? ORDER BY name", self.gpu)

    def all_kernels(self) -> list[KernelModel]:
        with self.store.reading() as db:
            query = f"SELECT {_KERNEL} FROM kernels WHERE gpu = ? ORDER BY 1, 2, 3"
            return [KernelModel(Kernel(*r[:3]), *r[3:]) for r in db.execute(query, (self.gpu,))]


def _put_phase(db: sqlite3.Connection, gpu: str, phase: PhaseModel) -> None:
    replaceable = f"gpu = ? AND name = ? AND {_REPLACEABLE}"
    db.execute(f"DELETE FROM phases WHERE {replaceable}", (gpu, phase.name, phase.source))
    response = phase.response
    added = db.execute(
        "INSERT OR IGNORE INTO phases VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        (
            gpu,
            phase.name,
            response.knob,
            json.dumps(response.points),
            phase.source,
            phase.observed_s,
        ),
    )
    if added.rowcount:
        rows = [(added.lastrowid, *kernel, share) for kernel, share in phase.shares.items()]
        db.executemany("INSERT INTO phase_kernels VALUES (?, ?, ?, ?, ?)", rows)


def _phases(db: sqlite3.Connection, where: str, value: object) -> list[PhaseModel]:
    phases = []
    query = f"SELECT id, name, knob, points, source, observed_s FROM phases WHERE {where}"
    for phase_id, name, knob, points, source, observed_s in db.execute(query, (value,)).fetchall():
        members = "SELECT name, blocks, threads, share FROM phase_kernels WHERE phase = ?"
        shares = {Kernel(*row[:3]): row[3] for row in db.execute(members, (phase_id,))}
        response = Response(tuple(Point(*point) for point in json.loads(points)), knob)
        phases.append(PhaseModel(name, shares, response, source, observed_s))
    return phases


def _forget(db: sqlite3.Connection, where: str, values: tuple[object, ...]) -> None:
    """Removes phases, and the learned kernels that no other phase holds."""
    kernels = db.execute(
        "SELECT gpu, held.name, blocks, threads FROM (SELECT id, gpu FROM phases "
        f"WHERE {where}) JOIN phase_kernels AS held ON phase = id",
        values,
    ).fetchall()
    db.execute(f"DELETE FROM phases WHERE {where}", values)
    db.executemany(
        f"DELETE FROM kernels WHERE {_THIS_KERNEL} AND source = 'learned' AND NOT EXISTS (SELECT 1 "
        "FROM phase_kernels AS held CROSS JOIN phases ON id = phase "
        "WHERE (gpu, held.name, blocks, threads) = (?, ?, ?, ?))",
        [(*kernel, *kernel) for kernel in kernels],
    )
