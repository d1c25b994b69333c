"""A checkout's way through the role to its workflow."""

import random

import msgspec
import orjson
import pytest

from habitus.schemas.policy import Policy
from tests.support.guided import Guided, GuidedEvents
from tests.support.lanes import Lanes
from tests.support.memory_story import notes
from tests.support.story import Events, Story


class Checked(GuidedEvents, Story):
    pass


def test_it_may_come_at_every_point_and_teaches_nothing_by_itself():
    story = Checked()
    story.runs(5, "read check pay")
    told = [story.steps(step, uow_id="new") for step in ("", "", "read", "", "check", "pay")]
    assert told == [["read"], ["read"], ["check"], ["check"], ["pay"], []]
    story.end("new", user_id="gus")
    assert story.next("read")[0]["support"] == 6


def test_after_the_end_there_is_no_next_step_and_the_uow_can_still_be_flagged():
    story = Checked()
    story.runs(5, "read pay", agent_id="bills", role_id=None)
    ended = story.run("gus", "read steal", agent_id="bills")
    assert story.next(uow_id=ended.event["uow_id"], agent_id="other", attributes={"a": 1}) == []
    story.flag(ended)
    assert [(one["step"], one["among"]) for one in story.next("read", agent_id="bills")] == [
        ("pay", 5)
    ]


def test_workflows_stay_apart(story):
    ways = {"bills": "pay", "trips": "book", None: "file", "buyer": "order", "a0": "nap"}
    for workflow, step in ways.items():
        story.runs(3, f"read {step}", agent_id=workflow)
    for workflow, step in ways.items():
        assert story.steps("read", agent_id=workflow) == [step]
    assert story.steps("read", agent_id="new") == []


@pytest.mark.parametrize("named_by", ["uow-checked-out", "step-started", "uow-completed"])
def test_one_event_is_enough_to_name_the_workflow(story, named_by):
    def workflow(event_type):
        return {"uow_id": "u", "agent_id": "bills" if event_type == named_by else None}

    story.check_out("ada", **workflow("uow-checked-out"))
    story.started("read", **workflow("step-started"))
    story.started("pay", uow_id="u")
    story.end(**workflow("uow-completed"))
    assert (story.steps("read", agent_id="bills"), story.steps("read")) == (["pay"], [])


def test_a_later_checkout_need_not_name_it_again(story):
    story.runs(3, "read pay", agent_id="bills")
    assert story.steps(uow_id="new", agent_id="bills") == ["read"]
    assert story.steps("read", uow_id="new") == ["pay"]


def test_tenants_stay_apart(story):
    for story.tenant, step in (("north", "pay"), ("south", "book")):
        story.runs(3, f"read {step}")
    story.admin("memory-quarantined", "path:read > book")
    for story.tenant, steps in (("north", ["pay"]), ("south", []), ("west", [])):
        assert story.steps("read") == steps


@pytest.mark.parametrize("size", [10, 60_000])
def test_a_memory_of_any_size_comes_in_one_view_with_the_advice(size):
    story = Checked()
    story.runs(3, "read pay")
    values = {f"k{number}": str(number) * size for number in range(8)}
    for key, value in values.items():
        story.end(key, user_id="gus", role_id="buyer", insights=notes(**{key: value}))
    view = story.view("read")
    assert {key: one["value"] for key, one in view["memory"].items()} == values
    assert [one["step"] for one in view["next"]] == ["pay"]


def test_with_a_limit_of_nothing_there_is_still_advice(story):
    story.runs(6, "read pay")
    view = story.check_out("gus", limit=0).one("memory-view")
    assert (view["memory"], view["next"][0]["step"]) == ({}, "read")


def test_a_checkout_that_the_first_release_sent_to_the_role_is_answered():
    story, outputs = Guided(), []
    lanes = Lanes(Policy(), random.Random(0), outputs.extend)
    story.runs(5, "read pay")
    for event in story.events:
        lanes.apply(event)
    lanes.settle()
    lanes.apply(Events().send("uow-checked-out", uow_id="new", role_id="buyer").event)
    (letter,) = [letter for letters in lanes._post.values() for letter in letters]
    old = {"user_id": "ada", "uow_id": "new", "actor_id": "ada", "limit": 50, "is_open": True}
    msgspec.structs.force_setattr(letter, "body", msgspec.Raw(orjson.dumps(old)))
    lanes.settle()
    (view,) = [output for output in outputs if output["type"] == "memory-view"]
    assert (list(view["memory"]), view["next"], view["guidance"]) == (["path:read > pay"], [], [])
