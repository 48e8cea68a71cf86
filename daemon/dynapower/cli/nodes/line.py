"""One node's HTTPS connection. The bare transport has no proxies, redirects, cookies or retries."""

import json
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import httpx

from dynapower.cli.client import Refused
from dynapower.cli.nodes.selection import Target
from dynapower.errors import DynaPowerError

# The bytes are for all of a node's answers together.
MOST_BYTES, MOST_DEPTH = 8_000_000, 32
MALFORMED = "its answer is not one of DynaPower's. Check the port, and the node's version"

_WRONG_NAME, _EXPIRED, _NOT_YET_VALID = (62, 64), 10, 9  # OpenSSL's X509_V_ERR codes


class Access(NamedTuple):
    token: str
    tls: ssl.SSLContext
    port: int
    within_s: float
    # From the first change that is sent.
    change_within_s: float


class Broken(DynaPowerError):
    """Its words name no node, so that nodes with one cause are listed together."""


class Line:
    """One thread calls. Another may cut it, after which no change is sent."""

    def __init__(self, target: Target, access: Access) -> None:
        self._target, self._access = target, access
        self._transport = httpx.HTTPTransport(verify=access.tls, trust_env=False)
        self._lock, self._is_cut, self._bytes_left = threading.Lock(), False, MOST_BYTES
        self._has_answered = self.has_sent_change = False
        self.deadline_s = time.monotonic() + access.within_s

    def call(self, method: str, route: str, body: object = None) -> Any:
        # TLS 1.3 turns a client's certificate down only after the first request. With a read
        # first, that and a hung daemon are plain failures, and no change is left in doubt.
        if method != "GET" and not self._has_answered:
            self._exchange("GET", "/healthz", None)
        status, content = self._exchange(method, route, body)
        if status == 200:
            return _parse(content)
        if 300 <= status < 400:
            raise Broken("it answered with a redirect, which is never followed. Check the port")
        if not (400 <= status < 500 or status == 503):
            raise Broken(f"it answered with status {status}. See the daemon's log")
        raise Refused(status, str(_parse(content)["detail"]))

    def cut(self) -> None:
        with self._lock:
            self._is_cut = True

    def close(self) -> None:
        self._transport.close()

    @property
    def lateness(self) -> str:
        within_s = self._access.change_within_s if self.has_sent_change else self._access.within_s
        return f"no answer within {within_s:g} s"

    def _exchange(self, method: str, route: str, body: object) -> tuple[int, bytes]:
        content = bytearray()
        try:
            request = self._request(method, route, body)
            with closing(self._transport.handle_request(request)) as response:
                for part in response.iter_raw():  # raw, so nothing is ever decompressed
                    content += part
                    self._bytes_left -= len(part)
                    if self._bytes_left < 0:
                        limit = f"the limit of {MOST_BYTES // 10**6} MB"
                        raise Broken(f"its answer is over {limit}. Ask for less")
                    self._check_uncut()
        except (httpx.InvalidURL, UnicodeError) as error:
            raise Broken("that is no usable name or address") from error
        except (httpx.TransportError, OSError) as error:
            raise Broken(self._explain(error)) from error
        self._has_answered = True
        return response.status_code, bytes(content)

    def _request(self, method: str, route: str, body: object) -> httpx.Request:
        self._check_uncut()
        target, access = self._target, self._access
        url = httpx.URL(
            scheme="https", host=target.address, port=access.port, raw_path=route.encode()
        )
        wait_s = access.within_s if method == "GET" else access.change_within_s
        timeout = httpx.Timeout(wait_s, connect=access.within_s / 2)
        extensions = {"timeout": timeout.as_dict(), "sni_hostname": target.identity}
        return httpx.Request(
            method,
            url,
            headers={"Authorization": f"Bearer {access.token}"},
            json=body,
            extensions=extensions | ({} if method == "GET" else {"trace": self._watch_change}),
        )

    def _watch_change(self, event: str, details: object) -> None:
        if event == "http11.send_request_headers.started":
            with self._lock:
                self._check_uncut()
                if not self.has_sent_change:
                    self.deadline_s = time.monotonic() + self._access.change_within_s
                self.has_sent_change = True

    def _check_uncut(self) -> None:
        if self._is_cut:
            raise Broken(self.lateness)

    def _explain(self, error: Exception) -> str:
        port = self._access.port
        if isinstance(error, httpx.ConnectTimeout):
            return f"no connection within {self._access.within_s / 2:g} s"
        if isinstance(error, httpx.TimeoutException):
            return self.lateness
        for cause in _causes(error):
            if isinstance(cause, ssl.SSLCertVerificationError):
                return _distrust(cause)
            if isinstance(cause, socket.gaierror):
                return f"the name does not resolve: {cause.strerror}"
            if isinstance(cause, ConnectionRefusedError):
                return f"nothing listens on port {port}. Check the daemon, and its daemon.listen"
            if isinstance(cause, ssl.SSLError | ConnectionError):
                if "WRONG_VERSION" in str(cause) or "RECORD_LAYER" in str(cause):
                    return f"port {port} does not speak TLS, so no token was sent. Set tls_cert"
                return self._hung_up
            if isinstance(cause, OSError):
                return f"cannot reach it: {cause.strerror}"
        return self._hung_up if "disconnected" in str(error) else "its answer is cut or is not HTTP"

    @property
    def _hung_up(self) -> str:
        if self._has_answered:
            return "it closed the connection"
        return "it closed the connection. For mutual TLS, give a --cert that it trusts"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _distrust(error: ssl.SSLCertVerificationError) -> str:
    if error.verify_code in _WRONG_NAME:
        return "its certificate is for another name. Reissue it, or set `domain` in client.yaml"
    if error.verify_code in (_EXPIRED, _NOT_YET_VALID):
        return "its certificate has expired, or is not valid yet. Renew it, or check the clock"
    return f"its certificate is not trusted: {error.verify_message}. Check --ca"


def _parse(content: bytes) -> Any:
    """Gives only what can be printed as JSON again."""
    answer = json.loads(content)
    level = [answer]
    for _ in range(MOST_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in _nested(level))
        level = [value for values in inner for value in values]
    if level:
        raise Broken(MALFORMED)
    json.dumps(answer, allow_nan=False)
    return answer


def _nested(values: list[Any]) -> Iterator[Any]:
    return (value for value in values if isinstance(value, dict | list))
