import pytest

from habitus.memory.procedures import queries
from tests.support.talk import Talk, call


def test_a_trigger_is_searched_anywhere_in_the_text_and_case_is_ignored(talk):
    talk.save("ship", "build", trigger=r"ship (it|this)")
    assert talk.say("shipping costs")["status"] == "no_match"
    step = talk.say("Please SHIP IT today")
    assert (step["status"], step["procedure"], step["step_id"]) == ("call", "ship", "step_1")


def test_procedures_belong_to_one_user_in_one_tenant(talk):
    talk.save("go", "build")
    assert talk.say("go", user_id="ben")["status"] == "no_match"
    assert talk.say("go", tenant="other")["status"] == "no_match"


def test_the_winner_has_priority_then_the_longer_trigger_then_more_steps(talk):
    talk.save("a short", "x", trigger="go")
    talk.save("b more steps", "x", "y", trigger="go")
    assert talk.say("go on", "1")["procedure"] == "b more steps"
    talk.save("c longer", "x", trigger="go on")
    assert talk.say("go on", "2")["procedure"] == "c longer"
    talk.save("d urgent", "x", trigger="g", priority=1)
    assert talk.say("go on", "3")["procedure"] == "d urgent"


def test_only_the_first_output_carries_the_prompt(talk):
    steps = call("create", "id") | {"description": "Make it"}, call("start", id="step_1.id")
    first = talk.run(*steps, success_criteria="It is under way")
    for part in ("call create", "Make it", "id from step_1.id", "It is under way"):
        assert part in first["prompt"]
    assert "prompt" not in talk.result("step_1", id=1)


def test_a_first_output_that_is_a_question_carries_the_prompt_too(talk):
    assert "delete_all" in talk.run("delete_all")["prompt"]
    assert "prompt" not in talk.say("what?")


def test_arguments_come_from_params_then_from_groups_and_the_rest_is_left_to_the_host(talk):
    step = {"action": "x", "extract_from_user": ["a", "b", "c"], "parameters": {"fixed": 1}}
    talk.save("go", step, trigger=r"go (?P<a>\S+) (?P<b>\w+)(?P<c>!)?")
    called = talk.say("go één two", params={"b": 2, "other": 3})
    assert called["arguments"] == {"fixed": 1, "a": "één", "b": 2}
    assert called["extract"] == ["c"]


def test_a_fixed_parameter_is_the_default_of_one_that_is_extracted(talk):
    step = {"action": "x", "extract_from_user": ["size"], "parameters": {"size": "M"}}
    called = talk.run(step)
    assert (called["arguments"], called["extract"]) == ({"size": "M"}, [])
    assert talk.say("go", "other", params={"size": "L"})["arguments"] == {"size": "L"}


def test_a_required_name_is_asked_for_once(talk):
    step = {"action": "x", "extract_from_user": ["title", "owner"], "required": ["title"]}
    assert talk.run(step, step)["missing"] == "title"
    assert talk.say("  ")["missing"] == "title"
    called = talk.say("No")
    assert (called["arguments"], called["extract"]) == ({"title": "No"}, ["owner"])
    assert talk.result("step_1")["arguments"] == {"title": "No"}


def test_a_reply_never_starts_another_procedure(talk):
    talk.run({"action": "x", "required": ["title"]})
    assert talk.say("go")["arguments"] == {"title": "go"}


def test_while_a_call_is_out_the_run_is_busy_and_the_call_is_not_repeated(talk):
    talk.run("x")
    busy = talk.say("go")
    assert busy["status"] == "busy" and "step_id" not in busy
    assert talk.say("go", "another")["status"] == "call"
    assert talk.say("Cancel.")["status"] == "cancelled"


@pytest.mark.parametrize(
    ("lesson", "phrase"),
    [
        ("When I say 'done', close it, please", "Done!"),
        ('when i say "done" close it, please', "done"),
        ("When I say “done,” close it, please", "DONE."),
        ("When I say done, close it, please", " done? "),
        ("When I say 'I'm done', close it, please", "I\u2019m done"),
        ("When I say 'ok, done', close it, please", "OK, done"),
        ("When I say 'the boys' list', close it, please", "the boys' list"),
    ],
)
def test_a_shortcut_is_taught_in_any_quotes_or_none(talk, lesson, phrase):
    assert talk.say(lesson)["status"] == "taught"
    assert talk.say(f"not {phrase}")["status"] == "no_match"
    called = talk.say(phrase)
    assert (called["action"], called["arguments"]) == ("instruction", {"text": "close it, please"})
    assert talk.result("step_1")["metrics"]["times_used"] == 1


def test_a_shortcut_starts_the_procedure_that_its_meaning_matches(talk):
    step = {"action": "archive", "extract_from_user": ["what"]}
    talk.save("tidy", step, trigger=r"tidy (?P<what>\w+)")
    talk.save("literal", "x", trigger="^t$")
    assert talk.say("When I say t, tidy inbox automatically")["status"] == "taught"
    called = talk.say("t")
    assert (called["procedure"], called["arguments"]) == ("tidy", {"what": "inbox"})


def test_a_shortcut_is_replaced_listed_and_forgotten(talk):
    talk.say("When I say x, first")
    talk.say("When I say X!, x")
    assert talk.say("x")["arguments"] == {"text": "x"}
    [shortcut] = talk.read(lambda reader: queries.shortcuts(reader, "ada"))
    assert (shortcut["means"], shortcut["times_used"]) == ("x", 1)
    talk.send("shortcut-deleted", phrase="x")
    assert talk.say("x", "later")["status"] == "no_match"
    gone = talk.send("shortcut-deleted", phrase="x", refusable=True)
    assert gone.refusal["reason"] == "not_found"


def test_shortcuts_are_bounded():
    talk = Talk(max_procedures_per_user=1)
    talk.say("When I say a, one")
    talk.say("When I say a, two")
    for text in ("When I say b, one", "When I say a, " + "x" * 5000):
        refused = talk.send("utterance", uow_id="chat", text=text, refusable=True)
        assert refused.refusal["reason"] == "too_large"
