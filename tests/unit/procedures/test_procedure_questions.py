"""A reply that is itself a question consents to nothing."""

import pytest
from mcp.types import ElicitResult

from habitus.api.mcp.procedures import _as_reply
from habitus.cli.chat.host import Host
from habitus.cli.chat.tasks import TaskList
from habitus.engine.simulator import Simulator
from habitus.memory.procedures.records import Pause
from tests.support.talk import call

# Full-width, Arabic, Greek, Ethiopic, small, doubled, mixed, an interrobang and an emoji.
MARKS = ["?", *"\uff1f\u061f\u037e\u1367\ufe56\u2047\u2049\u203d\u2753"]
ENDINGS = [*MARKS, "?!", "!?", "??", " ?", "? \n", "?...", "?,", '?"', "? \U0001f44d", "?\u200f"]


def offer(talk, choices):
    talk.run(call("find", "all"), call("confirm_selection", "one"), call("delete", it="step_2.one"))
    talk.result("step_1", all=choices)


@pytest.mark.parametrize("word", ["ok", "Yes, please"])
def test_a_questioning_yes_repeats_the_question(talk, word):
    asked = talk.run("delete_board")
    for ending in ENDINGS:
        again = talk.say(word + ending)
        assert (again["status"], again.get("message")) == ("confirm", asked["message"]), ending
    assert talk.say(f"{word}!")["status"] == "call"


@pytest.mark.parametrize("reply", ["2", "#2", "beta"])
def test_a_questioning_choice_chooses_nothing(talk, reply):
    offer(talk, ["Alpha", "Beta"])
    for ending in ENDINGS:
        assert talk.say(reply + ending).get("expects") == "choice", ending
    assert talk.say(reply)["arguments"] == {"it": "Beta"}


def test_a_semicolon_is_a_question_mark_only_in_greek(talk):
    offer(talk, ["Alpha", "Βήτα"])
    assert talk.say("βήτα;").get("expects") == "choice"
    assert talk.say("alpha;")["arguments"] == {"it": "Alpha"}


@pytest.mark.parametrize("reply", ["ready to  ship?", "Ready to ship"])
def test_a_name_that_is_a_question_can_be_chosen(talk, reply):
    offer(talk, ["Alpha", {"title": "Ready to ship?"}])
    assert talk.say("Ready to ship??").get("expects") == "choice"
    assert talk.say(reply)["arguments"] == {"it": {"title": "Ready to ship?"}}


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("go auto?", "confirm"),
        ("go auto \uff1f", "confirm"),
        ('go "automatically?!"', "confirm"),
        ("auto? go", "confirm"),
        ("auto ? go", "confirm"),
        ("auto \u061f go", "confirm"),
        ("¿auto go", "confirm"),
        ("auto go? \U0001f914", "confirm"),
        ("can you go automatically?", "confirm"),
        ("shall we go? Automatically.", "call"),
        ("auto go to the 'why?' page", "call"),
    ],
)
def test_a_questioning_auto_skips_nothing(talk, text, status):
    assert talk.run("archive_all", say=text)["status"] == status


def test_a_shortcut_that_is_put_as_a_question_does_not_say_its_auto(talk):
    talk.save("go", "archive_all")
    talk.say("When I say evening, go automatically")
    assert talk.say("evening?")["status"] == "confirm"
    assert talk.say("evening", uow_id="another")["status"] == "call"


@pytest.mark.parametrize(
    ("step", "word"),
    [("delete", "no"), ("delete", "cancel"), ({"action": "send", "required": ["to"]}, "cancel")],
)
def test_a_questioning_refusal_cancels_and_is_never_taken_for_a_value(talk, step, word):
    for ending in ENDINGS:
        talk.run(step)
        assert talk.say(word + ending)["status"] == "cancelled", ending


def test_a_value_may_be_a_question(talk):
    talk.run({"action": "search", "required": ["query"]})
    assert talk.say("who is on call?")["arguments"] == {"query": "who is on call?"}


@pytest.mark.parametrize(("typed", "reply"), [("2?", None), ("Beta\uff1f", None), ("2", "2")])
def test_a_question_typed_into_an_mcp_form_is_no_answer(typed, reply):
    pause = Pause(status="confirm", fields={"expects": "choice", "choices": ["Alpha", "Beta"]})
    assert _as_reply(pause, ElicitResult(action="accept", content={"answer": typed})) == reply


def test_a_question_in_the_chat_changes_no_task():
    host = Host(Simulator(), TaskList())
    before = repr(host.tools.tasks)
    for line in ("Escalate all blocked tasks", "ok?"):
        assert list(host.hear(line))[-1]["status"] == "confirm"
    assert repr(host.tools.tasks) == before
    assert list(host.hear("ok"))[-1]["status"] == "done"
    assert repr(host.tools.tasks) != before
