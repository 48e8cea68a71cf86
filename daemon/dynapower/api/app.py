"""Puts the routes together."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, generate_latest
from starlette.types import ASGIApp

from dynapower import __version__
from dynapower.api import asking, lifecycle, reading
from dynapower.api.access import Gate
from dynapower.api.health import Health
from dynapower.api.metrics import NodeCollector
from dynapower.api.views import Json
from dynapower.node.node import Node
from dynapower.text import printable

_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


def build_app(node: Node, health: Health) -> ASGIApp:
    app = FastAPI(title="DynaPower", version=__version__, docs_url=None, redoc_url=None)
    app.state.node, app.state.switch = node, health.switch
    app.include_router(reading.router)
    app.include_router(lifecycle.router)
    app.include_router(asking.router)
    registry = CollectorRegistry()
    registry.register(NodeCollector(node, health))

    @app.get("/healthz")
    def healthz() -> Json:
        return {
            "status": health.status,
            "gpus": len(node.gpus()),
            "failing": len(health.gpu_problems()),
            "problems": health.problems(),
            "is_config_good": health.is_config_good,
        }

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(generate_latest(registry), headers={"content-type": _EXPOSITION})

    @app.exception_handler(RequestValidationError)
    async def explain(request: Request, error: RequestValidationError) -> Response:
        if request.method != "GET" and "json" not in request.headers.get("content-type", ""):
            return JSONResponse({"detail": "send a body with Content-Type: application/json"}, 415)
        # The default answer echoes the input, and fails on text that is not valid Unicode.
        problems = (f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()[:5])
        return JSONResponse({"detail": printable("; ".join(problems), 500)}, 422)

    return Gate(app)
