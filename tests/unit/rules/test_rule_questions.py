"""Questions, and the rules that their answers become."""

import pytest

from habitus.memory.rules.queries import list_questions
from tests.support.rules import NO_MAILS, on_step, saved, where
from tests.support.story import Story

SMALL = where("sum", "<", 50)


def volunteer(story, choice, **fields):
    step = {"id": "s", "plugin": "inbox", "action": "list"}
    return story.send("decision-made", step=step, field="mails", choice=choice, **fields)


@pytest.mark.parametrize(
    ("choice", "verdict"), [("continue", "proceed"), ("stop", "stop"), ("SKIP", "skip_remaining")]
)
def test_an_answer_releases_the_step_and_becomes_a_rule(story, choice, verdict):
    asked = story.empty(agent_id="bot")
    answer = story.answer(asked, choice)
    assert answer.released == {asked.id: verdict}
    rule = saved(answer)
    assert rule["trigger_condition"] == on_step("inbox_list", data_pattern=NO_MAILS)
    assert (rule["created_from"], rule["priority"]) == ("user_decision", 100)
    assert story.empty(agent_id="bot").verdict == verdict
    assert story.empty(agent_id="other").verdict == "ask"


@pytest.mark.parametrize(("choice", "remember"), [("once", True), ("stop", False)])
def test_some_answers_are_not_remembered(story, choice, remember):
    asked = story.empty()
    assert story.answer(asked, choice, remember=remember).released == {asked.id: "stop"}
    assert story.empty().one("decision-request")


def test_an_answer_may_widen_its_rule_but_a_name_never_does(story):
    story.answer(story.empty(), "stop", step_pattern="inbox_*")
    assert story.empty("inbox.search").verdict == "stop"
    story.answer(story.empty("a*"), "stop")
    assert [story.empty("a*").verdict, story.empty("ab").verdict] == ["stop", "ask"]


def test_the_same_question_is_asked_once_and_its_answer_releases_all(story):
    first, second = story.empty(), story.empty()
    assert second.command["params"]["request_id"] == first.id
    assert not second.of("decision-request")
    for other in ({"agent_id": "x"}, {"field": "x"}, {"step": "x"}, {"user_id": "x"}):
        assert story.empty(**other).one("decision-request")
    assert story.answer(first, "stop").released == {first.id: "stop", second.id: "stop"}


def test_a_released_steps_next_field_is_answered_by_a_rule_learned_meanwhile(story):
    step = story.started("inbox.list", expects=["labels", "mails"])
    volunteer(story, "skip")
    answer = story.answer(step, "continue")
    assert answer.released == {step.id: "skip_remaining"}
    assert not answer.of("decision-request")


def test_approvals_are_never_pooled(story):
    first, second = story.approval("pay"), story.approval("pay")
    assert second.one("decision-request", request_id=second.id, kind="approval")
    assert story.answer(first, "reject").released == {first.id: "reject"}


def test_only_an_open_question_of_this_user_can_be_answered(story):
    asked = story.approval("pay")
    stranger = story.answer(asked, "approve", user_id="bo", refusable=True)
    assert stranger.refusal["reason"] == "unknown_request"
    assert story.answer(asked, "continue", refusable=True).refusal["reason"] == "invalid_event"
    story.answer(asked, "approve")
    assert story.answer(asked, "reject", refusable=True).refusal["reason"] == "unknown_request"


def test_a_uows_end_closes_its_approvals_but_an_empty_field_can_still_be_answered(story):
    approval, empty = story.approval("pay", uow_id="u"), story.empty(uow_id="u")
    story.end("u", "CANCELLED")
    assert story.answer(approval, "approve", refusable=True).refusal["reason"] == "unknown_request"
    answer = story.answer(empty, "stop")
    assert answer.released == {} and saved(answer)


def test_a_tick_stops_the_steps_behind_a_week_old_question(story):
    steps = [story.empty(), story.empty(), story.approval("pay")]
    story.later(days=7, seconds=-10)
    assert story.tick().released == {}
    story.later(seconds=10)
    assert story.tick().released == {step.id: "stop" for step in steps}


def test_an_approval_is_remembered_with_its_condition_for_exactly_this_step(story):
    asked = story.approval("pay", agent_id="bot")
    rule = saved(story.answer(asked, "approve", remember=True, when=SMALL, step_pattern="*"))
    assert rule["trigger_condition"] == on_step("pay", data_pattern=SMALL)
    assert (rule["rule_type"], rule["priority"], rule["agent_id"]) == ("auto_approval", 80, "bot")


@pytest.mark.parametrize(("choice", "remember"), [("approve", None), ("reject", True)])
def test_no_other_answer_to_an_approval_is_remembered(story, choice, remember):
    answer = story.answer(story.approval("pay"), choice, remember=remember, when=SMALL)
    assert not answer.of("rule-changed")


@pytest.mark.parametrize(
    ("choice", "when", "reason"),
    [
        ("approve", None, "invalid_event"),
        ("reject", None, "invalid_event"),
        ("approve", where("sum", "~", 1), "invalid_event"),
        ("approve", where("by", "==", "ada@example.org"), "private_data"),
    ],
)
def test_a_bad_condition_leaves_the_question_open(story, choice, when, reason):
    asked = story.approval("pay")
    refusal = story.answer(asked, choice, remember=True, when=when, refusable=True).refusal
    assert (refusal["reason"], refusal["detail"][:4]) == (reason, "when")
    assert story.answer(asked, choice).released == {asked.id: choice}


def test_an_equal_answer_changes_nothing_and_a_different_one_replaces_the_rule(story):
    first = saved(volunteer(story, "continue"))
    assert volunteer(story, "continue") == []
    changed = volunteer(story, "stop")
    assert saved(changed, "disabled")["id"] == first["id"] != saved(changed)["id"]
    assert story.empty().verdict == "stop"


def test_a_volunteered_answer_also_closes_the_open_question(story):
    asked = story.empty()
    assert volunteer(story, "stop").released == {asked.id: "stop"}


def test_a_user_with_no_room_for_the_rule_still_gets_the_step_released():
    story = Story(max_rules_per_user=1)
    story.answer(story.empty("a"), "stop")
    asked = story.empty("b")
    answer = story.answer(asked, "stop")
    assert answer.released == {asked.id: "stop"}
    assert answer.one("notification", kind="answer_not_remembered")


def test_open_questions_are_listed_oldest_first_with_their_waiting_steps(story):
    empty = story.empty(id="z")
    story.empty()
    approval = story.started(
        {"id": "pay", "type": "human_approval", "bound_by": "n"}, data={"n": 7}
    )
    listed = story.read(lambda reader: list_questions(reader, "ada"))
    assert [(q["request_id"], q["waiting_steps"], q["bound_value"]) for q in listed] == [
        (empty.id, 2, None),
        (approval.id, 1, 7),
    ]


def test_ask_me_each_time_turns_off_the_earlier_answer_for_that_agent(story):
    volunteer(story, "continue", agent_id="bot")
    volunteer(story, "continue", agent_id="other")
    assert saved(volunteer(story, "once", agent_id="bot"), "disabled")["agent_id"] == "bot"
    assert story.empty(agent_id="bot").verdict == "ask"
    assert story.empty(agent_id="other").verdict == "proceed"
