"""The routes by which a running job asks for other terms, or names its phase."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, HTTPException
from pydantic import AfterValidator, BaseModel, Field

from dynapower.api import answers
from dynapower.api.access import Role, needs
from dynapower.api.reading import NO_SUCH_JOB, ThisCaller, ThisNode, own_job, visible_job
from dynapower.api.views import Json, choice_view, job_view
from dynapower.errors import DynaPowerError
from dynapower.node.choosing import TooOften, facts_now
from dynapower.policy.matching import choose
from dynapower.text import printable

router = APIRouter(prefix="/v1")

Word = Annotated[str, Field(max_length=256), AfterValidator(lambda text: printable(text, 256))]
# Pasted spaces are not printable, and are no mistake.
Value = Annotated[
    str, Field(max_length=256), AfterValidator(lambda text: printable(" ".join(text.split()), 256))
]
Typed = Annotated[dict[Word, Value], Field(max_length=16)]


class NamedPhase(BaseModel):
    name: Word | None = None


@router.patch(
    "/jobs/{job_id}/asks",
    **needs(
        Role.NONE,
        "Ask for other terms for your job",
        gives=answers.Asked,
        reach="socket",
        errors=NO_SUCH_JOB,
    ),
)
def ask(job_id: str, typed: Typed, node: ThisNode, caller: ThisCaller) -> Json:
    own_job(node, caller, job_id)
    with _or_refuse():
        notices = node.take_asks(job_id, typed)
    return {"job": job_view(visible_job(node, caller, job_id)), "notices": notices}


@router.delete(
    "/jobs/{job_id}/asks",
    **needs(
        Role.NONE,
        "Withdraw what your job asked for",
        gives=answers.Asked,
        reach="socket",
        errors=NO_SUCH_JOB,
    ),
)
def withdraw(job_id: str, node: ThisNode, caller: ThisCaller) -> Json:
    own_job(node, caller, job_id)
    with _or_refuse():
        node.take_asks(job_id, None)
    return {"job": job_view(visible_job(node, caller, job_id)), "notices": []}


@router.put(
    "/jobs/{job_id}/phase",
    **needs(
        Role.NONE,
        "Name the phase that your job is in",
        gives=answers.PhaseChange,
        reach="socket",
        errors=NO_SUCH_JOB,
    ),
)
def name_phase(job_id: str, phase: NamedPhase, node: ThisNode, caller: ThisCaller) -> Json:
    previous = own_job(node, caller, job_id).job.terms.named_phase
    with _or_refuse():
        node.name_phase(job_id, phase.name)
    return {"name": phase.name, "previous": previous}


@router.get(
    "/jobs/{job_id}/explanation",
    **needs(
        Role.NONE, "Say why a job has its policy", gives=answers.Explanation, errors=NO_SUCH_JOB
    ),
)
def explain(job_id: str, node: ThisNode, caller: ThisCaller) -> Json:
    job = visible_job(node, caller, job_id).job
    choice, terms = choose(node.config, facts_now(job), job.terms.started_s), job.terms
    if (choice.policy, choice.cap, choice.is_bound) != (terms.policy, terms.cap, terms.is_bound):
        stale = "The configuration has changed since. The job keeps the terms that it had."
        choice = choice._replace(why=job.why, notices=(stale,), passed_over=())
    return choice_view(choice._replace(policy=terms.policy, cap=terms.cap, is_bound=terms.is_bound))


@contextmanager
def _or_refuse() -> Iterator[None]:
    try:
        yield
    except DynaPowerError as error:
        raise HTTPException(429 if isinstance(error, TooOften) else 422, str(error)) from error
