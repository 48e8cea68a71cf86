"""The routes that only read."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request

from dynapower import __version__
from dynapower.api import answers
from dynapower.api.access import Caller, Role, needs
from dynapower.api.views import Json, gpu_view, job_view, policy_view
from dynapower.defaults import PROBE
from dynapower.kernels import wire
from dynapower.node.capabilities import INTERFACE_VERSION, lacking
from dynapower.node.job import Account
from dynapower.node.node import Node
from dynapower.policy.asks import KEYS
from dynapower.records.database import RecordsError

router = APIRouter(prefix="/v1")

MOST_OWN_HISTORY = 100
NO_SUCH_JOB = {404: "There is no such job, or it is not yours to see"}


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _node(request: Request) -> Node:
    node: Node = request.app.state.node
    return node


ThisCaller = Annotated[Caller, Depends(_caller)]
ThisNode = Annotated[Node, Depends(_node)]


def visible_job(node: Node, caller: Caller, job_id: str) -> Account:
    """A job that the caller may not see is as good as missing."""
    account = node.account(job_id)
    if account is None or not caller.may_see(account.job.terms.uid):
        raise HTTPException(404, "you have no such job on this node")
    return account


def own_job(node: Node, caller: Caller, job_id: str) -> Account:
    account = visible_job(node, caller, job_id)
    if not caller.may_steer(account.job.terms.uid):
        raise HTTPException(403, "only its owner and root may speak for a job")
    return account


@router.get(
    "/gpus",
    **needs(Role.NONE, "List the GPUs, with each limit and its reason", gives=list[answers.Gpu]),
)
def gpus(node: ThisNode, caller: ThisCaller) -> list[Json]:
    accounts, views = node.accounts(), []
    for status in node.gpus():
        tenants = [account for account in accounts if status.info.uuid in account.stays]
        own = [account for account in tenants if caller.may_see(account.job.terms.uid)]
        # A job that has just ended is in no account, while its last decision still shows.
        is_own = len(own) == len(tenants) and (own or status.decision.cause == "idle")
        is_own = is_own or bool(not tenants and status.override and not status.decision.phase)
        is_viewer = caller.role >= Role.VIEWER
        views.append(gpu_view(status, own, not (is_own or is_viewer), is_viewer))
    return views


@router.get(
    "/jobs", **needs(Role.NONE, "List the running jobs that you may see", gives=list[answers.Job])
)
def jobs(node: ThisNode, caller: ThisCaller) -> list[Json]:
    return [job_view(each) for each in node.accounts() if caller.may_see(each.job.terms.uid)]


@router.get(
    "/jobs/{job_id}",
    **needs(Role.NONE, "Show a running job", gives=answers.Job, errors=NO_SUCH_JOB),
)
def job(job_id: str, node: ThisNode, caller: ThisCaller) -> Json:
    return job_view(visible_job(node, caller, job_id))


@router.get(
    "/history",
    **needs(
        Role.NONE,
        "List ended jobs, newest first",
        gives=list[answers.Job],
        errors={503: "The records cannot be read"},
    ),
)
def history(
    node: ThisNode,
    caller: ThisCaller,
    job_id: Annotated[str | None, Query(pattern=r"^(run-)?[0-9]{1,20}$")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
) -> list[Json]:
    uid = caller.peer.uid if caller.peer and caller.role < Role.VIEWER else None
    if uid is not None and limit > MOST_OWN_HISTORY:
        raise HTTPException(422, f"limit: only a viewer may ask for more than {MOST_OWN_HISTORY}")
    try:
        ended = node.logbook.ended(uid, job_id, limit)
    except RecordsError as error:
        raise HTTPException(503, str(error)) from error
    return [job_view(account) for account in ended]


@router.get(
    "/policies", **needs(Role.NONE, "List the policies in force", gives=list[answers.Policy])
)
def policies(node: ThisNode) -> list[Json]:
    return [policy_view(policy) for policy in node.config.policies.values()]


@router.get(
    "/capabilities",
    **needs(Role.NONE, "Say what this node supports, and who you are", gives=answers.Capabilities),
)
def capabilities(node: ThisNode, caller: ThisCaller) -> Json:
    site, statuses = node.config.site, node.gpus()
    return {
        "version": __version__,
        "interface_version": INTERFACE_VERSION,
        "asks": KEYS,
        "wire_version": wire.VERSION,
        "default_policy": node.config.default_policy.name,
        "probe": site.probe and PROBE.is_file(),
        "role": str(caller.role),
        "who": caller.who,
        "is_admin": caller.role is Role.ADMIN,
        "may_run": caller.may_run,
        "gpus": [
            {
                "uuid": each.info.uuid,
                "power_reading": each.reading.power_w is not None,
                "energy_counter": each.reading.energy_j is not None,
                "power_control": each.info.has_limit_range and not each.reading.is_mig,
                "clock_control": site.allow_clock_control and bool(each.info.clocks_mhz),
                **_controls(lacking(each.info, site, each.reading.is_mig)),
            }
            for each in statuses
        ],
    }


def _controls(lacks: dict[str, str | None]) -> Json:
    return {
        "controls": [control for control, why in lacks.items() if not why],
        "ignored": {control: why for control, why in lacks.items() if why},
    }
