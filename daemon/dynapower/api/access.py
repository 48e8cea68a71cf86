"""Who is calling, and what they may do."""

import grp
import json
import os
import pwd

from starlette.types import ASGIApp, Receive, Scope, Send

from dynapower.sockets import Peer

OPEN_PATHS = ("/healthz", "/metrics")
MOST_BODY_BYTES = 16384


def is_admin(peer: Peer) -> bool:
    """Root, or whoever runs the daemon, who could change its records anyway."""
    return peer.uid in (0, os.geteuid())


def may_see(peer: Peer, owner_uid: int) -> bool:
    return peer.uid == owner_uid or is_admin(peer)


def is_in_group(peer: Peer, name: str | None) -> bool:
    try:
        gid = grp.getgrnam(name or "").gr_gid
        return gid == peer.gid or gid in os.getgrouplist(pwd.getpwuid(peer.uid).pw_name, peer.gid)
    except (KeyError, ValueError):
        return False


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


class Gate:
    """Turns requests away before their bodies are read. Only the Unix socket gives a peer."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        if scope["state"]["peer"] is None and scope["path"] not in OPEN_PATHS:
            await _refuse(send, 401, "TCP serves only /healthz and /metrics. Use the Unix socket")
        elif b"transfer-encoding" in headers:
            await _refuse(send, 411, "a body needs a Content-Length")
        elif int(headers.get(b"content-length", 0)) > MOST_BODY_BYTES:
            await _refuse(send, 413, f"the body is over the limit of {MOST_BODY_BYTES} bytes")
        else:
            await self._app(scope, receive, send)


async def _refuse(send: Send, status: int, why: str) -> None:
    body = json.dumps({"detail": why}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
