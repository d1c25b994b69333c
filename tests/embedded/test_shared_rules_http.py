"""The routes of a role's and the tenant's rules."""

import pytest

from tests.support.mcp_client import connect
from tests.support.rules import on_step, written

SKIP = written("r", "conditional_skip", on_step("a"), "skip")
ROLE = "/v1/roles/team%2Fbuyer"


def listed(live, path, **query):
    rules = live.http.get(path, params=query).json()["items"]
    return [(rule["scope"], rule["role_id"], rule["id"]) for rule in rules]


@pytest.mark.parametrize("base", ["/v1", ROLE])
def test_a_shared_rule_from_creation_to_rollback(live, base):
    rule, others = f"{base}/rules/r", {"/v1", ROLE, "/v1/users/admin"} - {base}
    saved = live.http.post(f"{base}/rules", json=SKIP | {"enforced": True})
    assert (saved.status_code, saved.json()["user_id"]) == (201, None)
    for user_id in ("ada", "bo"):
        assert live.started("a", user_id=user_id, role_id="team/buyer").verdict == "skip"
    assert live.http.get(rule).json()["applied_count"] == 2
    assert live.http.get(f"{rule}/impact").json()["applied_count"] == 2
    assert live.http.get(f"{base}/impact").json()["total_applications"] == 2
    for other in others:
        assert live.http.get(f"{other}/rules/r").status_code == 404
        assert live.http.delete(f"{other}/rules/r").status_code == 404
        assert live.http.get(f"{other}/rulebook").json() == {"rules": []}
        assert live.http.get(f"{other}/impact").json()["total_rules"] == 0
    assert live.http.patch(rule, json={"status": "inactive"}).json()["change"] == "disabled"
    assert live.started("a", role_id="team/buyer").verdict == "proceed"
    assert live.http.put(rule, json=SKIP | {"priority": 7}).status_code == 200
    assert live.http.delete(rule).status_code == 204
    assert len(live.http.get(f"{rule}/versions").json()["items"]) == 4
    restored = live.http.post(f"{rule}/rollback", json={"version": 1}).json()
    assert (restored["version"], restored["priority"], restored["enforced"]) == (4, 100, True)
    exported = live.http.get(f"{base}/rulebook").json()
    report = live.http.post(f"{base}/rulebook", json=[*exported["rules"], SKIP | {"id": "s"}])
    assert (report.json()["updated"], report.json()["created"]) == (1, 1)


def test_a_step_lists_the_shared_rules_that_fit_in_the_order_of_trying(live):
    for base, rule in [
        ("/v1", SKIP | {"priority": 900}),
        ("/v1", SKIP | {"id": "must", "enforced": True, "priority": 1}),
        ("/v1", SKIP | {"id": "other-step", "trigger_condition": on_step("b")}),
        (ROLE, SKIP),
        (ROLE, SKIP | {"id": "must", "enforced": True}),
        ("/v1/users/ada", SKIP | {"priority": 5}),
        ("/v1/users/bo", SKIP),
    ]:
        assert live.http.post(f"{base}/rules", json=rule).status_code == 201
    role, own = "team/buyer", ("user", None, "r")
    order = [("tenant", None, "must"), ("role", role, "must"), own]
    order += [("role", role, "r"), ("tenant", None, "r")]
    assert listed(live, "/v1/users/ada/rules", step="a") == order
    assert listed(live, "/v1/users/ada/rules", step="a", role_id="seller") == order[::2]
    assert listed(live, "/v1/users/ada/rules") == [own]
    assert listed(live, "/v1/rules", step="a") == order[::4]
    assert listed(live, "/v1/rules", step="a", roles=True) == order[:2] + order[3:]
    assert listed(live, f"{ROLE}/rules") == order[1::2]


def test_a_rule_that_names_another_scope_than_its_route_is_refused(live):
    for base, fields, fault in [
        ("/v1/users/ada", {"scope": "tenant"}, "scope: these rules have the scope user"),
        ("/v1/users/ada", {"enforced": True}, "enforced needs the scope role or tenant"),
        ("/v1", {"scope": "user"}, "scope: these rules have the scope tenant"),
        ("/v1", {"role_id": "buyer"}, "role_id goes with the scope role"),
        (ROLE, {"role_id": "seller"}, "role_id: these are the rules of team/buyer"),
    ]:
        for path, body in (("rules", SKIP | fields), ("rulebook", [SKIP | fields])):
            refused = live.http.post(f"{base}/{path}", json=body)
            assert (refused.status_code, fault in refused.json()["detail"]) == (422, True)
    assert listed(live, "/v1/users/ada/rules", step="a") == []


def test_a_backtest_plays_every_users_events_in_the_rules_scope(live):
    for user_id, role_id in (("ada", "team/buyer"), ("bo", "team/buyer"), ("cy", None)):
        live.started("a", user_id=user_id, role_id=role_id)
    for base, changed in (("/v1", 3), (ROLE, 2)):
        assert live.http.post(f"{base}/backtest", json=SKIP).json()["answers_changed"] == changed
    assert listed(live, "/v1/rules", roles=True) == []


def test_a_start_that_waited_is_explained_with_what_became_of_it(live):
    def later(step):
        told = live.http.get(f"/v1/users/ada/explain/{step.id}").json()
        return [(one["verdict"], one["reason"]) for one in told["later_commands"]]

    rule = written("p", "protect_dependency", {}, "protect", max_wait_seconds=600)
    live.http.post("/v1/rules", json=rule)
    for number in range(20):
        live.failed("crm.get", "503", user_id=f"user{number}")
    probe, held = live.started("crm.get"), live.started("crm.get")
    assert later(probe) == [("proceed", "It is this step's turn to find out whether crm is back.")]
    assert later(held) == []
    live.send("dependency-paused", plugin="crm")
    live.later(hours=1)
    live.tick()
    assert later(held) == [("stop", "The step has waited for crm for as long as it may.")]


async def test_a_model_waits_at_the_gate_only_if_it_has_to(live):
    rule = written("one", "parallel_limit", on_step("a"), "limit", max_parallel=1)
    live.http.post("/v1/rules", json=rule)
    async with connect(live) as model:
        first, second = [{"task_id": await model.new_task()} for _ in range(2)]
        assert (await model("decide", **first, step_id="a"))["verdict"] == "proceed"
        held = await model("decide", **second, step_id="a")
        assert (held["verdict"], held["params"]) == ("wait", {"held_by": "limit"})
        await model("report_step", **first, step_id="a")
        freed = await model("await_verdict", **second, ticket=held["ticket"])
        assert freed["verdict"] == "proceed"
