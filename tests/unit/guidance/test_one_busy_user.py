"""One user who repeats a path a thousand times, against five who do otherwise."""

import pytest

from tests.support.guided import Guided

FIVE = [f"a{number}" for number in range(5)]


def flood(story, order, *, each=1, times=1000, ways=("check",), own=lambda _: {}, **fields):
    """`order` says when the five come. Steps have no role, which makes it quicker."""
    others = [(user, ways[number % len(ways)]) for number, user in enumerate(FIVE)] * each
    places = {"before": [0] * len(others), "after": [times] * len(others)}.get(order)
    places = places or [number * times // len(others) for number in range(len(others))]
    for number in range(times + 1):
        while places and places[0] == number:
            user, step = others[-len(places)]
            story.run(user, f"read {step}", role_id=None, **fields)
            places.pop(0)
        if number < times:
            story.run("eve", "read skip", role_id=None, **own(number))


@pytest.mark.parametrize(
    ("order", "each"), [("before", 1), ("among", 1), ("among", 30), ("after", 1)]
)
def test_it_is_not_the_first_advice_to_others(story, order, each):
    flood(story, order, each=each)
    assert story.steps("read") == ["check", "skip"]
    assert story.steps("read", user="a1")[0] == "check"
    assert story.steps("read", user="eve")[0] == "skip"


@pytest.mark.parametrize("order", ["before", "among"])
@pytest.mark.parametrize("each", [38, 40, 44])
def test_nor_when_the_five_together_have_about_as_many(story, order, each):
    flood(story, order, each=each, times=200)
    assert story.steps("read")[0] == "check"


@pytest.mark.parametrize(
    ("ways", "each"), [("aabba", 1), ("aabbc", 1), ("abcde", 1), ("aabbc", 10), ("aabba", 45)]
)
def test_nor_when_the_five_do_not_agree(story, ways, each):
    flood(story, "among", ways=ways, each=each, times=200)
    assert story.steps("read")[0] != "skip"


@pytest.mark.parametrize("actor", ["bot{}", "gus", "a1"])
def test_nor_under_other_actors_names(story, actor):
    flood(story, "before", times=300, own=lambda number: {"actor_id": actor.format(number)})
    assert story.steps("read")[0] == story.steps("read", user="a1")[0] == "check"


@pytest.mark.parametrize("of_the_five", [None, {"kind": "us", "amount": 5}, {"kind": "eu"}])
def test_nor_with_the_very_attributes_of_the_asker(story, of_the_five):
    def own(number):
        return {"attributes": {"kind": "eu", "amount": 100 + number}}

    flood(story, "before", times=300, own=own, attributes=of_the_five)
    for asked in ({"kind": "eu"}, {"amount": 150}, {"amount": 395}, {"kind": "eu", "amount": 101}):
        assert story.steps("read", attributes=asked)[0] == "check"


def test_nor_as_the_first_step_or_after_the_askers_very_steps(story):
    story.runs(5, "open read check")
    story.runs(300, "read skip", users=1, role_id=None, user_id="eve")
    assert story.steps()[0] == "open"
    assert story.steps("read")[0] == "check"


@pytest.mark.parametrize("order", ["before", "among", "after"])
@pytest.mark.parametrize("each", [1, 8])
def test_nor_more_often_than_the_window_holds(order, each):
    story = Guided(guidance_window=64)
    flood(story, order, each=each, times=400)
    assert story.steps("read")[0] == "check"
    story.run("a0", "read check")
    story.runs(40, "read skip", user_id="eve", role_id=None)
    assert story.steps("read")[0] == "check"


def test_nor_with_uows_so_large_that_each_fills_a_page():
    story, bulk = Guided(guidance_window=160), {f"{n:é>100}": "é" * 100 for n in range(32)}
    flood(story, "among", times=80, own=lambda _: {"attributes": bulk})
    assert story.steps("read")[0] == "check"


def test_what_was_spared_goes_once_others_work_again():
    story = Guided(guidance_window=64)
    flood(story, "before", times=200)
    story.runs(120, "read call")
    assert story.steps("read") == ["call"]


def test_a_workflow_of_one_user_learns_from_them(story):
    story.runs(60, "read check", users=1)
    story.runs(20, "read call", users=1)
    assert [one["support"] for one in story.next("read")] == [60, 20]
