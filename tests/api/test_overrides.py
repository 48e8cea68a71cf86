import time

import pytest

from tests.api.harness import OPERATOR, STRANGER


def put(api, body, uuid=None):
    return api.call(OPERATOR, "PUT", f"/v1/gpus/{uuid or api.gpus[1].info.uuid}/limit", json=body)


def test_an_override_is_in_force_when_it_is_answered_and_can_be_cleared(api):
    gpu, found_w = api.gpus[1], api.gpus[1].read().limit_w
    view = put(api, {"power_limit_share": 0.5, "reason": "hot\x1b[2J aisle"}).json()
    assert gpu.read().limit_w == view["power_limit_w"] == gpu.info.max_limit_w / 2
    assert (view["cause"], view["override"]["reason"]) == ("override", "hot?[2J aisle")
    assert view["override"]["expires_at_s"] == pytest.approx(time.time() + 3600, abs=120)
    public = api.call(STRANGER, "GET", "/v1/gpus").json()[1]
    assert (list(public["override"]), public["reason"]) == (
        ["power_limit_w", "expires_at_s"],
        view["reason"],
    )
    for _ in range(2):
        cleared = api.call(OPERATOR, "DELETE", f"/v1/gpus/{gpu.info.uuid}/limit").json()
        assert (gpu.read().limit_w, "override" in cleared) == (found_w, False)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "give power_limit_w"),
        ({"power_limit_w": 300, "power_limit_share": 0.5}, "not both"),
        ({"power_limit_w": 5}, "outside this GPU's range"),
        ({"power_limit_w": True}, "power_limit_w"),
        ({"power_limit_w": 300, "expires_in": 60}, "expires_in"),
        ({"power_limit_w": 300, "expires_in_s": 1e9}, "expires_in_s"),
    ],
)
def test_a_mistake_changes_nothing(api, body, words):
    answer = put(api, body)
    assert (answer.status_code, words in answer.text) == (422, True)
    assert api.node.gpus()[1].override is None


def test_a_gpu_that_is_not_there_or_not_held_is_named(api):
    assert put(api, {"power_limit_w": 300}, "GPU-nonesuch").status_code == 404
    api.call(OPERATOR, "POST", "/v1/pause")
    assert put(api, {"power_limit_w": 300}).status_code == 503
