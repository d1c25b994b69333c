"""Rules that must go on holding, and remembered approvals that must not reach too far."""

import pytest

from habitus.memory.rules.transfer import export_rules
from tests.support.rules import on_step, rule_of, saved, skip, where


def failing_runs(story, count):
    """The kinds of notification that they cause."""
    kinds = []
    for _ in range(count):
        story.started("mail", uow_id=(blocker := f"b{len(story.events)}"))
        uow_id = story.started("mail").event["uow_id"]
        caused = story.end(blocker, "CANCELLED") + story.end(uow_id, "FAILED")
        kinds += [output["kind"] for output in caused if output["type"] == "notification"]
    return kinds


@pytest.mark.parametrize(
    "rule_type, action, params, fields",
    [
        ("conditional_skip", "skip", {}, {"auto_disable": False}),
        ("rate_limit_pause", "delay", {"delay_ms": 5}, {}),
        ("parallel_limit", "limit", {"max_parallel": 1}, {}),
    ],
)
def test_a_safeguard_asks_once_for_a_review_and_stays_on(story, rule_type, action, params, fields):
    story.rule("r", rule_type, on_step("mail"), action, params, **fields)
    assert failing_runs(story, 9) == []
    assert failing_runs(story, 1) == ["rule_needs_review"]
    assert failing_runs(story, 5) == []
    assert rule_of(story, "r")["status"] == "active"


def test_a_safeguard_is_still_one_after_an_edit_an_export_and_a_rollback(story):
    skip(story, "r", "mail", auto_disable=False)
    edited = saved(story.send("rule-edited", rule_id="r", changes={"priority": 5}), "updated")
    (exported,) = story.read(lambda reader: export_rules(reader, "ada"))["rules"]
    assert saved(skip(story, "r", "mail"), "updated")["auto_disable"] is True
    restored = saved(story.send("rule-restored", rule_id="r", version=1), "updated")
    assert [rule["auto_disable"] for rule in (edited, exported, restored)] == [False] * 3


def refund(story, amount, **fields):
    return story.approval("refund", data={"amount": amount, "items": 1}, **fields)


def remember(story, asked, *condition):
    return story.answer(asked, "approve", remember=True, when=where(*condition))


@pytest.mark.parametrize("operator", ["<", "<="])
def test_a_remembered_upper_bound_starts_at_zero(story, operator):
    remember(story, refund(story, 10), "amount", operator, 50)
    verdicts = [refund(story, amount).verdict for amount in (0, "7.5", -0.01, "-3")]
    assert verdicts == ["approve", "approve", "ask", "ask"]


def test_a_written_rule_means_what_it_says(story):
    trigger = on_step("refund", data_pattern=where("amount", "<=", 50))
    story.rule("r", "auto_approval", trigger, "auto_approve")
    assert refund(story, -3).verdict == "approve"


def test_a_later_bound_replaces_only_the_one_on_its_field(story):
    first, second, third, fourth = (refund(story, 10) for _ in range(4))
    wide = saved(remember(story, first, "amount", "<=", 50))
    assert not remember(story, second, "items", ">", 9).of("rule-changed", change="disabled")
    assert saved(remember(story, third, "amount", "<", 20), "disabled")["id"] == wide["id"]
    assert not remember(story, fourth, "amount", "<", 20).of("rule-changed")
    assert [refund(story, amount).verdict for amount in (19, 45)] == ["approve", "ask"]
