"""Which rules are tried, in what order, and what happens when none gives a verdict."""

import pytest

from tests.support.rules import NO_MAILS, on_step, skip, when_no_mails, where


def test_with_no_rules_a_step_proceeds_and_a_failure_fails(story):
    assert story.started("a").command["rule_id"] is None
    assert story.started("a").verdict == story.completed("a").verdict == "proceed"
    assert story.failed("a", "E1", expects=["x"]).verdict == "fail"


def test_priority_comes_first_then_the_agent_then_the_latest_save(story):
    def winner():
        return story.started("a", agent_id="bot").command["rule_id"]

    skip(story, "old", "a")
    skip(story, "new", "a")
    assert winner() == "new"
    skip(story, "old", "a")
    assert winner() == "old"
    skip(story, "own", "a", agent_id="bot")
    skip(story, "later", "a")
    assert winner() == "own"
    skip(story, "high", "a", priority=101)
    skip(story, "own", "a", agent_id="bot")
    assert winner() == "high"


def test_a_rule_answers_only_its_user_and_agent(story):
    skip(story, "r", "a", agent_id="bot")
    assert story.started("a", agent_id="bot").verdict == "skip"
    for other in ({"agent_id": "x"}, {}, {"agent_id": "bot", "user_id": "bo"}):
        assert story.started("a", **other).verdict == "proceed"
    assert story.started("a", agent_id="bot", tenant="other").verdict == "proceed"


def test_an_inactive_rule_is_not_tried(story):
    skip(story, "r", "a", status="inactive")
    assert story.started("a").verdict == "proceed"


def test_a_rule_stops_answering_at_its_expiry_and_a_tick_says_so(story):
    skip(story, "r", "a", expires_at="2026-03-03T00:00:00Z")
    assert story.started("a", time="2026-03-02T23:59:59.999Z").verdict == "skip"
    assert story.started("a", time="2026-03-03T00:00:00Z").verdict == "proceed"
    story.later(days=1)
    assert story.tick().one("rule-changed", change="expired")["rule"]["status"] == "expired"


def test_rules_before_the_verdict_act_on_the_way_and_those_after_it_do_not(story):
    story.rule("before", "alert_on_condition", on_step("a"), "alert", priority=300)
    story.rule("pause", "rate_limit_pause", on_step("a"), "delay", {"delay_ms": 5}, priority=250)
    skip(story, "verdict", "a", priority=200)
    story.rule("after", "alert_on_condition", on_step("a"), "alert")
    step = story.started("a")
    assert (step.verdict, step.command["delay_ms"]) == ("skip", 5)
    assert [notice["rule_id"] for notice in step.of("notification")] == ["before"]


def test_continue_passes_over_later_rules_about_its_field_and_names_itself(story):
    when_no_mails(story, "waive", "continue", priority=200)
    when_no_mails(story, "stop", "stop")
    assert (story.empty().verdict, story.empty().command["rule_id"]) == ("proceed", "waive")


def test_continue_lets_every_other_rule_go_on(story):
    when_no_mails(story, "waive", "continue", priority=200)
    skip(story, "other", "inbox_*")
    assert (story.empty().verdict, story.empty().command["rule_id"]) == ("skip", "other")


def test_continue_cannot_waive_a_limit(story):
    when_no_mails(story, "waive", "continue", priority=200)
    story.rule("one", "parallel_limit", {"data_pattern": NO_MAILS}, "limit", {"max_parallel": 1})
    assert [story.empty().verdict, story.empty().verdict] == ["proceed", "wait"]


def test_empty_fields_are_asked_about_in_turn_and_then_the_approval(story):
    step = story.approval("pay", data={"a": 1, "c": ""}, expects=["a", "b", "c"])
    assert step.one("decision-request", request_id=step.id)["field"] == "b"
    second = story.answer(step, "continue")
    assert second.one("decision-request", request_id=f"{step.id}:2")["field"] == "c"
    third = story.answer(step, "continue", request_id=f"{step.id}:2")
    assert third.released == {step.id: "ask"}
    assert third.one("decision-request")["kind"] == "approval"
    assert story.answer(step, "approve", request_id=f"{step.id}:3").released == {step.id: "approve"}


def test_a_released_step_still_waits_for_a_full_limit(story):
    story.rule("one", "parallel_limit", on_step("inbox_*"), "limit", {"max_parallel": 1})
    story.started("inbox.list", uow_id="running")
    asked = story.empty()
    assert asked.verdict == "ask"
    assert story.answer(asked, "continue").released == {asked.id: "wait"}
    assert story.end("running").released == {asked.id: "proceed"}


@pytest.mark.parametrize(
    ("rule_type", "action", "params"),
    [
        ("conditional_skip", "skip", {}),
        ("skip_on_empty", "skip", {}),
        ("skip_on_empty", "continue", {}),
        ("data_fallback", "fallback", {"default": 1}),
        ("cache_result", "cache", {}),
    ],
)
def test_nothing_but_approve_gets_past_an_approval(story, rule_type, action, params):
    story.rule("r", rule_type, on_step("pay", data_pattern=NO_MAILS), action, params)
    story.started("pay", uow_id="plain", data={"mails": []})
    story.completed("pay", uow_id="plain", data={"paid": True})
    assert story.approval("pay", data={"mails": []}).verdict == "ask"


def test_a_released_approval_is_not_skipped_by_a_rule_made_meanwhile(story):
    step = story.approval("pay", data={}, expects=["a", "mails"])
    when_no_mails(story, "r", "skip", "pay", created_from="user_decision")
    assert story.answer(step, "continue").released == {step.id: "ask"}


def test_a_rule_may_still_stop_at_an_approval(story):
    story.rule("r", "conditional_skip", {"data_pattern": where("sum", ">", 9)}, "stop")
    assert story.approval("pay", data={"sum": 10}).verdict == "stop"


def test_a_promoted_rule_is_tried_after_the_users_own(story):
    for teacher in "abcde":
        story.answer(story.empty(user_id=teacher, role_id="clerk"), "stop")
    assert story.empty(role_id="clerk").command["rule_id"] == "rule:inbox_list:mails"
    skip(story, "own", "inbox_list", priority=1)
    assert story.empty(role_id="clerk").command["rule_id"] == "own"
