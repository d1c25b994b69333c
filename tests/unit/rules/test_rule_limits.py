import pytest

from tests.support.rules import on_step, skip


def limit(story, most, rule_id="r", pattern="job*", **params):
    params["max_parallel"] = most
    return story.rule(rule_id, "parallel_limit", on_step(pattern), "limit", params, priority=1)


@pytest.fixture
def queue(story):
    """Two steps that wait behind the step of the UOW "first"."""
    limit(story, 1)
    assert story.started("job", uow_id="first").verdict == "proceed"
    steps = [story.started("job_b"), story.started("job_a")]
    assert [step.verdict for step in steps] == ["wait", "wait"]
    return steps


@pytest.mark.parametrize("report", ["completed", "failed"])
def test_the_oldest_waiter_goes_on_when_a_step_ends(story, queue, report):
    ending = getattr(story, report)("job", uow_id="first")
    assert ending.released == {queue[0].id: "proceed"}
    assert ending.one("rule-command", event_id=queue[0].id)["caused_by"] == ending.id


def test_a_uows_end_frees_its_slots_and_drops_its_waiters(story, queue):
    assert story.end(queue[0].event["uow_id"], "CANCELLED") == []
    assert story.end("first").released == {queue[1].id: "proceed"}


def test_a_tick_ends_a_lease_after_an_hour(story, queue):
    story.later(seconds=3590)
    assert story.tick().released == {}
    story.later(seconds=10)
    assert story.tick().released == {queue[0].id: "proceed"}


def test_raising_the_limit_lets_waiters_go_at_once(story, queue):
    assert limit(story, 2).released == {queue[0].id: "proceed"}


def test_removing_the_limit_lets_all_go_in_order(story, queue):
    assert list(story.send("rule-deleted", rule_id="r").released) == [step.id for step in queue]


def test_a_verdict_from_another_rule_takes_no_slot(story):
    limit(story, 1)
    skip(story, "s", "job_skipped")
    assert [story.started("job_skipped").verdict, story.started("job").verdict] == [
        "skip",
        "proceed",
    ]


def test_a_step_needs_room_under_every_limit(story):
    limit(story, 2, "all")
    limit(story, 1, "big", "job_big")
    story.started("job_big", uow_id="big")
    waiting = story.started("job_big")
    assert story.started("job", uow_id="small").verdict == "proceed"
    assert story.end("small").released == {}
    assert story.end("big").released == {waiting.id: "proceed"}


def test_a_step_that_starts_again_does_not_wait_for_itself(story):
    limit(story, 1)
    starts = [story.started("job", uow_id="u", attempt=attempt) for attempt in (1, 2)]
    assert [start.verdict for start in starts] == ["proceed", "proceed"]


def test_a_step_that_waited_for_an_answer_comes_under_a_limit_saved_meanwhile(story):
    asked = story.empty("job")
    limit(story, 1)
    story.started("job", uow_id="first")
    assert story.answer(asked, "continue").released == {asked.id: "wait"}
    assert story.end("first").released == {asked.id: "proceed"}
    assert story.started("job").verdict == "wait"


def test_replacing_a_limit_does_not_let_its_whole_queue_go(story, queue):
    limit(story, 1, "successor")
    assert story.send("rule-deleted", rule_id="r").released == {queue[0].id: "proceed"}
    assert story.end(queue[0].event["uow_id"]).released == {queue[1].id: "proceed"}
