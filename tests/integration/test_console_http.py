"""The console's pages and the operations routes, without a browser."""

import pytest

from tests.support.deployment import eventually

PAGES = ["rules", "rule-form", "impact", "memory", "procedures", "catalogue", "playbook"]
PAGES += ["approvals", "deliveries", "workflows"]
PAGES = ["/", *(f"/console/{name}" for name in [*PAGES, "decisions", "dependencies", "operations"])]


def test_every_page_of_a_new_tenant_shows_under_a_strict_policy(live):
    for path in PAGES:
        response = live.http.get(path)
        assert response.status_code == 200, path
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert not set(PAGES) & set(live.http.get("/openapi.json").json()["paths"])


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("/console/rule?user=ada&id=gone", 404, "has no rule"),
        ("/console/rule-form?user=ada&id=gone", 404, "has no rule"),
        ("/console/entry?role=buyer&key=gone", 404, "no such key"),
        ("/console/workflow?agent_id=gone", 404, "no run of the workflow gone"),
        ("/console/rule?id=r", 422, "user: Field required"),
        ("/console/rules?page=0", 422, "page: "),
        ("/console/rules?page=9999999&step=%5C&self=1&path=2", 200, "No rules yet"),
        ("/console/role?role=buyer&show=odd", 422, "show: "),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_cause(live, address, status, words):
    response = live.http.get(address)
    assert (response.status_code, words in response.text) == (status, True)
    assert response.headers["content-type"].startswith("text/html")


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"user": " "}, "user: "),
        ({"rule_type": "odd"}, "action: "),
        ({"priority": "high"}, "priority: not a number"),
        ({"priority": "9" * 5000}, "priority: "),
        ({"action.params.backoff_ms": "1e999"}, "action.params.backoff_ms: "),
        ({"trigger_condition.context_condition": "[" * 5000}, "context_condition: not JSON"),
        ({"name": "Mail ada@example.com"}, "name: "),
    ],
)
def test_a_faulty_rule_is_refused_by_the_field_at_fault(live, fields, fault):
    form = {"user": "ada", "rule_type": "auto_retry", "action.type": "retry", **fields}
    response = live.http.post("/console/rule-form/review", data=form)
    assert response.status_code == 422 and fault in response.json()["detail"]


def test_the_latest_commands_and_dead_letters_are_the_callers_own(live):
    def latest(path, field):
        return [output[field] for output in live.http.get(path).json()["items"]]

    steps = [live.started("pay", user_id=user).id for user in ("ada", "bo", "ada")]
    live.send("step-started", refusable=True, data="x" * 10_000)
    with live.deployment.as_new_tenant() as stranger:
        stranger.started("pay")
        stranger.send("step-started", refusable=True)
    assert latest("/v1/commands", "event_id") == steps[::-1]
    assert latest("/v1/commands?limit=1", "event_id") == [steps[2]]
    assert latest("/v1/commands?user_id=bo", "event_id") == [steps[1]]
    assert [len(text) for text in latest("/v1/dead-letters", "original")] == [4000]
    assert latest("/v1/dead-letters", "truncated") == [True]


def test_lag_counts_what_no_worker_has_applied(deployment):
    deployment.start_api()
    with deployment.as_new_tenant() as live:
        step = {"type": "step-started", "uow_id": "run", "step": {"id": "pay"}}
        live.http.post("/v1/events", json=[{**step, "id": n, "user_id": n} for n in "abcde"])
        lag = live.http.get("/v1/lag").json()
        assert lag["total"] == sum(lane["lag"] for lane in lag["lanes"]) == 5
        assert "5 records waiting" in live.http.get("/console/operations").text
        deployment.start_worker()
        eventually(lambda: live.http.get("/v1/lag").json()["total"] == 0)
