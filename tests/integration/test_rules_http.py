"""The routes about rules, on a real worker."""

from random import Random
from urllib.parse import quote

import pytest

from tests.support.naive_rules import answer_of, naive_answer, scene
from tests.support.rules import on_step, skip, where, written

ADA = "/v1/users/ada"
SKIP = written("r", "conditional_skip", on_step("a"), "skip")
SMALL = written(
    "s", "auto_approval", on_step("pay", data_pattern=where("n", "<", 50)), "auto_approve"
)


def decide(live, event_id):
    event = {"id": event_id, "type": "step-started", "user_id": "ada", "uow_id": event_id}
    return live.http.post("/v1/decide", json=event | {"step": {"id": "a"}}).json()


def test_a_rule_from_creation_to_rollback_with_slashes_in_its_ids(live):
    user, rule_id = "team/rules/é", "a/versions%2F"
    rules = f"/v1/users/{quote(user, safe='')}/rules"
    rule = f"{rules}/{quote(rule_id, safe='')}"
    assert live.http.post(rules, json=SKIP | {"id": rule_id}).status_code == 201
    assert live.started("a", user_id=user).verdict == "skip"
    assert live.http.get(rule).json()["applied_count"] == 1
    assert live.http.patch(rule, json={"status": "inactive"}).json()["change"] == "disabled"
    assert live.http.get(rules, params={"status": "active"}).json()["items"] == []
    assert live.http.put(rule, json=SKIP | {"id": None, "priority": 7}).status_code == 200
    assert live.http.delete(rule).status_code == 204
    assert live.http.get(rule).status_code == 404
    assert len(live.http.get(f"{rule}/versions").json()["items"]) == 4
    restored = live.http.post(f"{rule}/rollback", json={"version": 1}).json()
    assert (restored["version"], restored["priority"]) == (4, 100)
    assert live.http.get(rules, headers={"X-Tenant": "other"}).json()["items"] == []


def test_an_import_saves_all_or_nothing_and_listings_page(live):
    refused = live.http.post(f"{ADA}/rulebook", json=[SKIP, SMALL | {"priorty": 1}])
    assert (refused.status_code, refused.json()["detail"]) == (422, "rule 2: priorty: unknown key")
    assert live.http.get(f"{ADA}/rulebook").json() == {"rules": []}
    report = live.http.post(f"{ADA}/rulebook", json=[SKIP, SMALL, SKIP | {"id": "twin"}]).json()
    assert (report["created"], report["conflicts"][0]["id"]) == (3, "twin")
    exported = live.http.get(f"{ADA}/rulebook").json()
    assert live.http.post(f"{ADA}/rulebook", json=exported).json()["updated"] == 3
    pages = [live.http.get(f"{ADA}/rules?limit=2&offset={n}").json() for n in (0, 2)]
    assert [(len(page["items"]), page["next_offset"]) for page in pages] == [(2, 2), (1, None)]


def test_bad_requests_get_problem_documents(live):
    live.http.post(f"{ADA}/rules", json=SKIP)
    for method, path, body, status in [
        ("POST", "rules", b"{", 400),
        ("POST", "rules", b"[]", 400),
        ("POST", "rules", b'{"name": "\\ud800\\u0000", "priority": 1e999}', 400),
        ("POST", "rules", b'{"name": "ada@example.org"}', 422),
        ("PUT", "rules/r", b'{"id": "other"}', 422),
        ("PATCH", "rules/r", b'{"priority": 99999999999999999999999}', 422),
        ("PATCH", "rules/none", b"{}", 404),
        ("GET", "rules/%ff%fe", b"", 404),
        ("GET", "rules/" + "x" * 300, b"", 422),
        ("GET", "rules?offset=99999999999999999999", b"", 422),
        ("GET", "rules/none/impact", b"", 404),
        ("POST", "rules/r/rollback", b'{"version": 9}', 404),
        ("POST", "rulebook", b"7", 422),
        ("POST", "decisions/none", b'{"choice": "stop"}', 404),
        ("POST", "decisions/none", b'{"choice": "stop", "user_id": "bo"}', 422),
        ("POST", "insights/none/apply", b"", 404),
        ("GET", "explain/none", b"", 404),
        ("POST", "backtest?since=soon", b"[]", 422),
    ]:
        headers = {"content-type": "application/json"}
        response = live.http.request(method, f"{ADA}/{path}", content=body, headers=headers)
        assert (response.status_code, response.json()["status"]) == (status, status), path


def test_questions_are_answered_and_show_in_the_impact(live):
    asked = live.empty(time=None)
    assert live.http.get(f"{ADA}/decisions").json()["items"][0]["request_id"] == asked.id
    caused = live.http.post(f"{ADA}/decisions/{asked.id}", json={"choice": "stop"}).json()
    rule_id = caused["outputs"][0]["rule"]["id"]
    assert live.http.get(f"{ADA}/decisions").json()["items"] == []
    live.empty(time=None)
    assert live.http.get(f"{ADA}/rules/{rule_id}/impact").json()["last_30_days_applications"] == 1
    impact = live.http.get(f"{ADA}/impact").json()
    assert (impact["total_questions_spared"], impact["total_tokens_saved"]) == (1, None)


def test_an_insight_is_listed_dismissed_and_applied(live):
    for _ in range(3):
        live.failed("a/b", "E1", uow_id="u")
    live.completed("a/b", uow_id="u")
    (insight,) = live.http.get(f"{ADA}/insights?status=open").json()["items"]
    path = f"{ADA}/insights/{quote(insight['id'], safe='')}"
    assert live.http.post(f"{path}/dismiss").status_code == 204
    assert live.http.get(f"{ADA}/insights?status=open").json()["items"] == []
    assert live.http.post(f"{path}/apply").json()["created_from"] == "insight"
    assert live.failed("a/b", "E1").verdict == "retry"


def test_the_shadow_switch_reaches_the_quick_path(live):
    skip(live, "r", "a")
    assert decide(live, "before")["verdict"] == "skip"
    live.http.put("/v1/shadow-mode", json={"enabled": True})
    assert live.http.get("/v1/shadow-mode").json() == {"enabled": True}
    during = decide(live, "during")
    assert (during["verdict"], during["shadow"][0]["verdict"]) == ("proceed", "skip")
    live.http.put("/v1/shadow-mode", json={"enabled": False})
    assert decide(live, "after")["verdict"] == "skip"


def test_an_event_is_explained_by_a_rule_that_has_since_been_deleted(live):
    skip(live, "r", "a")
    decide(live, "served")
    live.send("rule-deleted", rule_id="r")
    told = live.http.get(f"{ADA}/explain/served").json()
    assert [(rule["rule_id"], rule["outcome"]) for rule in told["rules"]] == [("r", "decided")]
    assert live.http.get("/v1/users/bo/explain/served").status_code == 404


def test_a_backtest_reads_this_users_events_and_changes_nothing(live):
    for user, choice in (("ada", "approve"), ("ada", "reject"), ("bo", "reject")):
        live.answer(live.approval("pay", data={"n": 5}, user_id=user), choice)
    report = live.http.post(f"{ADA}/backtest?since=1h", json=SMALL).json()
    assert (report["questions_spared"], report["approved_but_rejected"]) == (2, 1)
    assert live.http.get(f"{ADA}/rules").json()["items"] == []


@pytest.mark.parametrize("seed", range(4))
def test_decide_agrees_with_a_naive_reading_of_random_rules(live, seed):
    rules = {}
    for event in scene(Random(seed)):
        if event["type"] == "rule-saved":
            live.play(event, refusable=False)
            rules.pop(event["rule"]["id"], None)
            rules[event["rule"]["id"]] = event["rule"]
        else:
            command = live.http.post("/v1/decide", json=event).json()
            assert answer_of(command) == naive_answer(list(rules.values()), event)
