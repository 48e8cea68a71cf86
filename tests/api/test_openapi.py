"""The API's description, and requests generated from it."""

import json
from urllib.parse import quote

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dynapower.api import admission, tcp
from dynapower.api.rates import Rate
from tests.api.harness import OWNER, ROOT
from tests.api.test_roles import ROUTES, TABLE, request_for
from tests.support import needs
from tests.support.waiting import wait_for

EXAMPLES = 12


def operations_of(document):
    paths = document["paths"]
    return {f"{m.upper()} {path}": each for path in paths for m, each in paths[path].items()}


def check(operation, answer):
    """The status is one that the route owns up to, and the answer is of its type."""
    said = f"{operation.label} gave {answer.status_code}: {answer.text[:500]}"
    assert answer.status_code < 500, said
    assert str(answer.status_code) in operation.definition.raw["responses"], said
    operation.validate_response(answer)


def test_each_route_says_what_it_does_for_whom_and_how_it_fails(api):
    document = api.call(ROOT, "GET", "/openapi.json").json()
    schemathesis.openapi.from_dict(document).validate()
    manual = (needs.ROOT / "docs/api.md").read_text()
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    for row, operation in operations_of(document).items():
        assert " " in operation["summary"], row
        assert row.split()[1].replace("{job_id}", "{id}") in manual
        statuses = TABLE[row][0].split()
        assert set(statuses) <= set(operation["responses"]), row
        assert ({"token": []} in operation["security"]) is (statuses[-1] == "200"), row
        assert ({} in operation["security"]) is (statuses[-4] == "200"), row
        if "/v1/" in row:
            assert "$ref" in str(operation["responses"]["200"]), row


def test_real_answers_are_of_their_stated_types(api):
    schema = schemathesis.openapi.from_dict(api.call(ROOT, "GET", "/openapi.json").json())
    api.gpus[0].change(energy_j=5.0, temperature_c=50, throttle_reasons=("power_cap",))
    wait_for(api.feed)
    for row in [*ROUTES, "GET /v1/history"]:
        api.call(ROOT, "POST", "/v1/resume")
        api.start_job()
        method, path = row.split()
        answer = api.call(ROOT, *request_for(api, row), json=TABLE[row][1])
        check(schema[path][method], answer.raise_for_status())


@pytest.mark.parametrize("caller", ["root", "owner", "token"])
def test_schemathesis_finds_no_server_error(unstarted, monkeypatch, caller):
    monkeypatch.setattr(admission, "TOKEN_RATE", Rate(1e6, 10**6))
    monkeypatch.setattr(tcp, "CONNECTION_RATE", Rate(1e6, 10**6))
    api = unstarted.start()
    schema = schemathesis.openapi.from_dict(api.call(ROOT, "GET", "/openapi.json").json())
    real = {"job_id": "7", "uuid": api.gpus[0].info.uuid}

    def send(case, is_aimed):
        """One that is aimed names a job or a GPU that is there, and so gets further."""
        values = {key: quote(str(value), "%") for key, value in case.path_parameters.items()}
        path = case.path.format_map(values | (real if is_aimed else {}))
        options = {"params": case.query or None}
        if case.media_type:
            options |= {"content": body_of(case), "headers": {"Content-Type": case.media_type}}
        if caller == "token":
            return api.over_tcp(case.method, path, api.token("admin"), **options)
        return api.call(ROOT if caller == "root" else OWNER, case.method, path, **options)

    for row in ROUTES:
        method, path = row.split()
        operation = schema[path][method]
        api.call(ROOT, "POST", "/v1/resume")
        for account in api.node.accounts():
            api.node.end(account.job.id)
        api.start_job()
        for mode in schemathesis.GenerationMode:
            if mode.is_negative and not (operation.body or operation.query):
                continue  # any text will do for a path

            @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
            @given(operation.as_strategy(generation_mode=mode), st.booleans())
            def attempt(case, is_aimed):
                check(case.operation, send(case, is_aimed))

            attempt()


def body_of(case):
    return case.body if isinstance(case.body, bytes) else json.dumps(case.body).encode()
