"""Saving, refusing, editing and restoring rules."""

import pytest

from habitus.memory.rules.queries import RuleFilter, list_rules, rule_versions
from tests.support.rules import kinds_stored, on_step, rule_of, saved, skip, where
from tests.support.story import Story

BARE = {"rule_type": "conditional_skip", "trigger_condition": {}, "action": {"type": "skip"}}


def edit(story, refusable=False, **changes):
    return story.send("rule-edited", rule_id="r", changes=changes, refusable=refusable)


def versions(story):
    history = story.read(lambda reader: rule_versions(reader, "ada", "r"))
    return [(version["version"], version["change"]) for version in history]


def test_a_bare_rule_gets_defaults_and_an_id_from_its_event(story):
    rule = saved(story.send("rule-saved", rule=BARE))
    assert (rule["status"], rule["created_from"], rule["priority"]) == ("active", "manual", 100)
    assert saved(Story().send("rule-saved", rule=BARE))["id"] == rule["id"]
    assert saved(story.send("rule-saved", rule=BARE))["id"] != rule["id"]


def test_a_rule_that_was_read_can_be_saved_again(story):
    rule = saved(skip(story, "r", "a")) | {"applied_count": 99}
    assert saved(story.send("rule-saved", rule=rule), "updated")["applied_count"] == 0


def test_every_change_is_announced_and_kept(story):
    assert saved(skip(story, "r", "a"))
    assert saved(skip(story, "r", "b"), "updated")
    assert saved(skip(story, "r", "b", status="inactive"), "disabled")
    assert saved(story.send("rule-deleted", rule_id="r"), "deleted")
    assert versions(story) == [(3, "deleted"), (3, "disabled"), (2, "updated"), (1, "created")]
    again = story.send("rule-deleted", rule_id="r", refusable=True)
    assert again.refusal["reason"] == "not_found"


@pytest.mark.parametrize(
    ("faulty", "place"),
    [
        ({"trigger_condition": {"error_pattern": "("}}, "error_pattern"),
        ({"trigger_condition": {"error_pattern": r"(a)\1"}}, "error_pattern"),
        ({"trigger_condition": {"step_pattern": "a\\"}}, "step_pattern"),
        ({"trigger_condition": {"time_condition": {"timezone": "Mars/Base"}}}, "timezone"),
        ({"trigger_condition": {"time_condition": {"days": ["Funday"]}}}, "days"),
        ({"trigger_condition": {"data_pattern": where("a", "~", 1)}}, "operator"),
        ({"trigger_condition": {"data_pattern": where("a", "<", "few")}}, "data_pattern"),
        ({"trigger_condition": {"data_pattern": where("a", "in", 1)}}, "data_pattern"),
        ({"trigger_condition": {"data_pattern": where("a", "==")}}, "data_pattern"),
        ({"trigger_condition": {"step_patern": "a"}}, "step_patern"),
        ({"agent": "bot"}, "agent"),
        ({"rule_type": "guess"}, "rule_type"),
        ({"action": {"type": "retry"}}, "action.type"),
        ({"action": {"type": "skip", "params": {"hard": True}}}, "hard"),
        ({"rule_type": "auto_approval", "action": {"type": "auto_approve"}}, "step_pattern"),
        ({"rule_type": "skip_on_empty"}, "data_pattern"),
        ({"rule_type": "data_fallback", "action": {"type": "fallback"}}, "default"),
    ],
)
def test_a_faulty_rule_is_refused_with_the_place_of_its_fault(story, faulty, place):
    refusal = story.send("rule-saved", rule=BARE | faulty, refusable=True).refusal
    assert refusal["reason"] == "invalid_rule"
    assert place in refusal["detail"]


def test_an_adjustment_is_checked_when_the_rule_is_saved(story):
    adaptive = {"applications": 1, "success_rate": 0, "adjust": {"max_atempts": 9}}
    refused = story.rule(
        "r", "auto_retry", {}, "retry", {"adaptive_threshold": adaptive}, refusable=True
    )
    assert "adjust.max_atempts" in refused.refusal["detail"]


@pytest.mark.parametrize(
    "private",
    ["ada@example.org", "+44 20 7946 0958", "(415) 555-0132", "4111 1111 1111 1111"],
)
def test_personal_data_is_refused_wherever_it_stands(story, private):
    for part in (
        {"description": f"ask {private} first"},
        {"trigger_condition": {"data_pattern": where("who", "in", ["x", private])}},
        {"action": {"type": "skip", "params": {"unknown": {private: 1}}}},
    ):
        refusal = story.send("rule-saved", rule=BARE | part, refusable=True).refusal
        assert refusal["reason"] == "private_data"
        assert private not in refusal["detail"]


@pytest.mark.parametrize(
    "harmless", [1767700800000, "2026-03-02 10:00", "10.0.12.255", "pkg@1.2.3", 1_000_000_000]
)
def test_numbers_and_dates_are_not_taken_for_personal_data(story, harmless):
    trigger = {"data_pattern": where("x", "==", harmless)}
    assert saved(story.rule("r", "conditional_skip", trigger, "skip"))


def test_a_user_has_a_limited_number_of_rules():
    story = Story(max_rules_per_user=1)
    skip(story, "r", "a")
    assert skip(story, "s", "a", refusable=True).refusal["reason"] == "too_large"
    assert saved(skip(story, "r", "b"), "updated")


def test_an_edit_changes_only_what_it_names(story):
    story.rule("r", "auto_retry", on_step("a"), "retry", {"backoff_ms": 5}, name="Old", priority=7)
    edit(story, name=None, action={"params": {"max_attempts": 9}})
    rule = rule_of(story, "r")
    assert (rule["name"], rule["priority"], rule["version"]) == (None, 7, 2)
    assert rule["action"]["params"] == {"backoff_ms": 5, "max_attempts": 9}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"id": "other"}, "invalid_rule"),
        ({"priorty": 1}, "invalid_rule"),
        ({"trigger_condition": None}, "invalid_rule"),
        ({"status": "active", "expires_at": "2020-01-01T00:00:00Z"}, "invalid_rule"),
        ({"name": "for ada@example.org"}, "private_data"),
    ],
)
def test_a_bad_edit_changes_nothing(story, changes, reason):
    skip(story, "r", "a")
    assert edit(story, True, **changes).refusal["reason"] == reason
    assert versions(story) == [(1, "created")]


def test_an_earlier_version_comes_back_as_the_newest_even_after_deletion(story):
    skip(story, "r", "a")
    skip(story, "r", "b")
    story.send("rule-deleted", rule_id="r")
    assert saved(story.send("rule-restored", rule_id="r", version=1))["version"] == 3
    story.later(days=31)
    story.tick()
    assert story.started("a").verdict == "skip"
    assert len(versions(story)) == 4


def test_history_is_bounded_and_goes_a_month_after_its_rule(story):
    for number in range(25):
        skip(story, "r", "a", priority=number)
    assert [version for version, _ in versions(story)] == list(range(25, 5, -1))
    too_old = story.send("rule-restored", rule_id="r", version=5, refusable=True)
    assert too_old.refusal["reason"] == "not_found"
    story.send("rule-deleted", rule_id="r")
    story.later(days=30)
    story.tick()
    assert "rule_version" not in kinds_stored(story)


def test_rules_are_listed_in_the_order_tried_and_can_be_filtered(story):
    skip(story, "low", "crm_*", priority=1, name="Quiet CRM")
    skip(story, "off", "erp_*", status="inactive", agent_id="bot")
    story.rule("any", "auto_retry", {}, "retry", created_from="insight")

    def listed(offset=0, **wanted):
        rules = story.read(lambda r: list_rules(r, "ada", RuleFilter(**wanted), offset=offset))
        return [rule["id"] for rule in rules]

    assert (listed(), listed(2)) == (["off", "any", "low"], ["low"])
    assert listed(status="inactive") == listed(agent_id="bot") == ["off"]
    assert listed(rule_type="auto_retry") == listed(created_from="insight") == ["any"]
    assert (listed(step="crm_get"), listed(text="quiet")) == (["any", "low"], ["low"])
