"""Answers the doctor as a test dictates, and holds the state folder unless it is paused."""

import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from socketserver import UnixStreamServer

from dynapower.records.state_dir import holding


class MockDaemon:
    def __init__(self, site):
        self._site, self._lock = site, ExitStack()
        self.posts = []
        self.answers = {
            "/healthz": {"status": "ok"},
            "/v1/gpus": [],
            "/v1/jobs": [],
            "/v1/capabilities": {"is_admin": True},
        }
        daemon = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
                self.wfile.write(json.dumps(daemon.answers.get(self.path, {})).encode())

            def do_POST(self):
                daemon.posts.append(self.path)
                {"/v1/pause": daemon.pause, "/v1/resume": daemon.resume}[self.path]()
                self.do_GET()

        self._server = UnixStreamServer(str(site.socket), Handler)
        site.socket.chmod(0o666)

    def __enter__(self):
        self.resume()
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self._lock.close()

    def pause(self):
        self._lock.close()
        self.answers["/healthz"] = {"status": "paused"}

    def resume(self):
        """Fails unless the doctor has let go of the folder."""
        self._lock.enter_context(holding(self._site.folder / "state"))
        self.answers["/healthz"] = {"status": "ok"}
