"""The node's GPUs and the life of its jobs. Thread-safe; no call waits long for a GPU."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import Gpu
from dynapower.kernels.mix import Mix
from dynapower.kernels.wire import Batch, StoodDown
from dynapower.node.clock import Clock
from dynapower.node.gpu_order import SlurmGpus
from dynapower.node.job import Account, Job
from dynapower.node.process import started_at
from dynapower.node.station import GpuStatus, Station
from dynapower.node.steering import Terms
from dynapower.node.summary import summary
from dynapower.node.tenancy import Tenancy
from dynapower.node.worker import Worker
from dynapower.policy.config import Config
from dynapower.policy.matching import JobFacts, choose
from dynapower.records.database import RecordsError
from dynapower.records.journal import Journal
from dynapower.records.store import ModelStore

log = logging.getLogger(__name__)

# How long a caller waits for GPUs to start a job, and to be put back. The work goes on regardless.
START_WAIT_S, RESTORE_WAIT_S, SHUTDOWN_WAIT_S = 0.04, 2.0, 10.0
# Kernel records further than this from now, back and forward, are not believed.
OLDEST_RECORD_S, NEWEST_RECORD_S = 60.0, 1.0
STRANDED = "it was left changed, and was missing when the daemon started. Restart the daemon"
_UNTRACED = "Not traced, since tracing used up the budget when this work last ran."


class Conflict(DynaPowerError):
    pass


class Allocation(NamedTuple):
    """What Slurm's prolog says of a job's place."""

    gpus: str
    node: str = ""
    slurm_conf: str = ""
    node_count: int = 1


class Node:
    def __init__(
        self, config: Config, gpus: Sequence[Gpu], journal: Journal, store: ModelStore, clock: Clock
    ) -> None:
        self.config, self._store, self._clock = config, store, clock
        stations = [Station(gpu, journal, store, clock) for gpu in gpus]
        self._workers = {station.info.uuid: Worker(station, clock) for station in stations}
        self._slurm_gpus = SlurmGpus([gpu.info for gpu in gpus], config.daemon.gpu_order)
        self._resolver = ThreadPoolExecutor(1, "gpu-order")
        self._lock = threading.RLock()
        self._jobs: dict[str, Job] = {}
        # GPUs that an earlier daemon left changed, and that the driver does not list now.
        self.stranded = sorted(journal.entries().keys() - self._workers.keys())
        for uuid in self.stranded:
            log.error("%s: %s", uuid, STRANDED)
        # The first tick puts back whatever an earlier daemon left.
        wait([w.submit(w.station.tick) for w in self._workers.values()], RESTORE_WAIT_S)

    def gpus(self) -> list[GpuStatus]:
        return [worker.station.status for worker in self._workers.values()]

    def accounts(self) -> list[Account]:
        with self._lock:
            return [self._account(job) for job in self._jobs.values()]

    def account(self, job_id: str) -> Account | None:
        with self._lock:
            return self._account(self._jobs[job_id]) if job_id in self._jobs else None

    def start_slurm_job(self, job_id: str, uid: int, facts: JobFacts, where: Allocation) -> Account:
        """Repeating it changes nothing."""
        with self._lock:
            job = self._jobs.get(job_id)
            if job and job.terms.uid == uid:
                return self._account(job)
            if job:  # Slurm has used the number again, and we never heard of the end
                self._release(job)
            job = self._register(job_id, uid, facts)
            job.node_count = where.node_count
        wait([self._resolver.submit(self._find_gpus, job, where)], START_WAIT_S)
        return self._account(job)

    def start_run(self, pid: int, uid: int, facts: JobFacts, wanted: Sequence[str]) -> Account:
        """`wanted` holds NVML indices or UUIDs. With none, the job takes every free GPU."""
        started = started_at(pid)
        if started is None:
            raise Conflict("the daemon cannot see this process. Run it in the daemon's namespace")
        with self._lock:
            taken = {uuid for job in self._jobs.values() for uuid in job.uuids}
            if any(not job.uuids for job in self._jobs.values()):
                raise Conflict("a Slurm job is here whose GPUs are not known. Try again later")
            uuids = [self._uuid_of(item) for item in wanted]
            uuids = list(dict.fromkeys(uuids)) or [u for u in self._workers if u not in taken]
            if not uuids or taken.intersection(uuids):
                what = "a GPU that was asked for" if uuids else "every GPU"
                raise Conflict(f"{what} belongs to another job. See `dynapower status`")
            if f"run-{pid}" in self._jobs:
                raise Conflict("this process has a job already")
            job = self._register(f"run-{pid}", uid, facts)
            job.process = (pid, started)
            admitted = self._admit(job, uuids)
        wait(admitted, RESTORE_WAIT_S)
        return self._account(job)

    def start_task(self, job_id: str, work: str, application: str, may_trace: bool) -> Job | None:
        """The first task says what the job is, which may choose its policy."""
        with self._lock:
            job = self._jobs.get(job_id)
            if job is None:
                return None
            if job.work is None:
                job.work, job.facts = work, replace(job.facts, application=application)
                policy = choose(self.config, job.facts).policy
                if policy.application and policy.name != job.terms.policy.name:
                    job.terms = replace(job.terms, policy=policy)
                    log.info("job %s moves to the policy %s, by its name", job.id, policy.name)
                    self._admit(job, job.uuids)
            terms = job.terms
        if may_trace and terms.site.probe and terms.policy.wants_probe and not job.is_traced:
            if self._was_too_costly(job):
                job.tell(_UNTRACED)
            else:
                job.is_traced = True
        if terms.policy.names_kernels and not job.is_traced:
            job.tell("Not traced, so the policy's phases that name kernels will not start.")
        return job

    def end(self, job_id: str) -> Account | None:
        with self._lock:
            job = self._jobs.get(job_id)
            if job is None:
                return None
            latest, released = self._account(job), self._release(job)
        wait(released.values(), RESTORE_WAIT_S)
        ended = {u: done.result() for u, done in released.items() if done.done()}
        account = Account(job, {**latest.stays, **{u: t.stay for u, t in ended.items() if t}})
        log.info("job %s ended. %s", job.id, " ".join(summary(account)))
        if job.work and account.cannot_afford_tracing:
            try:
                self._store.mark_untraced(job.terms.uid, job.work)
            except RecordsError as error:
                log.error("%s", error)
        return account

    def end_dead_runs(self) -> None:
        with self._lock:
            runs = [(job.id, job.process) for job in self._jobs.values() if job.process]
        for job_id, (pid, started) in runs:
            if started_at(pid) != started:
                self.end(job_id)

    def has_job_of(self, uid: int) -> bool:
        with self._lock:
            return any(job.terms.uid == uid for job in self._jobs.values())

    def receive(self, uid: int, sender: int, message: Batch | StoodDown) -> None:
        """A probe's message counts only for a job of the user who sent it."""
        if isinstance(message, StoodDown):
            job = self._jobs.get(message.job_id)
            if job and job.terms.uid == uid:
                job.tell(f"Its kernels were not traced: {message.reason}.")
            return
        worker, now_s = self._workers.get(message.gpu_uuid), self._clock.now()
        start_s, end_s = map(self._clock.from_wall, (message.start_s, message.end_s))
        if worker and now_s - OLDEST_RECORD_S < end_s < now_s + NEWEST_RECORD_S:
            mix = Mix(max(start_s, now_s - OLDEST_RECORD_S), end_s, message.usage)
            for tenancy in worker.station.tenancies:
                if tenancy.terms.uid == uid:
                    tenancy.inbox.add(sender, mix, not message.lost, now_s)

    def reset(self) -> list[GpuStatus]:
        """Puts every GPU back. The jobs that are running are only observed from now on."""
        why = "Left as found: an administrator reset the GPU."
        orders = {
            worker: worker.submit(partial(worker.station.stand_down, "yielded", why))
            for worker in self._workers.values()
        }
        wait(orders.values(), RESTORE_WAIT_S)
        return [
            w.station.status if done.done() else replace(w.station.status, problem="no answer")
            for w, done in orders.items()
        ]

    def close(self) -> None:
        with self._lock:
            for job in list(self._jobs.values()):
                self._release(job)
            last = [worker.submit(worker.station.tick) for worker in self._workers.values()]
        self._resolver.shutdown(wait=False, cancel_futures=True)
        wait(last, SHUTDOWN_WAIT_S)
        for worker in self._workers.values():
            worker.stop()

    def _register(self, job_id: str, uid: int, facts: JobFacts) -> Job:
        config = self.config
        policy, notice = choose(config, facts)
        job = self._jobs[job_id] = Job(Terms(job_id, uid, policy, config.site), facts)
        job.tell(notice)
        log.info("job %s of user %d starts under the policy %s", job_id, uid, policy.name)
        return job

    def _find_gpus(self, job: Job, where: Allocation) -> None:
        try:
            uuids = self._slurm_gpus.uuids(where.gpus, where.node, where.slurm_conf)
        except DynaPowerError as error:
            log.error("job %s is not managed: %s", job.id, error)
            job.tell("Not managed: its GPUs could not be identified. The daemon's log says why.")
            return
        with self._lock:
            admitted = self._admit(job, uuids) if self._jobs.get(job.id) is job else []
        wait(admitted, START_WAIT_S)

    def _admit(self, job: Job, uuids: list[str]) -> list[Future[Any]]:
        job.uuids = uuids
        job.terms = replace(job.terms, has_peers=len(uuids) * job.node_count > 1)
        workers = [self._workers[uuid] for uuid in uuids]
        return [worker.submit(partial(worker.station.admit, job.terms)) for worker in workers]

    def _release(self, job: Job) -> dict[str, Future[Tenancy | None]]:
        del self._jobs[job.id]
        released = {}
        for uuid in job.uuids:
            worker = self._workers[uuid]
            released[uuid] = worker.submit(partial(worker.station.release, job.id))
            worker.submit(partial(_learn, worker.station, released[uuid]))
        return released

    def _account(self, job: Job) -> Account:
        held = ((u, tenancy) for u in job.uuids for tenancy in self._workers[u].station.tenancies)
        return Account(job, {u: tenancy.stay for u, tenancy in held if tenancy.terms is job.terms})

    def _uuid_of(self, wanted: str) -> str:
        infos = [worker.station.info for worker in self._workers.values()]
        is_uuid = wanted.startswith("GPU-")
        found = [
            i for i in infos if (i.uuid.startswith(wanted) if is_uuid else wanted == f"{i.index}")
        ]
        if len(found) != 1:
            raise Conflict(
                f"{wanted[:50]!r} is not one GPU's index or UUID. See `dynapower status`"
            )
        return found[0].uuid

    def _was_too_costly(self, job: Job) -> bool:
        if job.terms.policy.probe or not job.work:
            return False
        try:
            return self._store.is_untraced(job.terms.uid, job.work)
        except RecordsError:
            return False


def _learn(station: Station, released: Future[Tenancy | None]) -> None:
    if tenancy := released.result():
        station.learn(tenancy)
