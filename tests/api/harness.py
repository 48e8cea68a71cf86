"""A real service in this process, on GPUs in memory.

The kernel's word, the directory and a peer's address are replaced, so no root is needed.
tests/system/test_access.py has the real ones.
"""

import os
import socket
import ssl
import time

import httpx
import yaml

from dynapower.api import tokens
from dynapower.api.directory import Identity
from dynapower.api.service import Service
from dynapower.gpu.interface import FixedGpus
from dynapower.kernels.mix import Kernel
from dynapower.kernels.wire import Batch
from dynapower.node.clock import Clock
from dynapower.policy.config import load_config
from dynapower.sockets import Peer
from tests.support.fake_gpu import FakeGpu
from tests.support.waiting import wait_for

ROOT = 0
OWNER, STRANGER, RUNNER, VIEWER, OPERATOR, ADMIN = range(51000, 51006)
GROUPS = {
    RUNNER: {"runners"},
    VIEWER: {"viewers"},
    OPERATOR: {"viewers", "operators"},
    ADMIN: {"admins"},
}
JOB = {"uid": OWNER, "gpus": "0", "comment": "dynapower:balanced"}
# Each of loopback's addresses but the first is taken for another machine's.
HERE, AFAR, ELSEWHERE = "127.0.0.1", "127.0.0.5", "127.0.0.6"


def identify(uid, gid, names):
    return Identity(f"user{uid}", frozenset(GROUPS.get(uid, ())) & set(names))


def address_of(peer):
    return peer[0] if peer[0] == HERE else peer[0].replace("127.", "192.", 1)


class Api:
    def __init__(self, folder):
        self.folder, self.config = folder, folder / "config.yaml"
        self.tokens_file, self.gpus = folder / "tokens.json", [FakeGpu(0), FakeGpu(1)]
        self.peer, self.service, self._secrets = None, None, {}
        # What the client trusts and shows, once the daemon has TLS.
        self.tls, self._no_tls = None, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.configure()

    def configure(self, site=None, policies=(), **daemon):
        daemon = {
            "state_dir": self.folder,
            "socket": self.folder / "api.sock",
            "listen": "127.0.0.1:0",
            "metrics_listen": "127.0.0.1:0",
            "gpu_order": "minor",
            "run_group": "runners",
            **{f"{role}_groups": f"{role}s" for role in ("viewer", "operator", "admin")},
            **daemon,
        }
        daemon = {k: str(v) if isinstance(v, os.PathLike) else v for k, v in daemon.items()}
        content = {"daemon": daemon, "global": site or {}, "policies": list(policies)}
        self.config.write_text(yaml.safe_dump(content))

    def reconfigure(self, *sections, **daemon):
        self.configure(*sections, **daemon)
        return self.call(ROOT, "POST", "/v1/reload")

    def start(self):
        self.service = Service(
            load_config(self.config),
            lambda: FixedGpus(self.gpus),
            Clock(),
            self.folder / "disabled",
            lambda: self.config,
        )
        self.node = self.service.node
        self.path, self.address, self.metrics_address = self.service.addresses
        self.start_job()
        return self

    def start_job(self, **fields):
        self.call(ROOT, "PUT", "/v1/jobs/7", json=JOB | fields).raise_for_status()
        wait_for(lambda: self.node.account("7").stays)

    def token(self, role):
        if role not in self._secrets:
            self._secrets[role] = tokens.create(self.tokens_file, role, role, None)[1]
        return self._secrets[role]

    def call(self, uid, method, route, **options):
        self.peer = Peer(os.getpid(), uid, 59999)
        transport = httpx.HTTPTransport(uds=self.path, verify=self._no_tls)
        with httpx.Client(transport=transport, timeout=60, trust_env=False) as client:
            return client.request(method, f"http://node{route}", **options)

    def over_tcp(self, method, route, token=None, source=HERE, to=None, headers=(), **options):
        scheme, port = "https" if self.tls and not to else "http", (to or self.address)[1]
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
        transport = httpx.HTTPTransport(local_address=source, verify=self.tls or self._no_tls)
        with httpx.Client(transport=transport, timeout=60, trust_env=False) as client:
            url = f"{scheme}://127.0.0.1:{port}{route}"
            return client.request(method, url, headers=headers, **options)

    def connect(self, source=HERE):
        return socket.create_connection(self.address, timeout=60, source_address=(source, 0))

    def connect_as(self, uid):
        """Returns once the daemon knows whose it is."""
        self.peer, connection = Peer(os.getpid(), uid, 59999), socket.socket(socket.AF_UNIX)
        connection.connect(self.path)
        wait_for(lambda: self.peer is None)
        return connection

    def take_peer(self, _):
        peer, self.peer = self.peer, None
        return peer

    def tick(self):
        for hand in self.node.fleet.hands.values():
            hand.submit(hand.station.tick).result(60)

    def feed(self):
        usage = {Kernel("secret_kernel", 8, 32): (10, 0.1)}
        self.node.receive(
            OWNER, 0, Batch(self.gpus[0].info.uuid, time.time() - 0.1, time.time(), usage)
        )
        return self.call(OWNER, "GET", "/v1/gpus").json()[0]["kernels"]


class Authority:
    """The certificates that docs/security.md makes."""

    def __init__(self, folder):
        self.folder = folder
        self.keys = {"tls_cert": folder / "node.pem", "tls_key": folder / "node.key"}
        self.mutual_keys = self.keys | {"tls_client_ca": folder / "ca.pem"}

    def client(self, showing=None):
        context = ssl.create_default_context(cafile=self.folder / "ca.pem")
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # as Python 3.13 has it
        if showing:
            context.load_cert_chain(f"{showing}.pem", f"{showing}.key")
        return context
