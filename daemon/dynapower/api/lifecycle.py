"""The routes that start and end jobs, for the hooks and `dynapower run`."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path
from pydantic import AfterValidator, BaseModel, Field

from dynapower.api.access import is_admin, user_name
from dynapower.api.reading import Caller, ThisNode, may_run, visible_job
from dynapower.api.views import Json, gpu_view, job_view
from dynapower.defaults import PROBE
from dynapower.node.node import STRANDED, Allocation, Conflict
from dynapower.policy.matching import JobFacts, requested_in
from dynapower.sockets import Peer
from dynapower.text import printable

router = APIRouter(prefix="/v1")

Word = Annotated[str, Field(max_length=256), AfterValidator(lambda text: printable(text, 256))]
Line = Annotated[str, Field(max_length=4096), AfterValidator(lambda text: printable(text, 4096))]
SlurmJobId = Annotated[str, Path(pattern=r"^[0-9]{1,20}$")]


class SlurmJob(BaseModel):
    """What the prolog was told."""

    uid: Annotated[int, Field(ge=0, lt=2**32)]
    gpus: Annotated[Line, Field(min_length=1)]
    user: Word = ""
    account: Word = ""
    partition: Word = ""
    comment: Annotated[str, Field(max_length=4096)] = ""
    node: Word = ""
    node_count: Annotated[int, Field(ge=1, lt=2**32)] = 1
    slurm_conf: Line = ""


class Run(BaseModel):
    policy: Word | None = None
    gpus: Annotated[list[Word], Field(max_length=64)] = []


class Task(BaseModel):
    work: Word = ""
    application: Word = ""
    may_trace: bool = True


@router.put("/jobs/{job_id}")
def start_job(job_id: SlurmJobId, job: SlurmJob, node: ThisNode, caller: Caller) -> Json:
    _require_admin(caller, "start a Slurm job")
    facts = JobFacts(job.user, job.account, job.partition, requested_in(job.comment))
    where = Allocation(job.gpus, job.node, job.slurm_conf, job.node_count)
    return job_view(node.start_slurm_job(job_id, job.uid, facts, where))


@router.post("/runs")
def start_run(run: Run, node: ThisNode, caller: Caller) -> Json:
    if not may_run(node, caller):
        raise HTTPException(403, "`dynapower run` needs root, or the group in daemon.run_group")
    facts = JobFacts(user_name(caller.uid), requested=run.policy)
    try:
        return job_view(node.start_run(caller.pid, caller.uid, facts, run.gpus))
    except Conflict as error:
        raise HTTPException(409, str(error)) from error


@router.post("/jobs/{job_id}/tasks")
def start_task(job_id: str, task: Task, node: ThisNode, caller: Caller) -> Json:
    visible_job(node, caller, job_id)
    may_trace = task.may_trace and PROBE.is_file()
    job = node.start_task(job_id, task.work, task.application, may_trace)
    environment = {}
    if job and job.is_traced and may_trace:
        environment = {
            "CUDA_INJECTION64_PATH": str(PROBE),
            "DYNAPOWER_PROBE_SOCKET": str(node.config.daemon.probe_socket),
            "DYNAPOWER_JOB": job.id,
        }
    return {"environment": environment, "notices": list(job.notices) if job else []}


@router.delete("/jobs/{job_id}")
def end_job(job_id: str, node: ThisNode, caller: Caller) -> Json:
    """Ending a job that is not here is no error: an epilog can run where no prolog did."""
    account = node.account(job_id)
    if not (account and account.job.process and account.job.terms.uid == caller.uid):
        _require_admin(caller, "end a Slurm job or another user's run")
    ended = node.end(job_id)
    return job_view(ended) if ended else {}


@router.post("/reset")
def reset(node: ThisNode, caller: Caller) -> list[Json]:
    _require_admin(caller, "reset the GPUs")
    stranded = [{"uuid": uuid, "problem": STRANDED} for uuid in node.stranded]
    return [*(gpu_view(status, [], has_strangers=False) for status in node.reset()), *stranded]


def _require_admin(caller: Peer, act: str) -> None:
    if not is_admin(caller):
        raise HTTPException(403, f"only root may {act}")
