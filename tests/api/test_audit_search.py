from dynapower.api import auditing
from tests.api.harness import ADMIN
from tests.support.audit import change_limits


def test_a_request_searches_only_so_far_and_the_next_goes_on(api, monkeypatch):
    monkeypatch.setattr(auditing, "MOST_SEARCHED", 10)
    audit = api.node.records.audit
    audit.note("the needle", "power_limit")
    change_limits(audit, 25)
    audit.retry()
    query, pages = {"text": "needle", "kind": "limits"}, []
    while query.get("until_s", 0) is not None:
        page = api.call(ADMIN, "GET", "/v1/audit", params=query).json()
        pages.append([entry["who"] for entry in page["entries"]])
        query["until_s"] = page["next_until_s"]
    assert pages[:3] == [[], [], ["the needle"]]
