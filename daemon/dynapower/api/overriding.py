"""The routes by which an operator sets a GPU's limit for a while."""

from typing import Annotated, Self

from fastapi import APIRouter, HTTPException
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from dynapower.api import answers
from dynapower.api.access import Role, needs
from dynapower.api.auditing import who_is
from dynapower.api.reading import ThisCaller, ThisNode
from dynapower.api.views import Json, gpu_view
from dynapower.node.node import Node
from dynapower.node.orders import Override
from dynapower.node.overriding import Unsteerable, watts_for
from dynapower.node.station import GpuStatus
from dynapower.policy.units import Limit, UnitError
from dynapower.text import printable

router = APIRouter(prefix="/v1")

USUAL_S, LONGEST_S = 3600.0, 30 * 86400.0
_ERRORS = {404: "There is no GPU with that UUID", 503: "The daemon is paused or disabled"}


class Wanted(BaseModel):
    """Give the limit in watts, or as a share of the GPU's highest."""

    model_config = ConfigDict(extra="forbid", strict=True)

    power_limit_w: Annotated[float, Field(gt=0, le=10_000)] | None = None
    power_limit_share: Annotated[float, Field(gt=0, le=1)] | None = None
    expires_in_s: Annotated[float, Field(ge=1, le=LONGEST_S)] = USUAL_S
    reason: Annotated[str, Field(max_length=200), AfterValidator(printable)] = ""

    @model_validator(mode="after")
    def _has_one_limit(self) -> Self:
        if (self.power_limit_w is None) == (self.power_limit_share is None):
            raise ValueError("give power_limit_w or power_limit_share, and not both")
        return self

    @property
    def limit(self) -> Limit:
        return Limit(self.power_limit_w or self.power_limit_share or 0, not self.power_limit_w)


@router.put(
    "/gpus/{uuid}/limit",
    **needs(
        Role.OPERATOR,
        "Override a GPU's limit for a while, under the site's ceilings",
        gives=answers.Gpu,
        errors=_ERRORS
        | {409: "The GPU's limit cannot be set", 422: "The limit is outside the GPU's range"},
    ),
)
def set_limit(uuid: str, wanted: Wanted, node: ThisNode, caller: ThisCaller) -> Json:
    status = _status_of(node, uuid)
    try:
        watts = watts_for(wanted.limit, status.info, status.reading)
    except (Unsteerable, UnitError) as error:
        raise HTTPException(422 if isinstance(error, UnitError) else 409, str(error)) from error
    expires_at_s = node.clock.now() + wanted.expires_in_s
    node.orders.begin(uuid, Override(watts, expires_at_s, who_is(caller), wanted.reason))
    view = _view(node, uuid)
    if "override" not in view and "problem" not in view:
        raise HTTPException(409, "the override could not be obeyed. The daemon's log says why")
    return view


@router.delete(
    "/gpus/{uuid}/limit",
    **needs(Role.OPERATOR, "End a GPU's override", gives=answers.Gpu, errors=_ERRORS),
)
def clear_limit(uuid: str, node: ThisNode, caller: ThisCaller) -> Json:
    """Ending one that is not there is no error."""
    _status_of(node, uuid)
    node.orders.end(uuid, who_is(caller), "Cleared.")
    return _view(node, uuid)


def _status_of(node: Node, uuid: str) -> GpuStatus:
    fleet = node.fleet
    if fleet is None:
        raise HTTPException(503, f"DynaPower is {node.state}, and sets no limit")
    if uuid not in fleet.hands:
        raise HTTPException(404, "this node has no GPU with that UUID. See /v1/gpus")
    return fleet.hands[uuid].station.status


def _view(node: Node, uuid: str) -> Json:
    fleet = node.fleet
    status = fleet.refreshed(uuid) if fleet and uuid in fleet.hands else _status_of(node, uuid)
    tenants = [account for account in node.accounts() if uuid in account.stays]
    return gpu_view(status, tenants, has_strangers=False)
