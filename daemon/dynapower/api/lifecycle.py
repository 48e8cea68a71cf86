"""The routes that start and end jobs, for the hooks and `dynapower run`."""

import logging
import pathlib
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from dynapower import notes
from dynapower.api import answers
from dynapower.api.access import Role, needs, user_name
from dynapower.api.asking import Typed, Word
from dynapower.api.environment import probe_environment
from dynapower.api.reading import NO_SUCH_JOB, ThisCaller, ThisNode, own_job
from dynapower.api.views import Json, job_view
from dynapower.defaults import PROBE
from dynapower.node import tasks
from dynapower.node.job import Account
from dynapower.node.node import Node, NotRunning
from dynapower.node.runs import Conflict
from dynapower.node.slurm import Allocation
from dynapower.policy.asks import asked_in, read_asks
from dynapower.policy.facts import JobFacts
from dynapower.policy.units import UnitError
from dynapower.text import printable

log = logging.getLogger(__name__)
router = APIRouter(prefix="/v1")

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
    restart_count: Annotated[int, Field(ge=0, lt=2**32)] = 0
    slurm_conf: Line = ""
    # What it asked of the plugin, which goes over its comment.
    options: Typed = {}
    # Only later releases of Slurm say these.
    qos: Word | None = None
    ends_at_s: Annotated[float, Field(ge=0, lt=2**40)] | None = None

    def start(self, node: Node, job_id: str, is_late: bool = False) -> Account | None:
        typed = asked_in(self.comment) | self.options
        facts = JobFacts(
            self.user,
            self.account,
            self.partition.partition(",")[0],  # where Slurm lists several, its own is first
            typed.pop("policy", None),
            figures=typed,
            qos=self.qos,
        )
        where = Allocation(
            self.gpus, self.node, self.slurm_conf, self.node_count, self.restart_count
        )
        return node.start_slurm_job(job_id, self.uid, facts, where, is_late, self.ends_at_s)


class Run(BaseModel):
    policy: Word | None = None
    gpus: Annotated[list[Word], Field(max_length=64)] = []
    figures: Typed = {}


class Task(BaseModel):
    work: Word = ""
    application: Word = ""
    may_trace: bool = True
    has_other_tool: bool = False
    sets_clocks: bool = False
    cost_per_launch_s: Annotated[float, Field(ge=0, le=1e-3)] = 0.0
    command: Annotated[list[Word], Field(max_length=32)] = []
    options: Typed | None = None
    qos: Word = ""
    speaks: bool = False


def read_notes(node: Node, folder: pathlib.Path) -> None:
    """Does what the hooks asked for while the daemon did not answer."""
    for job_id, job in notes.collect(folder):
        try:
            if job is None:
                node.end(job_id)
            else:
                SlurmJob.model_validate(job).start(node, job_id, is_late=True)
        except ValidationError:
            log.error("job %s is not managed: its prolog's note is not valid", job_id)


@router.put(
    "/jobs/{job_id}",
    **needs(Role.ADMIN, "Start a Slurm job", gives=answers.Job | answers.NoJob, reach="root"),
)
def start_job(job_id: SlurmJobId, job: SlurmJob, node: ThisNode) -> Json:
    account = job.start(node, job_id)
    return job_view(account) if account else {}


@router.post(
    "/runs",
    **needs(
        Role.NONE,
        "Start a job that lasts while the calling process does",
        gives=answers.Job,
        reach="run_group",
        errors={409: "The GPUs are not free", 503: "The daemon is paused or disabled"},
    ),
)
def start_run(run: Run, node: ThisNode, caller: ThisCaller) -> Json:
    assert caller.peer
    pid, uid, _ = caller.peer
    user = caller.user or user_name(uid)
    facts = JobFacts(user, requested=run.policy, figures=run.figures, qos="")
    try:
        read_asks(run.figures)
        return job_view(node.start_run(pid, uid, facts, run.gpus))
    except UnitError as error:
        raise HTTPException(422, str(error)) from error
    except Conflict as error:
        raise HTTPException(409, str(error)) from error
    except NotRunning as error:
        raise HTTPException(503, str(error)) from error


@router.post(
    "/jobs/{job_id}/tasks",
    **needs(
        Role.NONE,
        "Start a task, and give the variables that inject the probe",
        gives=answers.StartedTask,
        reach="socket",
        errors=NO_SUCH_JOB,
    ),
)
def start_task(job_id: str, task: Task, node: ThisNode, caller: ThisCaller) -> Json:
    job = own_job(node, caller, job_id).job
    may_trace = task.may_trace and PROBE.is_file()
    is_traced = node.start_task(job_id, replace(tasks.Task(**dict(task)), may_trace=may_trace))
    environment = probe_environment(node.config.daemon, job.id) if is_traced else {}
    return {"environment": environment, "notices": list(job.notices)}


@router.delete(
    "/jobs/{job_id}",
    **needs(
        Role.NONE,
        "End a Slurm job as root, or your own run",
        gives=answers.Job | answers.NoJob,
        reach="socket",
    ),
)
def end_job(job_id: str, node: ThisNode, caller: ThisCaller) -> Json:
    """Ending a job that is not here is no error: an epilog can run where no prolog did."""
    account = node.account(job_id)
    is_own_run = account and account.job.process and caller.may_steer(account.job.terms.uid)
    if not (is_own_run or caller.is_root):
        raise HTTPException(403, "only root may end a Slurm job or another user's run")
    ended = node.end(job_id)
    return job_view(ended) if ended else {}
