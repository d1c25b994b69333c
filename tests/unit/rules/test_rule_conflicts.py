"""Conflicts, and rules in shadow."""

from itertools import product

import pytest

from habitus.memory.rules.queries import shadow_mode
from habitus.memory.rules.triggers import glob
from tests.support.rules import on_step, rule_of, skip, when_no_mails, where


def conflicts(caused):
    return [(c["type"], c["rule_id"]) for c in caused.one("rule-changed")["conflicts"]]


def amount(*test):
    return {"data_pattern": where("sum", *test)}


def hours(start, end):
    return {"time_condition": {"hours": {"start": start, "end": end}}}


@pytest.mark.parametrize(
    ("one", "other", "meet"),
    [
        (on_step("crm_*"), on_step("*_get"), True),
        (on_step("crm_*"), on_step("crm_get"), True),
        (on_step("crm_*"), on_step("crm_g*"), True),
        (on_step("*_get"), on_step("*crm_get"), True),
        (on_step("crm_*"), {}, True),
        (on_step("crm_*"), on_step("erp_*"), False),
        (on_step("crm_*_get"), on_step("crm_*_put"), False),
        (amount("<", 50), amount(">", 49.5), True),
        (amount("<=", 50), amount(">=", 50), True),
        (amount("<", 50), amount(">=", 50), False),
        (amount("==", 1), amount("==", 1.0), True),
        (amount("==", 1), amount("in", [1, 2]), True),
        (amount("==", 1), amount("==", 2), False),
        (amount("empty"), amount("not_empty"), False),
        ({"context_condition": {"a": 1}}, {"context_condition": {"b": 2}}, True),
        ({"context_condition": {"a": 1}}, {"context_condition": {"a": 2}}, False),
        (hours(22, 6), hours(5, 9), True),
        (hours(22, 6), hours(6, 22), False),
    ],
)
def test_different_verdicts_conflict_if_one_event_could_meet_both(story, one, other, meet):
    story.rule("a", "conditional_skip", one, "skip")
    second = story.rule("b", "conditional_skip", other, "stop")
    assert conflicts(second) == [("contradictory_action", "a")] * meet
    assert len(rule_of(story, "a")["conflicts"]) == meet


@pytest.mark.parametrize(
    ("one", "other", "meet"),
    [("429", "503", False), (r"5\d\d", "503", True), (r"5\d\d", r"4\d\d", False)],
)
def test_error_codes_conflict_only_if_they_overlap(story, one, other, meet):
    story.rule("a", "auto_retry", {"error_pattern": one}, "retry")
    second = story.rule(
        "b", "use_fallback_plugin", {"error_pattern": other}, "fallback", {"plugin": "p"}
    )
    assert bool(conflicts(second)) is meet


def test_overlap_of_globs_agrees_with_trying_every_short_name():
    patterns = ["".join(p) for size in (1, 2, 3) for p in product("ab*?", repeat=size)]
    names = ["".join(name) for size in range(6) for name in product("ab", repeat=size)]
    matched = {p: {name for name in names if glob(p).matches(name)} for p in patterns}
    for one, other in product(patterns, repeat=2):
        assert glob(one).overlaps(glob(other)) == bool(matched[one] & matched[other]), (one, other)


def test_an_equal_rule_is_redundant_and_is_kept_all_the_same(story):
    skip(story, "a", "x")
    assert conflicts(skip(story, "a", "x")) == []
    assert conflicts(skip(story, "wider", "x*", priority=1)) == []
    assert conflicts(skip(story, "b", "x")) == [("redundant", "a")]
    assert story.started("x").command["rule_id"] == "b"


def test_the_resolution_names_the_rule_that_wins(story):
    when_no_mails(story, "high", "stop", priority=200)
    (conflict,) = when_no_mails(story, "low", "continue").one("rule-changed")["conflicts"]
    assert '"high"' in conflict["resolution"]


def test_rules_that_cannot_answer_the_same_event_do_not_conflict(story):
    skip(story, "other agent", "x", agent_id="a")
    skip(story, "off", "x", status="inactive")
    skip(story, "over", "x", expires_at="2020-01-01T00:00:00Z")
    story.rule("failures", "auto_retry", on_step("x"), "retry")
    story.rule("alert", "alert_on_condition", on_step("x"), "alert")
    assert conflicts(skip(story, "r", "x", "stop", agent_id="b")) == []
    assert conflicts(skip(story, "r", "x", "stop")) == [("contradictory_action", "other agent")]


def test_a_shadow_rule_changes_nothing_and_reports_even_behind_a_verdict(story):
    when_no_mails(story, "trial", "stop", status="shadow")
    step = story.empty()
    assert (step.verdict, step.command["shadow"][0]["verdict"]) == ("ask", "stop")
    assert not step.of("notification") and rule_of(story, "trial")["applied_count"] == 0
    skip(story, "live", "*", priority=900)
    assert story.empty().command["shadow"][0]["rule_id"] == "trial"
    assert "shadow" not in story.started("other").command


def test_a_shadow_rule_with_no_verdict_reports_what_would_follow(story):
    when_no_mails(story, "trial", "continue", status="shadow")
    assert story.empty().command["shadow"][0]["verdict"] == "proceed"
    both = story.started("inbox.list", expects=["mails", "labels"])
    assert both.command["shadow"][0]["verdict"] == "ask"


def test_one_switch_puts_all_of_a_tenants_rules_in_shadow(story):
    skip(story, "r", "x", user_id="bo")
    story.send("shadow-mode-set", enabled=True, tenant="other")
    assert story.started("x", user_id="bo").verdict == "skip"
    story.send("shadow-mode-set", enabled=True)
    command = story.started("x", user_id="bo").command
    assert (command["verdict"], command["shadow"][0]["verdict"]) == ("proceed", "skip")
    assert story.read(shadow_mode)
    story.send("shadow-mode-set", enabled=False)
    assert story.started("x", user_id="bo").verdict == "skip"
    assert not story.read(shadow_mode)


TENANT, ENFORCED = {"scope": "tenant"}, {"scope": "tenant", "enforced": True}
BUYER = {"scope": "role", "role_id": "buyer"}


def protect(story, **fields):
    return story.rule("p", "protect_dependency", {}, "protect", **fields)


@pytest.mark.parametrize(
    ("low", "high", "why"),
    [
        (ENFORCED, {}, "it is enforced"),
        (ENFORCED, BUYER, "it is enforced"),
        (ENFORCED, BUYER | {"enforced": True}, "the tenant's go before a role's"),
        (BUYER | {"enforced": True}, TENANT, "it is enforced"),
        (BUYER, TENANT, "a role's own rules"),
        ({}, TENANT, "a user's own rules"),
        ({}, BUYER, "a user's own rules"),
    ],
)
def test_the_resolution_goes_by_scope_before_priority_as_the_answer_does(story, low, high, why):
    both = [("stop", 1, "low", low), ("skip", 900, "high", high)]
    for action, priority, name, place in sorted(both, key=lambda one: not one[3]):
        last = skip(story, "same id", "x", action, priority=priority, name=name, **place)
    (conflict,) = last.one("rule-changed")["conflicts"]
    assert '"low"' in conflict["resolution"] and why in conflict["resolution"]
    assert conflict["scope"] == (low or high)["scope"]
    assert story.started("x", role_id="buyer").verdict == "stop"


def test_the_rules_of_two_roles_never_conflict(story):
    skip(story, "a", "x", **BUYER)
    for action in ("skip", "stop"):
        assert conflicts(skip(story, "b", "x", action, scope="role", role_id="seller")) == []
    assert conflicts(skip(story, "b", "x", "stop", **BUYER)) == [("contradictory_action", "a")]


def test_a_rule_that_the_tenant_already_has_is_redundant(story):
    rate = {"calls": 5, "per_seconds": 1}
    story.rule("all", "rate_limit", {}, "throttle", rate, **TENANT)
    (found,) = story.rule("r", "rate_limit", {}, "throttle", rate).one("rule-changed")["conflicts"]
    assert (found["type"], found["rule_id"]) == ("redundant", "all")
    assert "for everyone" in found["resolution"]
    assert conflicts(story.rule("r", "rate_limit", {}, "throttle", rate | {"calls": 1})) == []
    assert conflicts(skip(story, "r", "x")) == []


def test_an_enforced_rule_bars_what_would_otherwise_get_along_with_it(story):
    for enforced in (False, True):
        skip(story, "guard", "pay", scope="tenant", enforced=enforced)
        story.rule("few", "auto_retry", {}, "retry", scope="tenant", enforced=enforced)
        approval = story.rule("a", "auto_approval", on_step("pay"), "auto_approve")
        assert conflicts(approval) == [("contradictory_action", "guard")] * enforced
        assert story.approval("pay").verdict == ("ask" if enforced else "approve")
        more = story.rule("many", "auto_retry", {}, "retry", {"max_attempts": 9})
        assert conflicts(more) == [("contradictory_action", "few")] * enforced
        assert story.failed("x", "503", attempt=5).verdict == ("fail" if enforced else "retry")


@pytest.mark.parametrize(
    ("errors", "meet"),
    [(None, True), ("404|503", True), (r"4\d\d", True), ("404", False), ("40[0-4]", False)],
)
def test_protection_conflicts_only_with_another_answer_to_the_vendors_errors(story, errors, meet):
    skip(story, "guard", "*", "stop", **TENANT)
    story.rule("retry", "auto_retry", {"error_pattern": "500"}, "retry", **BUYER)
    assert conflicts(protect(story, **TENANT)) == []
    trigger = {"error_pattern": errors}
    spare = story.rule("f", "use_fallback_plugin", trigger, "fallback", {"plugin": "spare"})
    assert (("contradictory_action", "p") in conflicts(spare)) is meet
