import pytest

from tests.support.memory_story import TEAM, MemoryStory, holders, keys, notes

RULE = "rule:inbox_list:mails"


@pytest.fixture(params=[500, 2], ids=["one page", "pages of two"])
def story(request):
    return MemoryStory(page_size=request.param)


def promote(story, **values):
    for actor in TEAM:
        story.teach(actor, **values)


def test_every_entry_of_the_pattern_goes_and_its_holders_are_told(story):
    promote(story, tip=1)
    story.teach("fay", tip=2)
    story.teach("ada", tip=1, role_id="auditor")
    spoiled = story.spoil("newcomer", "tip")
    assert holders(spoiled.changes("quarantined")) == ["GLOBAL", *TEAM]
    assert [n["user_id"] for n in spoiled.of("notification", kind="memory_quarantined")] == TEAM
    assert story.sees("ada") == story.sees("newcomer") == {}
    assert story.sees("fay") == {"tip": 2}
    assert story.sees("ada", role_id="auditor") == {"tip": 1}


def test_the_trace_finds_the_value_that_the_envelopes_actor_would_see(story):
    promote(story, tip=1)
    story.teach("fay", tip=2)
    assert holders(story.spoil("ada", "tip", actor_id="fay").changes("quarantined")) == ["fay"]


def test_with_no_used_memory_the_actors_own_paths_are_traced(story):
    story.work("ada", "read", "pay")
    failed = story.work("ben", "read", "pay", status="FAILED", remediation=True)
    assert holders(failed.changes("quarantined")) == ["ada"]


def test_an_empty_used_memory_relies_on_nothing(story):
    story.work("ada", "read", "pay")
    assert not story.work("ada", "read", "pay", status="FAILED", remediation=True, used_memory=[])


def test_being_shown_at_checkout_is_not_reliance(story):
    story.teach("ada", tip=1)
    story.check_out("ada", uow_id="u")
    assert not story.end("u", "FAILED", remediation=True, role_id="buyer")


def test_an_ending_with_no_role_is_traced_in_the_role_of_its_checkout(story):
    story.teach("ada", tip=1)
    story.check_out("ada", uow_id="u")
    assert story.end("u", "FAILED", remediation=True, used_memory=["tip"]).changes("quarantined")


def test_an_ending_that_leaves_its_role_open_is_traced_in_all_that_took_part(story):
    story.teach("ada", tip=1)
    for role in ("auditor", "buyer"):
        story.started("read", uow_id="u", role_id=role)
    assert story.end("u", "FAILED", remediation=True, used_memory=["tip"]).changes("quarantined")


def test_a_plain_failure_only_lowers_confidence(story):
    promote(story, tip=1)
    assert not story.work("ada", status="FAILED", used_memory=["tip", "tip", "unknown"])
    assert not story.work("newcomer", status="FAILED", used_memory=["tip"])
    scores = [story.confidence(actor, "tip") for actor in ("ada", "ben", "newcomer")]
    assert scores == [1 / 3, 1 / 2, 5 / 8]


def test_a_failure_counts_for_each_actor_who_walked_the_path(story):
    for actor in ("ada", "ben"):
        story.work(actor, "read", "pay")
        for step in ("read", "pay"):
            story.started(step, uow_id="u", role_id="buyer", actor_id=actor)
    story.end("u", "FAILED")
    assert [entry.failures for entry in story.listed("entries")] == [1, 1]


@pytest.mark.parametrize("status", ["CANCELLED", "COMPLETED"])
def test_remediation_without_failure_counts_nothing(story, status):
    story.teach("ada", tip=1)
    assert not story.work("ada", status=status, remediation=True, used_memory=["tip"])
    assert story.confidence("ada", "tip") == 0.5


def test_a_quarantined_pattern_is_neither_harvested_nor_promoted(story):
    story.teach("ada", tip=1)
    story.spoil("ada", "tip")
    assert not any(story.teach(actor, tip=1) for actor in TEAM)
    assert holders(story.release("tip")) == ["ada"]
    assert story.sees("ben") == {}


def test_a_path_that_nobody_holds_yet_is_quarantined_before_it_is_taught(story):
    assert not story.work("ada", "read", "pay", status="FAILED", remediation=True)
    assert not story.work("ben", "read", "pay")
    story.release("path:read > pay")
    assert story.work("ben", "read", "pay").changes("harvested")


def test_a_flag_implicates_what_the_uow_used_then_and_what_it_taught(story):
    story.teach("ada", tip=1)
    story.teach("ben", tip=1, lesson=1)
    done = story.work("ada", "read", "pay", used_memory=["tip"], insights=notes(lesson=1))
    story.teach("ada", tip=2)
    flagged = story.flag(done).changes("quarantined")
    assert keys(flagged) == ["lesson", "lesson", "path:read > pay", "tip"]
    assert story.sees("ada") == {"tip": 2}


def test_a_flag_must_come_within_ninety_days_of_the_end(story):
    early, late = story.teach("ada", a=1), story.teach("ada", b=1)
    story.later(days=90, seconds=-1)
    assert story.flag(late).changes("quarantined")
    assert story.flag(early, refusable=True).refusal["reason"] == "not_found"


@pytest.mark.parametrize("uow_id", ["running", "unknown"])
def test_only_an_ended_uow_can_be_flagged(story, uow_id):
    story.started("read", uow_id="running")
    flagged = story.send("result-flagged", uow_id=uow_id, refusable=True)
    assert flagged.refusal["reason"] == "not_found"


def test_a_blueprint_entry_survives_as_many_toxic_uows_as_is_set():
    story = MemoryStory(toxic_failures_survived=1)
    promote(story, tip=1)
    story.teach("ada", own=1)
    first = story.spoil("ada", "tip", "own")
    assert keys(first.changes("quarantined")) == ["own"]
    assert not story.flag(first), "the same UOW is no second failure"
    assert story.confidence("newcomer", "tip") == 5 / 7
    assert len(story.spoil("ben", "tip").changes("quarantined")) == 6


def test_a_result_may_be_flagged_again_after_a_release(story):
    done = story.teach("ada", tip=1)
    story.flag(done)
    assert not story.flag(done)
    story.release("tip")
    assert story.flag(done).changes("quarantined")


def test_an_admin_quarantines_one_value_or_the_whole_key(story):
    for value, actor in enumerate(TEAM[:3]):
        story.teach(actor, tip=value)
    digest = story.listed("entries", actor_id="ben")[0].digest
    one = story.admin("memory-quarantined", "tip", digest=digest)
    assert holders(one.changes("quarantined")) == ["ben"]
    rest = story.admin("memory-quarantined", "tip")
    assert holders(rest.changes("quarantined")) == ["ada", "cleo"]
    assert [entry.failures for entry in story.listed("entries")] == [0, 0, 0]


@pytest.mark.parametrize("wrong", [{"key": "other"}, {"key": "tip", "digest": "0"}])
def test_an_admin_cannot_quarantine_what_is_not_there(story, wrong):
    story.teach("ada", tip=1)
    refused = story.admin("memory-quarantined", refusable=True, **wrong)
    assert refused.refusal["reason"] == "not_found"


def test_release_restores_every_entry_of_the_key(story):
    promote(story, tip=1, other=1)
    story.spoil("ada", "tip", "other")
    assert holders(story.release("tip").changes("released")) == ["GLOBAL", *TEAM]
    assert not story.days_pass(29)
    assert set(keys(story.days_pass(1).changes("purged"))) == {"other"}
    assert story.sees("newcomer") == {"tip": 1}


def test_releasing_a_healthy_key_does_nothing_and_an_unknown_one_is_refused(story):
    story.teach("ada", tip=1)
    assert not story.release("tip")
    assert story.release("other", refusable=True).refusal["reason"] == "not_found"


def test_the_first_tick_after_thirty_days_purges_and_learning_starts_from_zero(story):
    promote(story, tip=1)
    story.spoil("ada", "tip")
    assert not story.days_pass(30, seconds=-1)
    assert not story.spoil("ben", "tip"), "neither an event nor a second failure moves the day"
    assert holders(story.tick().changes("purged")) == ["GLOBAL", *TEAM]
    assert story.teach("ada", tip=1).one("memory-changed")["confidence_score"] == 0.5
    assert story.sees("newcomer") == {}


def test_a_wrong_clock_does_not_hasten_the_purge(story):
    story.teach("ada", tip=1)
    story.tick()
    story.spoil("ada", "tip", time="2001-01-01T00:00:00Z")
    assert not story.days_pass(29)


def test_a_rival_that_was_waiting_takes_the_place_of_a_purged_value(story):
    promote(story, tip=1)
    for actor in "vwxyz":
        story.teach(actor, tip=2)
    story.spoil("ada", "tip")
    assert [change["value"] for change in story.days_pass(30).changes("promoted")] == [2]


def test_a_rival_that_is_in_quarantine_itself_does_not(story):
    promote(story, tip=1)
    for actor in "vwxyz":
        story.teach(actor, tip=2)
    story.spoil("ada", "tip")
    story.later(days=1)
    story.spoil("v", "tip")
    assert {change["change"] for change in story.days_pass(29)} == {"purged"}


class TestToxicRules:
    @pytest.fixture
    def spoiled(self, story):
        for user in TEAM:
            story.teach_rule(user)
        story.empty(user_id="newcomer", role_id="buyer", uow_id="u")
        return story.end("u", "FAILED", user_id="newcomer", remediation=True, used_memory=[])

    def test_the_roles_rule_and_its_teachers_own_rules_stop(self, story, spoiled):
        assert [c["user_id"] for c in spoiled.of("rule-changed", change="disabled")] == TEAM
        assert {story.verdict_for(user) for user in [*TEAM, "newcomer"]} == {"ask"}

    def test_the_same_answer_frees_the_step_but_is_not_remembered(self, story, spoiled):
        answered = story.teach_rule("ada")
        assert list(answered.released.values()) == ["proceed"]
        assert not answered.of("rule-changed") and not answered.of("memory-changed")
        assert story.verdict_for("ada") == "ask"

    def test_another_answer_is_remembered_and_outlasts_the_release(self, story, spoiled):
        assert story.teach_rule("ada", "stop").changes("harvested")
        story.release(RULE)
        assert story.verdict_for("ada") == "stop"
        assert story.sees("ada") == {RULE: {"action": "stop"}}

    def test_release_restores_the_rules(self, story, spoiled):
        story.release(RULE)
        assert story.verdict_for("ada", role_id=None) == story.verdict_for("newcomer") == "proceed"

    def test_purge_deletes_the_rules_and_the_answer_can_be_learned_again(self, story, spoiled):
        assert len(story.days_pass(30).of("rule-changed", change="deleted")) == 5
        assert story.teach_rule("ada").changes("harvested")
        assert story.verdict_for("newcomer") == "ask"

    def test_a_flag_reaches_the_rule_that_was_learned_in_the_uow(self, story):
        story.answer(story.empty(role_id="buyer", uow_id="u"), "continue")
        assert keys(story.flag(story.end("u")).changes("quarantined")) == [RULE]

    def test_a_flag_copes_with_a_used_rule_that_has_since_been_deleted(self, story):
        rule = story.teach_rule("ada").one("rule-changed")["rule"]
        done = story.work("ada", used_memory=[RULE])
        story.send("rule-deleted", rule_id=rule["id"])
        story.flag(done)
        assert not story.teach_rule("ada").of("rule-changed")


def test_answering_again_with_no_role_does_not_bring_a_quarantined_rule_back(story):
    story.teach_rule("ada", "continue")
    story.spoil("ada", RULE)
    asked = story.empty()
    again = story.answer(asked, "continue")
    assert again.released == {asked.id: "proceed"}
    assert again.one("notification", kind="answer_not_remembered")
    assert story.empty(role_id="buyer").verdict == "ask"
    assert story.answer(story.empty(agent_id="other"), "continue").one("rule-changed")


def test_a_failure_that_relied_on_no_entry_does_not_lower_a_later_blueprint(story):
    story.work("ada", "read", "pay")
    story.work("newcomer", "read", "pay", status="FAILED")
    for actor in TEAM[1:]:
        story.work(actor, "read", "pay")
    assert story.confidence("newcomer", "path:read > pay") == 5 / 6
