"""Every request passes here, and is turned away before its body is read if it may not go on."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from dynapower.api.access import Caller, Role, Rule, is_root, rule_of
from dynapower.api.directory import Directory
from dynapower.policy.schema import Daemon
from dynapower.sockets import Peer

# A job that could make its prolog's request too big would go unmanaged, so root's may be bigger.
MOST_BODY_BYTES, MOST_ROOT_BODY_BYTES = 16384, 262144
# For each user but root, and for TCP as a whole.
MOST_AT_ONCE, MOST_PENDING = 2, 256
# How long to wait for the directory service where the answer decides, and where it only adds.
PATIENCE_S, SHORT_PATIENCE_S = 4.0, 0.25


class Gate:
    def __init__(
        self, app: ASGIApp, routes: Sequence[APIRoute], settings: Callable[[], Daemon]
    ) -> None:
        self._app, self._routes, self._settings = app, routes, settings
        self._directory = Directory()
        # By user. All requests share one pool of threads, which root's hooks need.
        self._turns: dict[int | None, asyncio.Semaphore] = {}
        self._pending: Counter[int | None] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            caller = scope["state"]["caller"] = await self._admit(scope)
            _check_length(scope, MOST_ROOT_BODY_BYTES if caller.is_root else MOST_BODY_BYTES)
            uid = caller.peer.uid if caller.peer else None
            if self._pending[uid] >= MOST_PENDING:
                raise HTTPException(429, f"you have {MOST_PENDING} requests waiting already")
        except HTTPException as error:
            answer = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            return await answer(scope, receive, send)
        if caller.is_root:
            return await self._app(scope, receive, send)
        self._pending[uid] += 1
        try:
            async with self._turns.setdefault(uid, asyncio.Semaphore(MOST_AT_ONCE)):
                await self._app(scope, receive, send)
        finally:
            self._pending[uid] -= 1

    async def _admit(self, scope: Scope) -> Caller:
        if peer := scope["state"]["peer"]:
            return await self._admit_user(peer, self._rule(scope))
        if scope["path"] not in ("/healthz", "/metrics") or self._rule(scope).reach != "public":
            raise HTTPException(401, "TCP serves only /healthz and /metrics. Use the Unix socket")
        return Caller(Role.NONE, scope["client"][0])

    async def _admit_user(self, peer: Peer, rule: Rule) -> Caller:
        if is_root(peer):
            who = f"uid {peer.uid}" if peer.uid else "root (uid 0)"
            return Caller(Role.ADMIN, who, peer, may_run=True)
        if rule.reach == "root":
            raise HTTPException(403, "only root may do this")
        decides = rule.role > Role.NONE or rule.reach == "run_group"
        patience_s = PATIENCE_S if decides else SHORT_PATIENCE_S
        caller = await self._directory.caller(peer, self._settings(), patience_s)
        if caller is None and decides:
            raise HTTPException(503, "the directory service has not named your groups. Try again")
        caller = caller or Caller(Role.NONE, f"uid {peer.uid}", peer)
        if caller.role < rule.role:
            cure = f"Be root, or in one of daemon.{rule.role}_groups"
            raise HTTPException(403, f"this needs the role {rule.role}. {cure}")
        if rule.reach == "run_group" and not caller.may_run:
            raise HTTPException(403, "`dynapower run` needs root, or the group in daemon.run_group")
        return caller

    def _rule(self, scope: Scope) -> Rule:
        methods: set[str] = set()
        for route in self._routes:
            match, _ = route.matches(scope)
            if match is Match.FULL:
                if rule := rule_of(route.openapi_extra):
                    return rule
                raise HTTPException(403, "this route states no role, so it is closed")
            if match is Match.PARTIAL:
                methods |= route.methods or set()
        if allowed := ", ".join(sorted(methods)):
            raise HTTPException(405, f"this route takes {allowed}", {"Allow": allowed})
        raise HTTPException(404, "there is no such route. /openapi.json lists them")


def _check_length(scope: Scope, most_bytes: int) -> None:
    headers = dict(scope["headers"])
    if b"transfer-encoding" in headers:
        raise HTTPException(411, "a body needs a Content-Length")
    if int(headers.get(b"content-length", 0)) > most_bytes:
        raise HTTPException(413, f"the body is over the limit of {most_bytes} bytes")
