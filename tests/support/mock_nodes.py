"""Nodes that speak HTTPS on addresses of loopback, and a `sinfo` that lists them."""

import asyncio
import json
import socket
import threading
from contextlib import suppress
from functools import partial

from tests.support.certificates import Authority
from tests.support.site import clean_environment

TOKEN, DOMAIN = "dp_" + "t" * 43, "cluster.test"
# In place of an answer.
HANG, HANG_UP, TRICKLE = "hang", "hang up", "trickle"


def answer(content, status=200, headers=""):
    body = content if isinstance(content, bytes) else json.dumps(content).encode()
    return f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


def gpu(index, **fields):
    readings = {"power_w": 100, "power_limit_w": 600, "temperature_c": 40 + index}
    view = {"uuid": f"GPU-{index:08}", "index": index, "name": "Mock", "reason": "No job."}
    return view | readings | {"job_ids": []} | fields


def healthy(gpus=2):
    health = {"status": "ok", "problems": [], "is_config_good": True}
    override = {"power_limit_w": 300, "expires_at_s": 2e9}
    routes = {
        "GET /healthz": answer(health),
        "GET /v1/gpus": answer([gpu(index) for index in range(gpus)]),
        "GET /v1/jobs": answer([]),
        "POST /v1/pause": answer({"state": "paused", "left_changed": {}}),
    }
    for index in range(gpus):
        view = gpu(index, power_limit_w=300, override=override)
        routes[f"PUT /v1/gpus/{view['uuid']}/limit"] = answer(view)
    return routes


class MockNodes:
    """They are in the partition `all`. `environment` lets the commands reach them."""

    def __init__(self, folder):
        self.folder, self.authority = folder, Authority(folder / "authority")
        self.tls = self.authority.serving(f"DNS:*.{DOMAIN}")
        # Each request as (node, "METHOD /route", headers, body).
        self.requests, self.port, self._sockets = [], 0, []
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda loop, context: None)
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self._servers, self._listing = [], folder / "sinfo.txt"
        (folder / "sinfo").write_text(f"#!/bin/sh\nexec cat {self._listing}\n")
        (folder / "sinfo").chmod(0o755)
        (folder / "client.yaml").write_text(f"ca: authority/ca.pem\ndomain: {DOMAIN}\n")

    @property
    def environment(self):
        environ = clean_environment()
        return environ | {
            "PATH": f"{self.folder}:{environ['PATH']}",
            "DYNAPOWER_CLIENT_CONFIG": str(self.folder / "client.yaml"),
            "DYNAPOWER_PORT": str(self.port),
            "DYNAPOWER_TOKEN": TOKEN,
            "DYNAPOWER_SOCKET": str(self.folder / "absent.sock"),
        }

    def add(self, name, routes=None, gpus=2, **options):
        """`routes` replace those of a healthy node. `ssl` is another context, or None."""
        serve = partial(self._serve, name, healthy(gpus) | (routes or {}))
        start = asyncio.start_server(serve, sock=self.add_dead(name), **{"ssl": self.tls} | options)
        self._servers.append(asyncio.run_coroutine_threadsafe(start, self._loop).result())

    def add_dead(self, name):
        """It refuses connections. After a `listen`, it takes them and never says a word."""
        number, bound = len(self._sockets), socket.socket()
        self._sockets.append(bound)
        bound.bind((f"127.1.{number // 250}.{number % 250 + 1}", self.port))
        address, self.port = bound.getsockname()
        with self._listing.open("a") as listing:
            listing.write(f"{name}|{address}|all|(null)\n")
        return bound

    def asked(self, request):
        return sorted(name for name, line, _, _ in self.requests if line == request)

    def close(self):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        for each in self._sockets:
            each.close()

    async def _stop(self):
        for server in self._servers:
            server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _serve(self, name, routes, reader, writer):
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                while await self._answer(name, routes, reader, writer):
                    await writer.drain()
        finally:
            writer.transport.abort()

    async def _answer(self, name, routes, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {key.lower(): value for key, value in (line.split(": ", 1) for line in lines)}
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        request = first.rpartition(" ")[0]
        self.requests.append((name, request, headers, body))
        reply = routes.get(request, answer({"detail": "there is no such route"}, 404))
        if reply == HANG:
            await reader.read()
        elif reply == TRICKLE:
            writer.write(b"HTTP/1.1 200 OK\r\nSlow: ")
            while not reader.at_eof():
                writer.write(b"a")
                await asyncio.sleep(0.1)
        elif reply != HANG_UP:
            writer.write(reply)
        return isinstance(reply, bytes)
