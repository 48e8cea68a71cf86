"""Serves the API from a thread, and tells it who is on the other end of each connection."""

import asyncio
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, ClassVar

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from dynapower.api.access import is_root
from dynapower.errors import DynaPowerError
from dynapower.policy.schema import Address
from dynapower.sockets import peer_of

# For each user, and for TCP as a whole. Every task of a job step connects at once.
MOST_CONNECTIONS = 256
# A connection that completes no request for this long is closed.
REQUEST_WITHIN_S = 10.0
WAKE_EVERY_S = 10.0


class _PeerProtocol(H11Protocol):
    """Nobody may use up the descriptors that root's epilog needs."""

    open_connections: ClassVar[Counter[int | None]]
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        connection = transport.get_extra_info("socket")
        peer = peer_of(connection) if connection.family == socket.AF_UNIX else None
        self.app_state = {"peer": peer}
        self._uid, self._is_root = peer.uid if peer else None, bool(peer and is_root(peer))
        self.open_connections[self._uid] += 1
        if self.open_connections[self._uid] > MOST_CONNECTIONS and not self._is_root:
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
        if not self._is_root:  # a resume may wait half a minute for NVML
            self._deadline = self.loop.call_later(REQUEST_WITHIN_S, self.transport.abort)


class Server(uvicorn.Server):
    """uvicorn's own loop wakes ten times a second, which costs more than the requests do."""

    def __init__(self, config: uvicorn.Config, sockets: list[socket.socket]) -> None:
        super().__init__(config)
        self._woke_s = time.monotonic()
        self._thread = threading.Thread(target=self.run, args=(sockets,), name="api", daemon=True)
        self._stopping: Future[None] = Future()
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def silent_s(self) -> float:
        return time.monotonic() - self._woke_s

    async def main_loop(self) -> None:
        stopping = asyncio.wrap_future(self._stopping)
        while not stopping.done():
            self._woke_s = time.monotonic()
            await asyncio.wait([stopping], timeout=WAKE_EVERY_S)

    def stop(self) -> None:
        self._stopping.set_result(None)
        self._thread.join(3)


def listen_tcp(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        where, cure = f"{address.host} port {address.port}", "Change daemon.listen"
        raise DynaPowerError(f"cannot listen on {where}: {error.strerror}. {cure}") from error


@contextmanager
def serving(app: ASGIApp, sockets: list[socket.socket]) -> Iterator[Server]:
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
    server = Server(config, sockets)
    while server.is_alive and not server.started:
        time.sleep(0.005)
    try:
        yield server
    finally:
        server.stop()
