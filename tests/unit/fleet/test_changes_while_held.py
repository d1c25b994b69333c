"""In an incident an operator pauses, changes the rules, and resumes."""

import pytest

from tests.support.fleet import APPROVAL, CRM, moment, states


@pytest.fixture
def held(story):
    story.pause()
    return [story.started("crm.get", user_id=f"u{number}") for number in range(8)]


def test_a_new_limit_holds_them(story, held):
    story.limit(2)
    assert list(story.resume().released) == [one.id for one in held[:2]]


def test_a_new_rate_spaces_them(story, held):
    story.rate(1, 60)
    first, *moments = map(moment, story.resume().of("rule-command"))
    assert [one - first for one in moments] == [60_000 * number for number in range(1, 8)]


def test_new_protection_paces_them(story, held):
    story.protect()
    assert list((resumed := story.resume()).released) == [one.id for one in held[:4]]
    assert states(resumed) == ["throttled"]


def test_a_new_enforced_stop_ends_them_and_also_what_waits_for_approval(story, held):
    asked = story.started(APPROVAL)
    story.limit(1)
    story.rule("no", "conditional_skip", CRM, "stop", scope="tenant", enforced=True)
    assert story.resume().released == {one.id: "stop" for one in held}
    assert story.answer(asked, "approve").released == {asked.id: "stop"}
    assert "shared_slot" not in story.tables()


@pytest.mark.parametrize("seconds", [None, 1000])
def test_the_deadline_is_that_of_the_rule_as_it_is(story, seconds):
    story.protect(max_wait_seconds=100)
    story.pause()
    start = story.started("crm.get")
    if seconds is None:
        story.send("rule-deleted", rule_id="guard", scope="tenant")
    else:
        story.protect(max_wait_seconds=seconds)
    story.later(seconds=200)
    assert not story.tick().released
    story.later(seconds=1000)
    assert story.resume().released == {start.id: "stop" if seconds else "proceed"}


@pytest.mark.parametrize(("pattern", "goes_on"), [("crm_g*", False), ("erp_*", True)])
def test_narrowed_protection_lets_go_of_what_it_no_longer_covers(story, pattern, goes_on):
    story.protect()
    story.break_down()
    _, *held = (story.started("crm.get", user_id=user) for user in "abcd")
    trigger = {"step_pattern": pattern}
    saved = story.rule("guard", "protect_dependency", trigger, "protect", scope="tenant")
    assert list(saved.released) == [one.id for one in held if goes_on]
    assert story.crm.state == ("healthy" if goes_on else "down")


def test_protection_that_is_replaced_under_another_id_goes_on_holding(story):
    story.protect()
    story.break_down()
    for user in "abcd":
        story.started("crm.get", user_id=user)
    story.rule("new", "protect_dependency", CRM, "protect", scope="tenant")
    assert not story.send("rule-deleted", rule_id="guard", scope="tenant").released
    assert story.crm.state == "down"
