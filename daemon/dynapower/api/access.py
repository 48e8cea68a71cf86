"""Who is calling, and what they may do."""

import asyncio
import grp
import json
import os
import pwd
from collections import Counter

from starlette.types import ASGIApp, Receive, Scope, Send

from dynapower.sockets import Peer

OPEN_PATHS = ("/healthz", "/metrics")
# A job that could make its prolog's request too big would go unmanaged, so root's may be bigger.
MOST_BODY_BYTES, MOST_ROOT_BODY_BYTES = 16384, 262144
# For each user but root, and for TCP as a whole.
MOST_AT_ONCE, MOST_PENDING = 2, 256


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
        # By user. All requests share one pool of threads, which root's hooks need.
        self._turns: dict[int | None, asyncio.Semaphore] = {}
        self._pending: Counter[int | None] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, peer = dict(scope["headers"]), scope["state"]["peer"]
        uid = peer.uid if peer else None
        most_bytes = MOST_ROOT_BODY_BYTES if peer and is_admin(peer) else MOST_BODY_BYTES
        if peer is None and scope["path"] not in OPEN_PATHS:
            await _refuse(send, 401, "TCP serves only /healthz and /metrics. Use the Unix socket")
        elif b"transfer-encoding" in headers:
            await _refuse(send, 411, "a body needs a Content-Length")
        elif int(headers.get(b"content-length", 0)) > most_bytes:
            await _refuse(send, 413, f"the body is over the limit of {most_bytes} bytes")
        elif peer and is_admin(peer):
            await self._app(scope, receive, send)
        elif self._pending[uid] >= MOST_PENDING:
            await _refuse(send, 429, f"you have {MOST_PENDING} requests waiting already")
        else:
            self._pending[uid] += 1
            try:
                async with self._turns.setdefault(uid, asyncio.Semaphore(MOST_AT_ONCE)):
                    await self._app(scope, receive, send)
            finally:
                self._pending[uid] -= 1


async def _refuse(send: Send, status: int, why: str) -> None:
    body = json.dumps({"detail": why}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
