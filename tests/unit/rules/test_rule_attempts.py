"""Steps that share an id, attempts that replace each other, and steps inside steps."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from habitus.memory.rules.queries import list_questions
from tests.support.rules import kinds_stored, on_step, where
from tests.support.story import Story

U = {"uow_id": "u"}


def limit(story, most, pattern="*"):
    story.rule(pattern, "parallel_limit", on_step(pattern), "limit", {"max_parallel": most})


def cache(story, **trigger):
    story.rule("cache", "cache_result", on_step("*", **trigger), "cache")


def ambiguous(caused):
    return len(caused.of("notification", kind="ambiguous_step"))


def inside(story, step_id, *callers):
    return story.started({"id": step_id, "callers": [{"id": one} for one in callers]}, **U)


def test_twins_are_told_of_once_and_neither_is_cached(story):
    cache(story)
    assert [ambiguous(story.started("a", data={"n": n}, **U)) for n in (1, 2, 3)] == [0, 1, 0]
    for n in (1, 2, 3):
        story.completed("a", data={"for": n}, **U)
    assert {story.started("a", data={"n": n}).verdict for n in (1, 2, 3)} == {"proceed"}
    story.started("a", data={"n": 4}, **U)
    story.completed("a", data={"for": 4}, **U)
    assert story.started("a", data={"n": 4}).command["params"] == {"output": {"for": 4}}


def test_a_twins_retry_does_not_take_the_others_ending(story):
    cache(story)
    story.started("a", data={"n": 1}, **U)
    story.started("a", data={"n": 2}, **U)
    story.failed("a", "500", **U)
    story.started("a", data={"n": 1}, attempt=2, **U)
    story.completed("a", data={"for": 2}, **U)
    assert story.started("a", data={"n": 1}).verdict == "proceed"


def test_a_twin_that_the_cache_is_not_for_does_not_fill_it(story):
    cache(story, data_pattern=where("n", ">", 1))
    story.started("a", data={"n": 1}, **U)
    story.started("a", data={"n": 2}, **U)
    story.completed("a", data={"for": 1}, **U)
    assert story.started("a", data={"n": 2}).verdict == "proceed"


def test_functions_of_one_name_share_no_cache(story):
    cache(story)
    story.started({"id": "a", "variant": "one"}, **U)
    story.completed("a", data={"for": "one"}, **U)
    verdicts = [story.started({"id": "a", "variant": v}).verdict for v in ("one", "two", None)]
    assert verdicts == ["use_cached", "proceed", "proceed"]


def test_twins_both_count_toward_a_limit(story):
    limit(story, 2)
    first, second, third = (story.started("a", **U) for _ in range(3))
    other = story.started("b")
    assert [s.verdict for s in (first, second, third, other)] == ["proceed"] * 2 + ["wait"] * 2
    assert story.completed("a", **U).released == {third.id: "proceed"}
    assert story.completed("a", **U).released == {other.id: "proceed"}


def test_steps_with_no_cache_or_limit_may_share_an_id_in_peace(story):
    assert [ambiguous(story.approval("a", **U)) for _ in range(2)] == [0, 0]


def test_a_higher_attempt_replaces_a_waiter_and_an_approval(story):
    limit(story, 1, "job")
    story.started("job", uow_id="first")
    _, second = (story.started("job", attempt=n, **U) for n in (1, 2))
    assert not ambiguous(second) and story.end("first").released == {second.id: "proceed"}
    _, asked = (story.approval("pay", attempt=n, **U) for n in (1, 2))
    assert [q["request_id"] for q in story.read(lambda r: list_questions(r, "ada"))] == [asked.id]


def test_a_replaced_attempts_late_ending_frees_nothing_and_fills_no_cache(story):
    limit(story, 1)
    cache(story)
    story.started("a", attempt=1, data={"n": 1}, **U)
    story.started("a", attempt=2, data={"n": 2}, **U)
    waiting = story.started("b")
    assert story.completed("a", attempt=1, data={"for": 1}, **U).released == {}
    assert story.completed("a", attempt=2, data={"for": 2}, **U).released == {waiting.id: "proceed"}
    assert story.started("a", data={"n": 2}).command["params"] == {"output": {"for": 2}}


@pytest.mark.parametrize("key, second", [("9f3c2a7be410", "proceed"), ("7", "wait")])
def test_only_an_id_with_a_random_key_is_replaced_by_any_second_start(story, key, second):
    limit(story, 1)
    step = {"id": f"crm_get:{key}", "plugin": "crm", "action": "get"}
    assert [story.started(step, **U).verdict for _ in range(2)] == ["proceed", second]


@pytest.mark.parametrize("ending", ["step-abandoned", "step-failed"])
def test_no_slot_goes_to_a_step_that_has_given_up(story, ending):
    limit(story, 1)
    story.started("a", uow_id="first")
    story.started("b", **U)
    last = story.started("c")
    story.step(ending, "b", error={}, **U)
    assert story.step(ending, "a", error={}, uow_id="first").released == {last.id: "proceed"}


def test_an_abandoned_approval_is_closed(story):
    asked = story.approval("pay", **U)
    assert story.step("step-abandoned", "pay", **U) == []
    assert story.answer(asked, "approve", refusable=True).refusal["reason"] == "unknown_request"


def test_a_step_whose_lease_ran_out_is_no_twin(story):
    limit(story, 1)
    story.started("a", **U)
    story.later(hours=2)
    story.tick()
    assert not ambiguous(story.started("a", **U))
    waiting = story.started("b")
    assert story.completed("a", **U).released == {waiting.id: "proceed"}


def test_a_caller_lends_its_slot_to_one_inner_step_at_a_time(story):
    limit(story, 1)
    story.started("outer", **U)
    stranger = story.started("stranger")
    first, second = inside(story, "first", "outer"), inside(story, "second", "outer")
    assert [first.verdict, second.verdict] == ["proceed", "wait"]
    assert inside(story, "deep", "first", "outer").verdict == "proceed"
    assert story.completed("deep", **U).released == {}
    assert story.completed("first", **U).released == {second.id: "proceed"}
    assert story.completed("outer", **U).released == {}  # the second has outlived it
    assert story.completed("second", **U).released == {stranger.id: "proceed"}


def test_two_callers_that_each_hold_what_the_other_needs_both_finish(story):
    limit(story, 1, "a*")
    limit(story, 1, "b*")
    story.started("a", **U)
    story.started("b", **U)
    in_a, in_b, next_in_b = (
        inside(story, "b1", "a"),
        inside(story, "a1", "b"),
        inside(story, "a2", "b"),
    )
    assert in_a.verdict == next_in_b.verdict == "wait"
    assert in_b.of("rule-command")[-1]["event_id"] in (in_a.id, in_b.id)
    assert [command["verdict"] for command in in_b.of("rule-command")] == ["wait", "proceed"]


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_nested_steps_under_any_limits_all_finish_and_leave_no_slot(rng):
    story, limits = Story(), {name: rng.randint(1, 2) for name in rng.sample("abc", 2)}
    for name, most in limits.items():
        limit(story, most, f"{name}*")
    callers = {}
    for number in range(14):
        parent = rng.choice([None, None, *callers])
        callers[f"{rng.choice('abc')}{number}"] = [parent, *callers[parent]] if parent else []
    unstarted, running, done = set(callers), set(), set()
    while len(done) < len(callers):
        startable = [s for s in sorted(unstarted) if set(callers[s]) <= running]
        unfinished_callers = {c for s in callers.keys() - done for c in callers[s]}
        moves = startable + sorted(running - unfinished_callers)
        assert moves, "a deadlock"
        step = rng.choice(moves)
        if step in unstarted:
            unstarted.remove(step)
            caused = inside(story, step, *callers[step])
        else:
            running.remove(step)
            done.add(step)
            caused = story.completed(step, **U)
        going = caused.of("rule-command", verdict="proceed")
        running |= {command["step_id"] for command in going} - done
    assert not kinds_stored(story) & {"slot", "waiter"}
