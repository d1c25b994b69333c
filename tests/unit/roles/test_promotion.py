import pytest

from tests.support.memory_story import TEAM, MemoryStory, holders

RULE = "rule:inbox_list:mails"
OTHERS = ["fay", "gus", "hal", "ida", "jon", "kim"]


def promotions(story, actors, **values):
    return [actor for actor in actors if story.teach(actor, **values).changes("promoted")]


def test_the_fifth_actor_promotes_a_pattern_once(story):
    assert promotions(story, TEAM + OTHERS + TEAM, tip=1) == ["eve"]
    assert story.view("newcomer")["tip"]["context_type"] == "GLOBAL"
    assert story.sees("newcomer", role_id="auditor") == {}


def test_the_hundredth_execution_promotes_what_two_actors_share(story):
    assert promotions(story, ["ada"] * 98 + ["ben"], tip=1) == []
    assert promotions(story, ["ada"], tip=1) == ["ada"]


def test_nobody_teaches_a_role_alone():
    story = MemoryStory(promotion_executions=3)
    assert promotions(story, ["ada"] * 5 + ["ben"], tip=1) == ["ben"]


def test_an_actor_who_changed_their_mind_no_longer_counts(story):
    promotions(story, TEAM[:4], tip=1)
    story.teach("ada", tip=2)
    assert promotions(story, OTHERS[:2], tip=1) == ["gus"]


def test_memory_does_not_vote_for_itself():
    story = MemoryStory(promotion_actors=3, promotion_executions=3)
    promotions(story, ["ada", "ben"], tip=1)
    assert promotions(story, TEAM, used=["tip"], tip=1) == []
    assert promotions(story, ["cleo"], used=["other"], tip=1) == ["cleo"]


def test_applying_a_rule_is_no_vote():
    story = MemoryStory(promotion_executions=3)
    story.teach_rule("ada")
    story.teach_rule("ben")
    for uow_id in "uvw":
        assert story.verdict_for("ada", uow_id=uow_id) == "proceed"
        story.end(uow_id, role_id="buyer")
    assert story.verdict_for("newcomer") == "ask"


def test_a_rival_needs_more_holders_than_the_present_value(story):
    promotions(story, TEAM, tip="old")
    assert promotions(story, OTHERS, tip="new") == ["kim"]
    assert story.sees("newcomer") == {"tip": "new"}
    assert story.sees("ada") == {"tip": "old"}


def test_a_rival_needs_the_threshold_even_when_it_has_more_holders(story):
    promotions(story, TEAM, tip="old")
    assert promotions(story, TEAM, tip="new") == ["eve"]
    assert [pattern.value for pattern in story.listed("patterns")] == ["new"]


def test_a_rival_takes_over_when_the_present_value_loses_a_holder(story):
    promotions(story, TEAM, tip="old")
    promotions(story, OTHERS[:5], tip="new")
    assert (
        story.teach("ada", tip="third").one("memory-changed", change="promoted")["value"] == "new"
    )


@pytest.fixture
def rule_ids(story):
    return {user: story.teach_rule(user).one("rule-changed")["rule"]["id"] for user in TEAM}


def test_a_promoted_rule_answers_everyone_in_the_role(story, rule_ids):
    command = story.empty(user_id="newcomer", role_id="buyer").command
    assert (command["verdict"], command["rule_id"]) == ("proceed", RULE)
    assert story.verdict_for("newcomer", role_id="auditor") == "ask"
    assert story.verdict_for("newcomer", role_id=None) == "ask"


def test_a_users_own_rule_goes_before_the_roles(story):
    story.teach_rule("fay", "stop")
    for user in TEAM:
        story.teach_rule(user)
    assert story.verdict_for("fay") == "stop"


def test_a_user_who_answered_once_is_spared(story):
    story.teach_rule("fay", "once")
    for user in TEAM:
        story.teach_rule(user)
    assert story.verdict_for("fay") == "ask"


def test_a_promoted_rule_spares_those_who_dropped_it_and_goes_with_the_last(story, rule_ids):
    for user in TEAM[:4]:
        story.send("rule-deleted", user_id=user, rule_id=rule_ids[user])
    assert (story.verdict_for("ada"), story.verdict_for("newcomer")) == ("ask", "proceed")
    last = story.send("rule-deleted", user_id="eve", rule_id=rule_ids["eve"])
    assert holders(last.changes("withdrawn")) == ["GLOBAL", "eve"]
    assert story.verdict_for("newcomer") == "ask"


def test_a_rival_answer_takes_over_the_roles_rule(story, rule_ids):
    step = {"id": "list", "plugin": "inbox", "action": "list"}
    for user in OTHERS:
        story.send(
            "decision-made", user_id=user, role_id="buyer", step=step, field="mails", choice="stop"
        )
    assert story.verdict_for("newcomer") == "stop"


def test_approval_rules_never_travel(story):
    at = {"role_id": "buyer", "data": {"amount": 5}}
    small = {"field": "amount", "operator": "<", "value": 10}
    for user in TEAM:
        asked = story.approval("sign", user_id=user, **at)
        assert story.answer(asked, "approve", remember=True, when=small).of("rule-changed")
    assert story.approval("sign", user_id="newcomer", **at).verdict == "ask"
    assert story.listed("entries") == []


class TestHeldForApproval:
    @pytest.fixture
    def story(self):
        story = MemoryStory(promotion_needs_approval=True, promotion_actors=2)
        story.teach("ada", tip=1)
        story.held = story.teach("ben", tip=1)
        return story

    def test_the_admin_is_told_once_and_newcomers_see_nothing(self, story):
        assert story.held.one("notification", kind="promotion_pending")["key"] == "tip"
        assert not story.teach("cleo", tip=1).of("notification")
        assert story.sees("newcomer") == {}
        assert [p.key for p in story.listed("patterns", status="pending")] == ["tip"]

    def test_approval_promotes_once(self, story):
        assert story.admin("promotion-approved", "tip").changes("promoted")
        assert story.sees("newcomer") == {"tip": 1}
        again = story.admin("promotion-approved", "tip", refusable=True)
        assert again.refusal["reason"] == "not_found"

    def test_a_rejection_stands_until_the_admin_thinks_again(self, story):
        story.admin("promotion-rejected", "tip")
        assert not story.teach("cleo", tip=1).of("notification")
        assert [p.status for p in story.listed("patterns")] == ["rejected"]
        assert story.admin("promotion-approved", "tip").changes("promoted")

    def test_a_pattern_that_lost_its_support_no_longer_waits(self, story):
        story.teach("ben", tip=2)
        assert story.listed("patterns", status="pending") == []
        assert story.admin("promotion-approved", "tip", refusable=True).refusal

    def test_a_rejected_pattern_that_lost_its_support_cannot_be_approved(self, story):
        story.admin("promotion-rejected", "tip")
        story.teach("ben", tip=2)
        assert (
            "too few" in story.admin("promotion-approved", "tip", refusable=True).refusal["detail"]
        )

    def test_a_quarantined_pattern_cannot_be_approved(self, story):
        story.spoil("ada", "tip")
        refused = story.admin("promotion-approved", "tip", refusable=True)
        assert "quarantine" in refused.refusal["detail"]

    def test_the_admin_must_choose_among_several_values(self, story):
        story.teach("cleo", tip=2)
        digest = story.teach("dev", tip=2).one("notification")["digest"]
        assert digest in story.admin("promotion-approved", "tip", refusable=True).refusal["detail"]
        story.admin("promotion-approved", "tip", digest=digest)
        assert story.sees("newcomer") == {"tip": 2}
