"""Which rule answers when a user, a role and the tenant each have one."""

import pytest

from habitus.memory.rules.records import RULES, rule_key_in, show_rule
from tests.support.fleet import APPROVAL, CRM, last, verdicts

CLERK = {"scope": "role", "role_id": "clerk"}
TENANT = {"scope": "tenant"}


def shown(story, rule_id, scope="tenant", role_id=None):
    def read(reader):
        view = reader.view("")
        return show_rule(view, view.get(RULES, rule_key_in(scope, role_id, rule_id)))

    return story.read(read)


def test_rules_of_one_id_are_tried_by_scope_whatever_their_priority(story):
    order = [TENANT | {"enforced": True}, CLERK | {"enforced": True}, {}, CLERK, TENANT]
    for priority, fields in enumerate(order):
        rule_id = "hard" if "enforced" in fields else "soft"
        story.rule(rule_id, "conditional_skip", CRM, "skip", priority=priority, **fields)
    for fields in order:
        command = story.started("crm.get", role_id="clerk").command
        assert command["rule_id"] == ("hard" if "enforced" in fields else "soft")
        assert command.get("rule_scope") == fields.get("scope")
        named = {"scope": fields.get("scope"), "role_id": "clerk"}
        story.send("rule-deleted", rule_id=command["rule_id"], **named)
    assert story.started("crm.get", role_id="clerk").verdict == "proceed"


def test_a_shared_rule_stays_within_its_role_and_its_tenant(story):
    story.rule("r", "conditional_skip", CRM, "skip", **CLERK)
    story.rule("r", "conditional_skip", {"step_pattern": "erp_*"}, "skip", **TENANT)
    assert story.started("crm.get", role_id="buyer").verdict == "proceed"
    assert story.started("crm.get").verdict == "proceed"
    assert story.started("erp.get", tenant="other").verdict == "proceed"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"scope": "role"}, "needs a role_id"),
        ({"role_id": "clerk"}, "role_id goes with"),
        ({"scope": "tenant", "role_id": "clerk"}, "role_id goes with"),
        ({"enforced": True}, "enforced needs"),
        ({"scope": "world"}, "rule.scope"),
        ({"id": rule_key_in("tenant", None, "r")}, "rule.id"),
    ],
)
def test_a_scope_that_makes_no_sense_is_refused(story, fields, cause):
    saved = story.rule("r", "conditional_skip", CRM, "skip", refusable=True, **fields)
    assert cause in saved.refusal["detail"]


def test_it_is_edited_restored_and_expired_for_everyone(story):
    saved = story.rule("r", "conditional_skip", CRM, "skip", scope=" Tenant ", user_id="root")
    assert saved.one("rule-changed", user_id="root")["rule"]["scope"] == "tenant"
    story.send("rule-edited", rule_id="r", changes={"status": "inactive"}, **TENANT)
    assert story.started("crm.get", user_id="bo").verdict == "proceed"
    story.send("rule-restored", rule_id="r", version=1, **TENANT)
    assert story.started("crm.get", user_id="bo").verdict == "skip"
    story.send("rule-edited", rule_id="r", changes={"expires_at": "2026-03-03"}, **TENANT)
    story.later(days=2)
    story.tick().one("rule-changed", change="expired", user_id="admin")
    assert story.started("crm.get", user_id="bo").verdict == "proceed"


@pytest.mark.parametrize("scope", [None, "tenant"])
def test_an_edit_cannot_move_a_rule_to_another_scope(story, scope):
    story.rule("r", "conditional_skip", CRM, "skip", scope=scope)
    changes = {"scope": "user" if scope else "tenant"}
    edited = story.send("rule-edited", rule_id="r", scope=scope, changes=changes, refusable=True)
    assert edited.refusal["detail"] == "rule.scope: cannot be changed"


def test_it_counts_all_its_users_and_asks_for_a_look_instead_of_turning_off(story):
    story.rule("r", "conditional_skip", CRM, "skip", **TENANT)
    told = []
    for number in range(12):
        story.started("crm.get", user_id=f"u{number}", uow_id="run")
        told += story.end("run", "FAILED", user_id=f"u{number}").of("notification")
    assert [(n["kind"], n["user_id"]) for n in told] == [("rule_needs_review", "admin")]
    rule = shown(story, "r")
    assert (rule["status"], rule["applied_count"], rule["failure_count"]) == ("active", 12, 12)
    assert rule["last_applied_execution_id"] is None


def test_in_shadow_it_only_reports(story):
    story.limit(1, status="shadow")
    story.rule("r", "conditional_skip", CRM, "stop", status="shadow", enforced=True, **TENANT)
    for _ in range(2):
        command = story.started("crm.get").command
        assert command["verdict"] == "proceed"
        assert [one["verdict"] for one in command["shadow"]] == ["stop", "proceed"]


def test_an_own_retry_does_not_add_to_the_attempts_of_an_enforced_one(story):
    story.rule("two", "auto_retry", CRM, "retry", {"max_attempts": 2}, enforced=True, **TENANT)
    story.rule("mine", "auto_retry", CRM, "retry", {"max_attempts": 9})
    assert story.failed("crm.get", "500", attempt=2).command["rule_id"] == "two"
    assert story.failed("crm.get", "500", attempt=3).verdict == "fail"


def test_an_own_approval_does_not_get_past_an_enforced_skip(story):
    story.rule("mine", "auto_approval", CRM, "auto_approve")
    assert story.started(APPROVAL).verdict == "approve"
    story.rule("no", "conditional_skip", CRM, "skip", enforced=True, **TENANT)
    assert story.started(APPROVAL).verdict == "ask"


@pytest.mark.parametrize("scope", ["user", "tenant"])
def test_a_limit_applies_whoever_approved(story, scope):
    story.limit(1, scope=scope, priority=1)
    first = story.started(APPROVAL)
    assert last(story.started(APPROVAL))["verdict"] == "ask"
    assert story.answer(first, "approve").released == {first.id: "approve"}
    story.rule("yes", "auto_approval", CRM, "auto_approve", {"reason": "small"})
    second = story.started(APPROVAL)
    assert verdicts(second) == ["wait"]
    approved = story.ends(first).one("rule-command", event_id=second.id)
    assert (approved["verdict"], approved["rule_id"]) == ("approve", "yes")
    assert approved["params"] == {"reason": "small"}


def test_a_clients_word_does_not_get_it_past_an_enforced_limit(story):
    story.limit(1, enforced=True)
    story.started("crm.get", user_id="bo")
    claimed = story.started("crm.get", client_verdict={"verdict": "proceed", "version": 0})
    assert claimed.verdict == "wait"
    assert claimed.command["client_verdict"]["standing"] == "refuted"


def test_a_shared_cache_keeps_each_users_outputs_apart_until_it_changes(story):
    story.rule("c", "cache_result", CRM, "cache", {"invalidate_on": ["edit"]}, **TENANT)
    for change in (
        lambda: story.send("cache-invalidated", name="edit"),
        lambda: story.rule("c", "cache_result", CRM, "cache", **TENANT),
    ):
        story.ends(story.started("crm.get"), data="ada's")
        assert story.started("crm.get").command["params"] == {"output": "ada's"}
        assert story.started("crm.get", user_id="bo").verdict == "proceed"
        change()
        assert story.started("crm.get").verdict == "proceed"


def test_a_shared_escalation_counts_each_users_failures_in_a_row(story):
    story.rule("e", "escalate_on_failure", CRM, "escalate", {"after": 2}, **TENANT)
    story.failed("crm.get", "400")
    story.completed("crm.get")
    story.failed("crm.get", "400", user_id="bo")
    assert not story.failed("crm.get", "400").of("notification")
    story.failed("crm.get", "400").one("notification", kind="escalation", user_id="ada")
