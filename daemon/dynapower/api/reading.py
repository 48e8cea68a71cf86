"""The routes that only read."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request

from dynapower import __version__
from dynapower.api.access import is_admin, is_in_group, may_see
from dynapower.api.views import Json, gpu_view, job_view, policy_view
from dynapower.defaults import PROBE
from dynapower.kernels import wire
from dynapower.node.capabilities import INTERFACE_VERSION, lacking
from dynapower.node.job import Account
from dynapower.node.node import Node
from dynapower.policy.asks import KEYS
from dynapower.records.database import RecordsError
from dynapower.sockets import Peer

router = APIRouter(prefix="/v1")

MOST_OWN_HISTORY = 100


async def _peer(request: Request) -> Peer:
    peer: Peer = request.state.peer
    return peer


async def _node(request: Request) -> Node:
    node: Node = request.app.state.node
    return node


Caller = Annotated[Peer, Depends(_peer)]
ThisNode = Annotated[Node, Depends(_node)]


def visible_job(node: Node, caller: Peer, job_id: str) -> Account:
    """Another user's job is as good as missing."""
    account = node.account(job_id)
    if account is None or not may_see(caller, account.job.terms.uid):
        raise HTTPException(404, "you have no such job on this node")
    return account


def may_run(node: Node, caller: Peer) -> bool:
    return is_admin(caller) or is_in_group(caller, node.config.daemon.run_group)


@router.get("/gpus")
def gpus(node: ThisNode, caller: Caller) -> list[Json]:
    accounts, views = node.accounts(), []
    for status in node.gpus():
        tenants = [account for account in accounts if status.info.uuid in account.stays]
        own = [account for account in tenants if may_see(caller, account.job.terms.uid)]
        # A job that has just ended is in no account, while its last decision still shows.
        is_own = len(own) == len(tenants) and (own or status.decision.cause == "idle")
        views.append(gpu_view(status, own, has_strangers=not (is_own or is_admin(caller))))
    return views


@router.get("/jobs")
def jobs(node: ThisNode, caller: Caller) -> list[Json]:
    return [job_view(each) for each in node.accounts() if may_see(caller, each.job.terms.uid)]


@router.get("/jobs/{job_id}")
def job(job_id: str, node: ThisNode, caller: Caller) -> Json:
    return job_view(visible_job(node, caller, job_id))


@router.get("/history")
def history(
    node: ThisNode,
    caller: Caller,
    job_id: Annotated[str | None, Query(pattern=r"^(run-)?[0-9]{1,20}$")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
) -> list[Json]:
    uid = None if is_admin(caller) else caller.uid
    if uid is not None and limit > MOST_OWN_HISTORY:
        raise HTTPException(422, f"limit: only root may ask for more than {MOST_OWN_HISTORY}")
    try:
        ended = node.logbook.ended(uid, job_id, limit)
    except RecordsError as error:
        raise HTTPException(503, str(error)) from error
    return [job_view(account) for account in ended]


@router.get("/policies")
def policies(node: ThisNode) -> list[Json]:
    return [policy_view(policy) for policy in node.config.policies.values()]


@router.get("/capabilities")
def capabilities(node: ThisNode, caller: Caller) -> Json:
    site, statuses = node.config.site, node.gpus()
    return {
        "version": __version__,
        "interface_version": INTERFACE_VERSION,
        "asks": KEYS,
        "wire_version": wire.VERSION,
        "default_policy": node.config.default_policy.name,
        "probe": site.probe and PROBE.is_file(),
        "is_admin": is_admin(caller),
        "may_run": may_run(node, caller),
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
