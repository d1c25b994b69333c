"""What keys may do to shared rules and pauses, and what a user cannot get round."""

import base64

import orjson
import pytest

from tests.integration.access.conftest import Tenant
from tests.support.keys import signed_in
from tests.support.rules import on_step, written
from tests.support.story import Caused, Events

STOP = written("r", "conditional_skip", on_step("deploy"), "stop") | {"enforced": True}
SHARED = STOP | {"scope": "tenant", "status": "inactive"}
CHANGES = [
    ("rule-saved", {"rule": SHARED}),
    ("rule-saved", {"Rule": SHARED | {"scope": " Tenant "}}),
    ("rule-saved", {"rule": SHARED | {"scope": "ROLE", "role_id": "buyer"}}),
    ("rule-edited", {"rule_id": "r", "scope": "tenant", "changes": {"status": "inactive"}}),
    ("rule-edited", {"rule_id": "r", "changes": {"scope": "tenant"}}),
    ("rule-deleted", {"rule_id": "r", "SCOPE": "tenant\n"}),
    ("rule-deleted", {"rule_id": "r", "scope": "role", "role_id": "buyer"}),
    ("rule-restored", {"rule_id": "r", "scope": "tenant", "version": 1}),
    ("insight-applied", {"insight_id": "protect:crm"}),
    ("dependency-paused", {"plugin": "crm"}),
    ("dependency-resumed", {"plugin": "crm"}),
    ("shadow-mode-set", {"enabled": True}),
]


@pytest.fixture
def acme(locked_file):
    tenant = Tenant(locked_file)
    for base in ("/v1", "/v1/roles/buyer"):
        assert tenant.admin.post(f"{base}/rules", json=STOP).status_code == 201
    return tenant


class Keyed(Events):
    """A story that is told with one user's key."""

    def __init__(self, tenant, user_id="ada"):
        super().__init__(tenant.name)
        self.http = tenant.caller("user", user_id)

    def play(self, event, refusable):
        answer = self.http.post("/v1/events?wait=true", json=event)
        assert answer.status_code == 200, answer.text
        return Caused(event, answer.json()["outputs"])


def tenants_rows(tenant):
    query = "SELECT * FROM state WHERE tenant = ? AND owner = '' ORDER BY 1, 2, 3, 4, 5"
    return tenant.deployment.sql(query, tenant.name)


def spellings(name, fields, tenant):
    """Each is the keywords of a request that a worker reads as this event."""
    fields = fields | {"user_id": "admin", "tenant": tenant}
    event, cloud = {"id": "1", "type": name, **fields}, {"specversion": "1.0", "id": "1"}
    step = {"id": "2", "type": "step-started", "user_id": "admin", "uow_id": "u"}
    encoded = base64.b64encode(orjson.dumps(fields)).decode()
    yield {"json": event}
    yield {"json": [step | {"step": {"id": "a"}}, event]}
    yield {"json": {"id": "1", "Type": name.upper().replace("-", "_"), **fields}}
    yield {"json": cloud | {"type": f"com.acme.{name}", "data": fields}}
    yield {"json": cloud | {"type": name, "data_base64": encoded}}
    yield {"json": fields, "headers": {"ce-specversion": "1.0", "ce-id": "1", "ce-type": name}}
    harmless = orjson.dumps(dict.fromkeys(fields, "user") | {"type": "step-started"})
    yield {
        "content": harmless[:-1] + b"," + orjson.dumps(event)[1:]
    }  # of two keys, the last counts


@pytest.mark.parametrize("scope", ["user", "engine"])
def test_no_spelling_of_an_event_changes_what_is_shared(acme, scope):
    client, before = acme.caller(scope, "admin" if scope == "user" else None), tenants_rows(acme)
    for name, fields in CHANGES:
        for request in spellings(name, fields, acme.name):
            for path in ("/v1/events", "/v1/events?wait=true"):
                assert client.post(path, **request).status_code == 403, request
        assert client.post("/v1/decide", **request).status_code == 403
    assert tenants_rows(acme) == before


def test_no_route_of_a_user_changes_what_is_shared_and_all_may_be_read(acme):
    key, own = acme.key("user", "admin"), "/v1/users/admin"
    user = signed_in(acme.url, key)
    assert user.post(f"{own}/rules", json=STOP | {"enforced": False}).status_code == 201
    before = tenants_rows(acme)
    calls = [
        ("POST", f"{own}/rules", SHARED),
        ("PUT", f"{own}/rules/r", SHARED),
        ("PATCH", f"{own}/rules/r", {"scope": "role", "role_id": "buyer"}),
        ("POST", f"{own}/rulebook", {"rules": [STOP | {"enforced": False}, SHARED]}),
        ("POST", f"{own}/insights/protect:crm/apply", None),
        ("POST", "/v1/dead-letters/resend", {"matching": {}}),
    ]
    for base in ("/v1", "/v1/roles/buyer"):
        calls += [("POST", f"{base}/{end}", STOP) for end in ("rules", "rulebook", "backtest")]
        calls += [(method, f"{base}/rules/r", STOP) for method in ("PUT", "PATCH", "DELETE")]
        calls += [("POST", f"{base}/rules/r/rollback", {"version": 1})]
        for end in ("rules", "rules/r", "rules/r/versions", "rules/r/impact", "rulebook", "impact"):
            assert user.get(f"{base}/{end}").status_code == 200
    for method, path, body in calls:
        assert user.request(method, path, json=body).status_code == 403, (method, path)
    for part in ("review", "backtest"):
        form = {"scope": "tenant", "rule_type": "auto_retry", "action.type": "retry"}
        assert user.post(f"/console/rule-form/{part}", data=form).status_code == 403
    assert user.patch(f"{own}/rules/r", json={"enforced": True}).status_code == 422
    assert user.delete(f"{own}/rules/r?scope=tenant").status_code == 204  # their own
    assert tenants_rows(acme) == before


def test_the_insight_is_applied_with_an_admins_key(acme):
    for user in ("ada", "bo", "cy"):
        story = Keyed(acme, user)
        for _ in range(3):
            story.failed("crm.get", "503", user_id=user)
    path = "/v1/users/admin/insights/protect:crm/apply"
    assert acme.caller("user", "admin").post(path).status_code == 403
    rule = acme.admin.post(path).json()
    assert rule["rule_type"] == "protect_dependency"
    assert acme.admin.get(f"/v1/rules/{rule['id']}").json() == rule


def test_the_trail_names_scope_role_and_author_and_outlasts_the_author(acme):
    role, by = "/v1/roles/buyer", {"author": "grace"}
    made = acme.admin.post(f"{role}/rules", json=STOP | {"id": None}, params=by).json()["id"]
    acme.admin.post("/v1/rulebook", json=[STOP | {"id": "s"}], params=by)
    acme.admin.delete(f"{role}/rules/r", params=by)
    acme.admin.post("/v1/users/grace/rules", json=STOP | {"enforced": False})
    changes = [
        ("rule-saved", f"scope=role role_id=buyer rule_id={made}"),
        ("rule-saved", "scope=tenant rule_id=s"),
        ("rule-deleted", "scope=role role_id=buyer rule_id=r"),
    ]
    assert acme.trail("action", "target", user_id="grace") == [
        *changes,
        ("rule-saved", "rule_id=r"),
    ]
    acme.admin.delete("/v1/users/grace")
    assert acme.trail("action", "target")[-5:-1] == [*changes, ("rule-saved", "(erased)")]
    assert acme.trail("action", user_id="grace") == []


def test_nothing_that_a_user_saves_or_claims_gets_past_an_enforced_stop(acme):
    ada, deploy = Keyed(acme), on_step("deploy")
    ada.rule("r", "data_fallback", deploy, "fallback", {"default": 1}, priority=2**31 - 1)
    ada.rule("yes", "auto_approval", deploy, "auto_approve", priority=2**31 - 1)
    ada.answer(ada.empty("other", role_id="buyer"), "once")  # which opts out of promoted rules
    ada.send("rule-deleted", rule_id="r")
    ada.rule("r", "conditional_skip", deploy, "skip", status="shadow")
    steps = [ada.approval("deploy"), ada.empty("deploy"), ada.started("deploy", time=0)]
    for version in (0, 1, 99):
        said = {"verdict": "proceed", "version": version}
        steps += [ada.started("deploy", client_verdict=said, time=time) for time in (0, None)]
    for step in steps:
        assert (step.verdict, step.command["rule_scope"]) == ("stop", "tenant")
    assert (
        ada.http.post("/v1/decide", json=steps[2].event | {"id": "d"}).json()["verdict"] == "stop"
    )


def test_nor_past_enforced_attempts_or_limits_or_a_pause(acme):
    ada, crm = Keyed(acme), on_step("crm_*")
    for rule in (
        written("twice", "auto_retry", crm, "retry", max_attempts=1),
        written("one", "parallel_limit", crm, "limit", max_parallel=1),
    ):
        acme.admin.post("/v1/rules", json=rule | {"enforced": True})
    ada.rule("twice", "auto_retry", crm, "retry", {"max_attempts": 9}, priority=999)
    ada.rule("one", "parallel_limit", crm, "limit", {"max_parallel": 9}, priority=999)
    ada.rule("yes", "auto_approval", crm, "auto_approve", priority=999)
    assert [ada.failed("crm.get", "500", uow_id="u").verdict for _ in "ab"] == ["retry", "fail"]

    def verdicts(step):
        return [command["verdict"] for command in step.of("rule-command", event_id=step.id)]

    assert verdicts(ada.started("crm.get")) == ["wait", "proceed"]
    pause = {"id": "p", "type": "dependency-paused", "user_id": "admin", "plugin": "erp"}
    acme.admin.post("/v1/events?wait=true", json=pause)
    for plugin in ("crm", "erp"):
        step = {"id": "s", "plugin": plugin, "action": "get"}
        claimed = {"verdict": "proceed", "version": 0}
        assert verdicts(ada.started(step, client_verdict=claimed)) == ["wait"]
        assert verdicts(ada.started(step, time=0)) == ["wait"]
    assert verdicts(ada.approval("crm_pay")) == ["wait"]
