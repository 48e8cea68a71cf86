"""The routes by which operators and administrators steer the daemon itself."""

import logging

from fastapi import APIRouter, HTTPException, Request

from dynapower.api import answers
from dynapower.api.access import Role, needs
from dynapower.api.auditing import still_changed, who_is
from dynapower.api.reading import ThisCaller, ThisNode
from dynapower.api.views import Json, gpu_view
from dynapower.errors import DynaPowerError
from dynapower.node.fleet import STRANDED

log = logging.getLogger(__name__)
router = APIRouter(prefix="/v1")


@router.post(
    "/pause", **needs(Role.OPERATOR, "Put every GPU back, and let go of NVML", gives=answers.Paused)
)
def pause(request: Request, node: ThisNode, caller: ThisCaller) -> Json:
    log.info("%s asks for a pause", caller.who)
    who, before = who_is(caller), node.state
    left_changed = request.app.state.switch.pause()
    node.records.audit.note(who, "pause", "daemon", before, node.state, still_changed(left_changed))
    return {"state": node.state, "left_changed": left_changed}


@router.post(
    "/resume",
    **needs(
        Role.OPERATOR,
        "End a pause",
        gives=answers.Resumed,
        errors={409: "It is disabled, or NVML does not start"},
    ),
)
def resume(request: Request, node: ThisNode, caller: ThisCaller) -> Json:
    log.info("%s asks to resume", caller.who)
    who, before = who_is(caller), node.state
    try:
        request.app.state.switch.resume()
    except DynaPowerError as error:
        node.records.audit.note(who, "resume", "daemon", before, node.state, f"Refused: {error}")
        raise HTTPException(409, str(error)) from error
    node.records.audit.note(who, "resume", "daemon", before, node.state)
    return {"state": node.state, "gpus": len(node.gpus()), "jobs": len(node.placements())}


@router.post(
    "/reset",
    **needs(
        Role.ADMIN, "Put every GPU back, and only observe running jobs", gives=list[answers.Gpu]
    ),
)
def reset(node: ThisNode, caller: ThisCaller) -> list[Json]:
    log.info("%s asks for a reset", caller.who)
    who = who_is(caller)
    node.records.audit.note(who, "reset", "daemon")
    fleet = node.fleet
    stranded = [{"uuid": uuid, "problem": STRANDED} for uuid in (fleet.stranded if fleet else ())]
    return [
        *(gpu_view(status, [], has_strangers=False) for status in node.reset(who)),
        *stranded,
    ]


@router.post(
    "/reload",
    **needs(
        Role.ADMIN,
        "Read the configuration and the certificates again",
        gives=answers.Reloaded,
        errors={422: "The files' errors, one a line. The last good configuration stays in use"},
    ),
)
def reload(request: Request, caller: ThisCaller) -> Json:
    log.info("%s asks for a reload", caller.who)
    try:
        reloaded = request.app.state.reloader.reload(who_is(caller))
    except DynaPowerError as error:
        raise HTTPException(422, str(error)) from error
    return dict(reloaded._asdict())
