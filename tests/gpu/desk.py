"""Receives what a probe sends, and answers the one request of `dynapower.trace()`. Unlike a
daemon, it has no hold on any GPU."""

import json
import socketserver
import threading
import time
from http.server import BaseHTTPRequestHandler

from dynapower.kernels.listener import Listener
from dynapower.kernels.wire import Batch, StoodDown

JOB_ID = "17"


class _Tasks(BaseHTTPRequestHandler):
    def do_POST(self):
        desk = self.server.desk
        task = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        desk.requests.append((self.path, task))
        environment = {"DYNAPOWER_PROBE_SOCKET": str(desk.socket)} if task["may_trace"] else {}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"environment": environment, "notices": []}).encode())

    def log_message(self, *_):
        """Nothing is logged: `requests` holds it all."""


class Desk:
    def __init__(self, folder):
        self.socket, self._api_socket = folder / "desk-probe.sock", folder / "desk-api.sock"
        self.variables = {"DYNAPOWER_SOCKET": str(self._api_socket), "DYNAPOWER_JOB": JOB_ID}
        # Each message, with the time since 1970 at which it came.
        self.arrivals, self.requests = [], []

    def __enter__(self):
        self.listen()
        self._api = socketserver.UnixStreamServer(str(self._api_socket), _Tasks)
        self._api.desk = self
        threading.Thread(target=self._api.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._api.shutdown()
        self._api.server_close()
        self._api_socket.unlink()
        self.listener.close()

    def listen(self):
        def receive(_uid, _sender, message):
            self.arrivals.append((time.time(), message))

        self.listener = Listener(self.socket, lambda _: True, receive)

    def drain(self):
        for _ in range(200):
            self.listener.poll(0)

    @property
    def batches(self):
        return [message for _, message in self.arrivals if isinstance(message, Batch)]

    @property
    def stand_downs(self):
        return [message for _, message in self.arrivals if isinstance(message, StoodDown)]

    @property
    def launches(self):
        return sum(used[0] for batch in self.batches for used in batch.usage.values())
