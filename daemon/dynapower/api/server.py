"""Serves the API from a thread, and tells it who is on the other end of each connection."""

import asyncio
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from dynapower.api.access import is_admin
from dynapower.errors import DynaPowerError
from dynapower.policy.schema import Address
from dynapower.sockets import peer_of

# For each user, and for TCP as a whole. Every task of a job step connects at once.
MOST_CONNECTIONS = 256
# A connection that completes no request for this long is closed.
REQUEST_WITHIN_S = 10.0


class _PeerProtocol(H11Protocol):
    """Nobody may use up the descriptors that root's epilog needs."""

    open_connections: ClassVar[Counter[int | None]]
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        connection = transport.get_extra_info("socket")
        peer = peer_of(connection) if connection.family == socket.AF_UNIX else None
        self.app_state = {"peer": peer}
        self._uid = peer.uid if peer else None
        self.open_connections[self._uid] += 1
        if self.open_connections[self._uid] > MOST_CONNECTIONS and not (peer and is_admin(peer)):
            transport.abort()
        self._renew_deadline()

    def on_response_complete(self) -> None:
        self._renew_deadline()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self.open_connections[self._uid] -= 1
        if self._deadline:
            self._deadline.cancel()
        super().connection_lost(exc)

    def _renew_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(REQUEST_WITHIN_S, self.transport.abort)


def listen_tcp(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        where, cure = f"{address.host} port {address.port}", "Change daemon.listen"
        raise DynaPowerError(f"cannot listen on {where}: {error.strerror}. {cure}") from error


@contextmanager
def serving(app: ASGIApp, sockets: list[socket.socket]) -> Iterator[threading.Thread]:
    class Protocol(_PeerProtocol):
        open_connections: ClassVar[Counter[int | None]] = Counter()

    config = uvicorn.Config(
        app,
        http=Protocol,
        loop="asyncio",
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=(sockets,), name="api", daemon=True)
    thread.start()
    while thread.is_alive() and not server.started:
        time.sleep(0.005)
    try:
        yield thread
    finally:
        server.should_exit = True
        thread.join(3)
