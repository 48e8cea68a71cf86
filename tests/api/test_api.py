"""The API of a real service, in this process, on GPUs in memory."""

import grp
import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack
from dataclasses import replace

import httpx
import pytest

from dynapower.api import server, tcp
from dynapower.api.access import rule_of
from dynapower.api.app import routes
from dynapower.api.service import Service
from dynapower.gpu.interface import FixedGpus
from dynapower.kernels.mix import Kernel
from dynapower.kernels.wire import Batch
from dynapower.node.clock import Clock
from dynapower.policy.config import load_config
from dynapower.policy.schema import Daemon
from dynapower.sockets import Peer
from tests.support.fake_gpu import FakeGpu
from tests.support.needs import need_program
from tests.support.waiting import wait_for

ROOT, OWNER, STRANGER = 0, 51000, 51001
RUN_GROUP = grp.getgrall()[-1]
JOB = {"uid": OWNER, "gpus": "0", "comment": "dynapower:balanced"}


class Api:
    def __init__(self, service, gpus):
        self.service, self.node, self.gpus = service, service.node, gpus
        self.path, self.address = service.addresses
        self.peer = None

    def call(self, uid, method, route, gid=59999, **options):
        self.peer = Peer(os.getpid(), uid, gid)
        with httpx.Client(transport=httpx.HTTPTransport(uds=self.path)) as client:
            return client.request(method, f"http://node{route}", **options)

    def over_tcp(self, method, route):
        return httpx.request(method, f"http://127.0.0.1:{self.address[1]}{route}", trust_env=False)

    def feed(self):
        usage = {Kernel("secret_kernel", 8, 32): (10, 0.1)}
        self.node.receive(
            OWNER, 0, Batch(self.gpus[0].info.uuid, time.time() - 0.1, time.time(), usage)
        )
        return self.call(OWNER, "GET", "/v1/gpus").json()[0]["kernels"]


@pytest.fixture
def api(folder, monkeypatch):
    place = {"state_dir": str(folder), "socket": f"{folder}/api.sock", "listen": "127.0.0.1:0"}
    daemon = Daemon.model_validate({**place, "gpu_order": "minor", "run_group": RUN_GROUP.gr_name})
    gpus = [FakeGpu(0), FakeGpu(1)]
    config = replace(load_config(None), daemon=daemon)
    with Service(config, lambda: FixedGpus(gpus), Clock()) as service:
        api = Api(service, gpus)
        # tests/system has real users. Here the kernel's word is replaced, so no root is needed.
        monkeypatch.setattr(server, "peer_of", lambda _: api.peer)
        api.call(ROOT, "PUT", "/v1/jobs/7", json=JOB).raise_for_status()
        wait_for(lambda: api.node.account("7").stays)
        yield api


@pytest.mark.parametrize(
    ("method", "route", "body", "statuses"),
    [
        ("GET", "/v1/gpus", None, (200, 200, 200)),
        ("GET", "/v1/policies", None, (200, 200, 200)),
        ("GET", "/v1/capabilities", None, (200, 200, 200)),
        ("GET", "/v1/jobs/7", None, (404, 200, 200)),
        ("POST", "/v1/jobs/7/tasks", {}, (404, 200, 200)),
        ("PATCH", "/v1/jobs/7/asks", {"policy": "eco"}, (404, 200, 200)),
        ("DELETE", "/v1/jobs/7/asks", None, (404, 200, 200)),
        ("PUT", "/v1/jobs/7/phase", {}, (404, 200, 200)),
        ("GET", "/v1/jobs/7/explanation", None, (404, 200, 200)),
        ("POST", "/v1/jobs/7/tasks", {"work": "x" * 20_000}, (413, 413, 422)),
        ("PUT", "/v1/jobs/8", JOB, (403, 403, 200)),
        ("DELETE", "/v1/jobs/7", None, (403, 403, 200)),
        ("POST", "/v1/runs", {}, (403, 403, 200)),
        ("POST", "/v1/reset", None, (403, 403, 200)),
        ("POST", "/v1/pause", None, (403, 403, 200)),
        ("POST", "/v1/resume", None, (403, 403, 200)),
        ("POST", "/v1/reload", None, (403, 403, 200)),
        ("GET", "/v1/history", None, (200, 200, 200)),
    ],
)
def test_who_may_do_what(api, method, route, body, statuses):
    assert api.over_tcp(method, route).status_code == 401
    answers = (api.call(uid, method, route, json=body) for uid in (STRANGER, OWNER, ROOT))
    assert tuple(answer.status_code for answer in answers) == statuses


def test_every_route_states_its_role():
    assert [route.path for route in routes() if not rule_of(route.openapi_extra)] == []


def test_the_run_group_may_start_and_end_its_own_runs(api):
    run = api.call(STRANGER, "POST", "/v1/runs", gid=RUN_GROUP.gr_gid, json={}).json()
    assert run["uuids"] == [api.gpus[1].info.uuid]
    assert api.call(OWNER, "DELETE", f"/v1/jobs/{run['id']}").status_code == 403
    assert api.call(STRANGER, "DELETE", f"/v1/jobs/{run['id']}").json()["id"] == run["id"]


def test_only_its_owner_and_root_see_a_jobs_kernels(api):
    assert wait_for(api.feed)[0]["name"] == "secret_kernel"
    for route in ("/v1/gpus", "/v1/jobs"):
        assert "secret_kernel" in api.call(ROOT, "GET", route).text
        assert "secret_kernel" not in api.call(STRANGER, "GET", route).text
    assert api.call(STRANGER, "GET", "/v1/jobs").json() == []
    assert "secret_kernel" not in api.over_tcp("GET", "/metrics").text


def test_only_its_owner_and_root_see_that_a_job_has_ended(api):
    api.call(ROOT, "DELETE", "/v1/jobs/7")
    seen = (api.call(uid, "GET", "/v1/history?job_id=7").json() for uid in (STRANGER, OWNER, ROOT))
    assert [[job["id"] for job in jobs] for jobs in seen] == [[], ["7"], ["7"]]
    assert api.call(ROOT, "GET", "/v1/history?limit=0").status_code == 422


def test_capabilities_name_the_controls_and_a_job_hears_of_those_that_are_lacking(api):
    found = api.call(OWNER, "GET", "/v1/capabilities").json()
    assert found["interface_version"] == 1
    assert found["gpus"][0]["controls"] == ["power_limit", "energy_budget"]
    assert {*found["gpus"][0]["ignored"]} == {"clock_ceiling", "sm_concurrency", "memory_bandwidth"}
    asks = {"sm_concurrency": "50%", "elasticity": "80", "max_slowdown": "3\N{NO-BREAK SPACE}%"}
    assert {*asks} < {*found["asks"]}
    answer = api.call(OWNER, "PATCH", "/v1/jobs/7/asks", json=asks).json()
    assert answer["notices"] == ["Ignored sm_concurrency: NVML has no such control."]
    assert (answer["job"]["elasticity"], answer["job"]["max_slowdown"]) == (80, 0.03)
    refused = api.call(OWNER, "PATCH", "/v1/jobs/7/asks", json={"max_slowdown": "3"})
    assert (refused.status_code, "ambiguous" in refused.text) == (422, True)


def test_an_absent_reading_is_left_out(api):
    gpu, metrics = api.call(ROOT, "GET", "/v1/gpus").json()[1], api.over_tcp("GET", "/metrics").text
    assert gpu["power_w"] == 500
    assert "temperature_c" not in gpu
    assert "dynapower_gpu_power_watts{" in metrics
    assert "dynapower_gpu_temperature_celsius{" not in metrics


def test_promtool_accepts_the_metrics(api):
    api.gpus[0].change(energy_j=5.0, temperature_c=50, throttle_reasons=("power_cap",))
    api.call(OWNER, "POST", "/v1/jobs/7/tasks", json={})
    wait_for(api.feed)
    command = [need_program("promtool"), "check", "metrics"]
    metrics = api.over_tcp("GET", "/metrics").text
    checked = subprocess.run(command, input=metrics, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert 'dynapower_job_kernels{job_id="7"} 1.0' in metrics


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"{", 422),
        (b"[" * 9000, 400),
        (b'{"uid": -1, "gpus": "0"}', 422),
        (b'{"uid": 1, "gpus": "\\ud800"}', 422),
        (b" " * 300_000, 413),
        (iter([b"{}"]), 411),
    ],
    ids=["not JSON", "deep", "a bad uid", "not Unicode", "large", "chunked"],
)
def test_bad_bodies_are_refused(api, content, status):
    headers = {"content-type": "application/json"}
    assert (
        api.call(ROOT, "PUT", "/v1/jobs/8", content=content, headers=headers).status_code == status
    )
    assert api.node.account("8") is None


def test_tcp_cannot_hold_every_connection(api, monkeypatch):
    monkeypatch.setattr(tcp, "MOST_FROM_ONE_ADDRESS", 1)
    with socket.create_connection(api.address):
        with pytest.raises(httpx.TransportError):
            api.over_tcp("GET", "/healthz")
        assert api.call(ROOT, "GET", "/healthz").json()["status"] == "ok"


def test_one_users_requests_take_turns_and_hold_up_nobody_else(api, monkeypatch):
    running, may_finish = [], threading.Event()

    def ended(*_):
        running.append(1)
        may_finish.wait(60)
        return []

    monkeypatch.setattr(api.node.logbook, "ended", ended)
    api.peer = Peer(os.getpid(), STRANGER, 59999)
    with ExitStack() as stack:
        stack.callback(may_finish.set)
        for _ in range(60):
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(api.path)
            connection.sendall(b"GET /v1/history HTTP/1.0\r\n\r\n")
        assert api.over_tcp("GET", "/healthz").status_code == 200
        assert api.call(OWNER, "POST", "/v1/jobs/7/tasks", json={}).status_code == 200
        assert wait_for(lambda: len(running) == 2)


def test_a_gpus_thread_that_is_stuck_is_named_for_the_watchdog(api, monkeypatch):
    assert api.service.stuck is None
    monkeypatch.setattr("dynapower.api.service.STUCK_AFTER_S", 0.0)
    is_free, uuid = threading.Event(), api.gpus[0].info.uuid
    api.node.fleet.hands[uuid].submit(is_free.wait)
    try:
        assert wait_for(lambda: api.service.stuck == uuid)
    finally:
        is_free.set()


def test_a_silent_connection_is_closed(api, monkeypatch):
    monkeypatch.setattr(server, "REQUEST_WITHIN_S", 0.05)
    with socket.create_connection(api.address, timeout=20) as silent:
        assert silent.recv(1) == b""
