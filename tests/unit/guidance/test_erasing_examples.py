"""After an erasure, nothing in guidance leads back to the person."""

import random

import pytest

from habitus.schemas.policy import Policy
from tests.support.guided import Guided, stored_in
from tests.support.lanes import Lanes
from tests.support.marked import MARK, PERSON


def erase(story, user=PERSON):
    story.send("user-erased", user_id=user)


def work_together(story):
    """The person as a user and as an actor, in several workflows and on several pages."""
    for number in range(21):
        workflow = {"agent_id": [None, "bills", "trips"][number % 3]}
        story.run(f"a{number % 5}", "read check", **workflow)
        story.run(PERSON, f"read {MARK}", attributes={MARK: MARK}, role_id=None, **workflow)
        story.run(f"a{number % 4}", "read call", actor_id=PERSON, **workflow)
    story.view("read", user=PERSON, attributes={"note": MARK}, agent_id="bills")
    story.take("read call", uow_id="open", user_id="bo", actor_id=PERSON)


@pytest.mark.parametrize("page_size", [1, 500])
def test_their_uows_go_and_their_steps_in_others_uows_become_nobodys(page_size):
    story = Guided(page_size=page_size)
    work_together(story)
    story.tick()
    assert MARK in story.steps("read")
    erase(story)
    story.end("open", user_id="bo")
    assert MARK.encode() not in story.stored(None)
    found = story.next("read", agent_id="bills")
    assert [(one["step"], one["support"], one["among"]) for one in found] == [
        ("call", 7, 14),
        ("check", 7, 14),
    ]


def test_the_same_id_starts_afresh(story):
    work_together(story)
    assert story.steps("read", user=PERSON)[0] != "check"
    erase(story)
    assert story.next("read", user=PERSON) == story.next("read")
    for _ in range(6):
        story.run(PERSON, "read anew")
        story.run("bo", "read help", actor_id=PERSON, agent_id="bills")
    assert story.steps("read", user=PERSON)[0] == "anew"
    assert story.steps("read", user=PERSON, agent_id="bills")[0] == "help"


def test_one_whose_name_is_part_of_anothers_or_a_workflows_takes_nothing_else(story):
    story.runs(2, "read pay", user_id="ada", agent_id="ada")
    story.runs(3, "read file", user_id="adam", agent_id="ada")
    erase(story, "ada")
    assert [(one["step"], one["among"]) for one in story.next("read", agent_id="ada")] == [
        ("file", 3)
    ]


def test_the_only_user_leaves_no_workflow(story):
    story.runs(40, "read pay", user_id=PERSON, attributes={"a": 1}, agent_id=MARK)
    story.tick()
    erase(story)
    assert story.stored() == b""


class TestAValueThatTheySharedWithOneOther:
    @pytest.fixture
    def story(self, story):
        story.theirs = []
        for number in range(40):
            story.runs(2, "read pay", attributes={"vendor": "usual"})
            user = PERSON if number % 2 else "bo"
            ended = story.run(user, "read", "FAILED", {"vendor": "rare"})
            story.theirs += [ended] * (user == PERSON)
        assert "rare" in str(story.conditions())
        return story

    def test_is_no_longer_named_even_before_the_next_tick(self, story):
        erase(story)
        assert "rare" not in str(story.view()["guidance"])
        assert "usual" in str(after := story.conditions()) and "rare" not in str(after)

    def test_nor_once_their_uows_are_flagged(self, story):
        for ended in story.theirs:
            story.flag(ended)
        assert "rare" not in str(story.conditions())


def test_an_attribute_of_anothers_uow_that_is_their_id_goes_too(story):
    for number in range(90):
        clerk = PERSON if number % 3 == 0 else "cy"
        status = "FAILED" if clerk == PERSON else "COMPLETED"
        story.run(f"a{number % 5}", "read", status, {"clerk": clerk}, role_id=None)
    assert MARK in str(story.conditions())
    erase(story)
    assert MARK.encode() not in story.stored()
    assert MARK not in str(story.conditions())


@pytest.mark.parametrize("seed", range(6))
def test_it_is_whole_with_letters_late(seed):
    dice, outputs, story = random.Random(seed), [], Guided()
    lanes = Lanes(Policy(page_size=dice.choice([1, 3, 500])), dice, outputs.extend)
    work_together(story)
    erase(story)
    story.end("open", user_id="bo", agent_id="trips")
    story.tick()
    pace = dice.choice([0, 0.3, 0.6])
    for event in story.events:
        assert lanes.apply(event)
        while dice.random() < pace:
            lanes.deliver()
    lanes.settle()
    assert MARK.encode() not in stored_in(lanes.store.buckets)
    assert lanes.apply(story.check_out("gus", agent_id="bills").event)
    lanes.settle()
    assert outputs[-1]["next"][0]["support"] == 14
