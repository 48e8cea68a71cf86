"""Adds to FastAPI's description what the gate does: who may call a route, and its refusals."""

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from dynapower.api.access import Role, Rule, rule_of
from dynapower.api.answers import Error
from dynapower.api.views import Json

_ABOUT = (
    "One node's GPUs and jobs. On the Unix socket the kernel says who is calling, and groups give "
    "roles. Over TCP a bearer token does. `x-role` is the least role that a route needs. Fields "
    "carry their unit (`_w`, `_j`, `_s`), shares are fractions, and what is absent is left out."
)
_SCHEME = {
    "type": "http",
    "scheme": "bearer",
    "description": "From `dynapower token create`. The Unix socket needs none.",
}
_WHO = {
    "public": "For anyone. A site may have /metrics need a token.",
    "any": "For any user on the socket, or any token.",
    "socket": "On the socket alone, for the job's owner or root.",
    "run_group": "On the socket alone, for root or `daemon.run_group`.",
    "root": "On the socket alone, for root.",
}
_FOR_ALL = {
    "400": "The request cannot be parsed",
    "401": "Over TCP: no token, or one that is unknown or has expired",
    "411": "A body came with no Content-Length",
    "413": "The body is too large",
    "429": "Too many requests",
}
_ERROR = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}


def describe(app: FastAPI) -> Json:
    document = get_openapi(
        title=app.title, version=app.version, description=_ABOUT, routes=app.routes
    )
    schemas = document["components"]["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    schemas["Error"] = Error.model_json_schema()
    document["components"]["securitySchemes"] = {"token": _SCHEME}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if rule := rule_of(operation):
                _complete(operation, rule, is_write=method != "get", has_id="{" in path)
    return document


def _complete(operation: Json, rule: Rule, is_write: bool, has_id: bool) -> None:
    who = _WHO[rule.reach]
    if rule.reach == "any" and rule.role > Role.NONE:
        who = f"For the role {rule.role}, on the socket or by a token."
    operation["description"] = f"{operation.get('description', '')} {who}".strip()
    by_token: list[Json] = [{"token": []}]
    operation["security"] = {"public": [{}, *by_token], "any": by_token}.get(rule.reach, [])
    errors, responses = dict(_FOR_ALL), operation["responses"]
    if rule.role > Role.NONE or is_write:
        errors["403"] = "Not for this caller" + ", or from off the node with no TLS" * is_write
    if has_id:
        errors["404"] = "There is no such route"
    if "requestBody" in operation:
        errors["415"] = "The body is not sent as application/json"
    if rule.reach == "run_group" or (rule.reach == "any" and rule.role > Role.NONE):
        errors["503"] = "The directory service has not named the caller's groups"
    if responses.get("422", {}).get("description") == "Validation Error":
        responses["422"]["description"] = "A value is not valid, or cannot be granted"
    for status, why in errors.items():
        responses.setdefault(status, {"description": why})
    for status, response in responses.items():
        if int(status) >= 400:
            response["content"] = _ERROR
    for content in responses["200"].get("content", {}).values():
        content["schema"] = _as_stated(content["schema"])
    operation["responses"] = dict(sorted(responses.items()))


def _as_stated(schema: Json) -> Json:
    """FastAPI merges a route's stated type with the plain `dict` that its function returns."""
    for key in ("$ref", "anyOf"):
        if key in schema:
            return {key: schema[key]}
    return {"type": "array", "items": _as_stated(schema["items"])} if "items" in schema else schema
