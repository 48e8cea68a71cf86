"""The API of a real service, in this process, on GPUs in memory."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from dynapower.policy.config import load_config
from tests.api.harness import OWNER, ROOT, RUNNER, STRANGER, VIEWER
from tests.support.needs import need_program
from tests.support.waiting import wait_for


def test_the_run_group_may_start_and_end_its_own_runs(api):
    run = api.call(RUNNER, "POST", "/v1/runs", json={}).json()
    assert run["uuids"] == [api.gpus[1].info.uuid]
    assert api.call(OWNER, "DELETE", f"/v1/jobs/{run['id']}").status_code == 403
    assert api.call(RUNNER, "DELETE", f"/v1/jobs/{run['id']}").json()["id"] == run["id"]


def test_only_its_owner_and_viewers_see_a_jobs_kernels(api):
    assert wait_for(api.feed)[0]["name"] == "secret_kernel"
    for route in ("/v1/gpus", "/v1/jobs"):
        assert "secret_kernel" in api.call(VIEWER, "GET", route).text
        assert "secret_kernel" in api.over_tcp("GET", route, api.token("viewer")).text
        assert "secret_kernel" not in api.call(STRANGER, "GET", route).text
    assert api.call(STRANGER, "GET", "/v1/jobs").json() == []
    assert "secret_kernel" not in api.over_tcp("GET", "/metrics").text


def test_only_its_owner_and_viewers_see_that_a_job_has_ended(api):
    api.call(ROOT, "DELETE", "/v1/jobs/7")
    seen = (
        api.call(uid, "GET", "/v1/history?job_id=7").json() for uid in (STRANGER, OWNER, VIEWER)
    )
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


def test_a_gpus_thread_that_is_stuck_is_named_for_the_watchdog(api, monkeypatch):
    assert api.service.stuck is None
    monkeypatch.setattr("dynapower.api.service.STUCK_AFTER_S", 0.0)
    is_free, uuid = threading.Event(), api.gpus[0].info.uuid
    api.node.fleet.hands[uuid].submit(is_free.wait)
    try:
        assert wait_for(lambda: api.service.stuck == uuid)
    finally:
        is_free.set()


def test_a_reload_answers_with_the_files_errors_and_keeps_the_last_good_one(api):
    api.configure(policies=[{"name": "new", "power_limit": "300W"}], gpu_order="pci")
    answer = api.call(ROOT, "POST", "/v1/reload").json()
    assert (answer["policies"], answer["needs_restart"]) == (
        len(api.node.config.policies),
        ["gpu_order"],
    )
    assert any("no group 'admins'" in warning for warning in answer["warnings"])
    assert api.node.config.daemon.gpu_order == "minor"

    api.configure({"max_power_limit": "lots", "probe": "maybe"}, admin_groups=[])
    refused = api.call(ROOT, "POST", "/v1/reload")
    lines = refused.json()["detail"].splitlines()
    assert (refused.status_code, len(lines)) == (422, 2)
    assert all(line.startswith(f"{api.config}:") for line in lines)
    assert "new" in api.node.config.policies
    assert api.node.config.daemon.admin_groups
    assert api.call(ROOT, "GET", "/healthz").json()["is_config_good"] is False


def test_a_signals_reload_waits_for_the_routes_so_that_the_newer_file_wins(api, monkeypatch):
    has_read, may_go_on = threading.Event(), threading.Event()

    def slow_load(path):
        config = load_config(path)
        if not has_read.is_set():
            has_read.set()
            may_go_on.wait(60)
        return config

    monkeypatch.setattr("dynapower.api.reloading.load_config", slow_load)
    with ThreadPoolExecutor() as pool:
        by_route = pool.submit(api.call, ROOT, "POST", "/v1/reload")
        has_read.wait(60)
        api.configure(policies=[{"name": "newer", "power_limit": "300W"}])
        by_signal = pool.submit(api.service.reload)
        wait([by_signal], 0.5)
        may_go_on.set()
    assert by_route.result().status_code == 200
    assert "newer" in api.node.config.policies
