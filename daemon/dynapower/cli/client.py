"""Calls the daemon over its Unix socket. `http.client` would double the hook's start-up time."""

import json
import math
import os
import socket
import struct
from typing import Any

from dynapower.defaults import SOCKET
from dynapower.errors import DynaPowerError
from dynapower.text import printable

MOST_ANSWER_BYTES = 16_000_000


class Unreachable(DynaPowerError):
    pass


class Refused(DynaPowerError):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"the daemon refused: {printable(detail, 500)}")
        self.status, self.detail = status, detail


class Client:
    def __init__(self, path: str | None = None, timeout_s: float = 5.0) -> None:
        self.path = path or os.environ.get("DYNAPOWER_SOCKET") or SOCKET
        self._timeout_s = timeout_s

    def call(self, method: str, route: str, body: object = None) -> Any:
        content = b"" if body is None else json.dumps(body).encode()
        request = (
            f"{method} {route} HTTP/1.0\r\nHost: dynapower\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
        )
        try:
            head, _, content = self._exchange(request.encode() + content).partition(b"\r\n\r\n")
            status = int(head[9:12])
            answer = json.loads(content) if status != 500 else {"detail": "see the daemon's log"}
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", None) or "no usable answer"
            raise Unreachable(
                f"cannot reach the daemon at {printable(self.path)}: {why}. Start it with "
                "`systemctl start dynapower`, or set DYNAPOWER_SOCKET"
            ) from error
        if status != 200:
            raise Refused(status, str(answer["detail"]))
        return answer

    def _exchange(self, request: bytes) -> bytes:
        answer = bytearray()
        with socket.socket(socket.AF_UNIX) as connection:
            # A blocking connect waits its turn in a full backlog. One with a timeout would not.
            wait = struct.pack("@ll", math.ceil(self._timeout_s), 0)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, wait)
            connection.connect(self.path)
            connection.settimeout(self._timeout_s)
            connection.sendall(request)
            while len(answer) < MOST_ANSWER_BYTES and (part := connection.recv(65536)):
                answer += part
        return bytes(answer)
