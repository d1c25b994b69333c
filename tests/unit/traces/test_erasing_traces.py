"""No stored byte names an erased person, whenever the erasure meets their traces."""

import random

import pytest

from habitus.schemas.policy import Policy
from tests.support.guided import stored_in
from tests.support.lanes import Lanes
from tests.support.marked import MARK, PERSON
from tests.support.traced_story import Traced, Unplayed, examples_in, spans_of


@pytest.mark.parametrize("seed", range(40))
def test_it_is_whole_before_or_after_any_span_tick_or_message(seed):
    dice, story = random.Random(seed), Unplayed()
    for trace_id in ("t", "u"):
        path = "crm_get!503 b " + "a " * dice.choice([1, 130])
        first, late, *calls, root = spans_of(story.now, path)
        parts = [([root], PERSON), (calls, dice.choice([None, PERSON])), ([first], "bo")]
        for spans, person in dice.sample(parts, 3):
            story.spans(trace_id, *spans, person=person)
        story.settle()
        story.spans(trace_id, late, person=dice.choice([None, PERSON]))
    story.trace("a b", person="cy")
    story.settle()
    erasure = story.send("user-erased", user_id=PERSON).event
    events = story.events[:-1]
    events.insert(dice.randint(0, len(events)), erasure)

    lanes = Lanes(Policy(page_size=dice.choice([1, 500])), dice, lambda _: None)
    for event in [*events, story.settle().event]:
        lanes.apply(event)
        for _ in range(dice.choice([0, 2, 6, 99])):
            lanes.deliver()
    lanes.settle()
    assert MARK.encode() not in stored_in(lanes.store.buckets)
    lanes.apply(story.settle().event)
    lanes.settle()
    assert "support cy COMPLETED: a b" in lanes.read(examples_in)


def test_a_run_on_its_way_does_not_bring_them_back_though_its_spans_are_dated_ahead():
    story = Unplayed()
    story.spans("t", *spans_of(story.now.replace(year=2030), "a b"), person=PERSON)
    story.settle()
    sent = []
    lanes = Lanes(Policy(), random.Random(0), lambda _: None, lambda mail: sent.append(mail.kind))
    for event in story.events:
        lanes.apply(event)
    while "RunObserved" not in sent:
        assert lanes.deliver()
    lanes.apply(story.send("user-erased", user_id=PERSON).event)
    lanes.settle()
    assert MARK.encode() not in stored_in(lanes.store.buckets)


def test_the_rest_of_an_erased_trace_is_nobodys_and_they_may_start_afresh():
    story = Traced()
    *calls, root = spans_of(story.now, "a crm_get!503")
    story.spans("t", root, person="ada")
    story.send("user-erased")
    story.spans("t", *calls)
    assert story.shown("t").state == "erased"
    story.settle(days=1)
    assert story.tables() == {"erasure", "erasure_horizon"}
    story.trace("a b")
    story.settle()
    assert story.examples() == ["support ada COMPLETED: a b"]


def test_a_namespace_that_is_erased_loses_its_runs_but_a_service_not_its_users_traces():
    story = Traced()
    story.job("task", None, "dag")
    story.trace("a b")
    for name in ("etl", "shop"):
        story.send("user-erased", user_id=name)
    assert b"etl" not in stored_in(story.simulator.rows())
    story.settle()
    assert story.examples() == ["support ada COMPLETED: a b"]


@pytest.mark.parametrize("is_revised", [False, True])
def test_their_id_as_an_attribute_of_anothers_trace_does_not_reach_the_guidance(is_revised):
    story = Traced()
    a, b, root = spans_of(story.now, "a b")
    story.spans("t", a, root | {"attributes": {"customer": PERSON}}, person="bo")
    story.send("user-erased", user_id=PERSON)
    story.settle()
    if is_revised:
        story.spans("t", b)
        story.settle()
    story.settle(hours=1)
    assert len(story.examples()) == 1
    assert MARK.encode() not in stored_in(story.simulator.rows())
