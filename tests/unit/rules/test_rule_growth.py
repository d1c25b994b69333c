"""What an event reads and writes does not grow with its run or its queue."""

from unittest.mock import Mock, patch

import orjson
import pytest

from habitus.engine.simulator import Simulator
from tests.support.memory_story import MemoryEvents
from tests.support.rules import on_step
from tests.support.story import Events
from tests.support.wide import Paged, call, limit

RUN = {"uow_id": "run"}
WIDE = 300
MEASURED = 32  # rounds
SMALL, LARGE = 128, 768  # whole pieces of a path


class Script(MemoryEvents, Events):
    pass


# Each scene grows to `size`, and returns the function that plays one measured round.


def steps_under_a_pause(s, size):
    s.rule("r", "rate_limit_pause", on_step("llm_*"), "delay", {"delay_ms": 10})

    def play(n):
        s.started(call(n), role_id="buyer", data={"n": n}, **RUN)
        s.completed(call(n), metrics={"tokens": 5000}, **RUN)

    return grown(play, size)


def failures_that_are_retried(s, size):
    s.rule("r", "auto_retry", on_step("llm_*"), "retry")
    return grown(lambda n: s.failed(call(n), "503", **RUN), size)


def writes_that_never_complete(s, size):
    return grown(lambda n: s.started(call(n, effect="write"), **RUN), size)


def cached_steps_that_never_complete(s, size):
    s.rule("r", "cache_result", on_step("llm_*"), "cache", {"ttl_seconds": 86400})
    return grown(lambda n: s.started(call(n), data={"n": n}, **RUN), size)


def open_approvals(s, size):
    return grown(lambda n: s.approval(f"pay{n}", **RUN), size)


def answered_approvals(s, size):
    return grown(lambda n: s.answer(s.approval(f"pay{n}", role_id="buyer", **RUN), "approve"), size)


def steps_behind_one_question(s, size):
    return grown(lambda n: s.empty(call(n), **RUN), size)


def questions_of_their_own(s, size):
    return grown(lambda n: s.empty(call(n), field=f"f{n}", **RUN), size)


def checkouts_by_many_actors(s, size):
    return grown(lambda n: s.send("uow-checked-out", role_id="r", actor_id=f"a{n}", **RUN), size)


def a_mapped_task(s, size, most=10, step=call, uow=lambda n: "run"):
    limit(s, most)
    for n in range(size):
        s.started(step(n), uow_id=uow(n))

    def play(n):
        s.completed(step(n), uow_id=uow(n))
        s.started(step(size + n), uow_id=uow(size + n))

    return play


def a_mapped_task_under_a_high_limit(s, size):
    return a_mapped_task(s, size, most=size)


def a_mapped_task_with_one_id(s, size):
    return a_mapped_task(s, size, step=lambda n: call(0))


def a_mapped_task_inside_a_caller(s, size):
    s.started(call("caller"), **RUN)
    return a_mapped_task(s, size, step=lambda n: call(n, callers=[{"id": "scaller"}]))


def a_mapped_task_that_borrows_its_callers_slot(s, size):
    limit(s, 1)
    s.started(call("caller"), **RUN)
    return a_mapped_task(s, size, 1, lambda n: call(n, callers=[{"id": "scaller"}]))


def a_queue_of_many_runs(s, size):
    return a_mapped_task(s, size, uow=lambda n: f"run{n}")


def late_failures_of_an_ended_run(s, size):
    writes_that_never_complete(s, size)
    s.end("run", "FAILED")
    return lambda n: s.failed(call(n), "503", **RUN)


def grown(play, size):
    for n in range(size):
        play(n)
    return lambda n: play(size + n)


def bytes_moved(scene, size):
    """On the user's lane, with nothing cached."""
    script, simulator, moved = Script(), Simulator(), []
    play = scene(script, size)
    batches = simulator.play(enumerate(map(orjson.dumps, script.events)))
    outputs = [output for batch in batches for output in batch]
    grown_by = len(script.events)
    for n in range(MEASURED):
        play(n)

    def count(rows):
        moved.extend(100 + len(body or b"") for address, body in rows if address[2] == "ada")

    store = simulator.source
    load, scan, write = store.load, store.scan, store.store

    def loading(addresses):
        count((found := load(addresses)).items())
        return found

    def scanning(buckets):
        found = scan(buckets)
        count((bucket, body) for bucket in found for body in found[bucket].values())
        return found

    def writing(rows):
        count((row.address, row.body) for row in rows)
        write(rows)

    with patch.multiple(store, load=loading, scan=scanning, store=writing):
        for event in script.events[grown_by:]:
            simulator.forget()
            outputs += simulator.send(event)
    assert not [output for output in outputs if output["type"] == "dead-letter"]
    return sum(moved)


@pytest.mark.parametrize(
    "scene",
    [
        steps_under_a_pause,
        failures_that_are_retried,
        writes_that_never_complete,
        cached_steps_that_never_complete,
        open_approvals,
        answered_approvals,
        steps_behind_one_question,
        questions_of_their_own,
        checkouts_by_many_actors,
        a_mapped_task,
        a_mapped_task_under_a_high_limit,
        a_mapped_task_with_one_id,
        a_mapped_task_inside_a_caller,
        a_mapped_task_that_borrows_its_callers_slot,
        a_queue_of_many_runs,
        late_failures_of_an_ended_run,
    ],
)
def test_at_six_times_the_size_an_event_moves_about_as_many_bytes(scene):
    assert 0 < bytes_moved(scene, LARGE) < 1.5 * bytes_moved(scene, SMALL)


def test_a_short_run_is_one_row(story):
    story.rule("r", "rate_limit_pause", on_step("llm_*"), "delay", {"delay_ms": 10})
    story.started(call("first"))
    before = sum(map(len, story.simulator.rows().values()))
    for n in range(30):
        story.started(call(n, effect="write"), role_id="buyer", **RUN)
        story.completed(call(n), **RUN)
    assert sum(map(len, story.simulator.rows().values())) == before + 1


def a_deleted_limit(s):
    a_mapped_task(s, WIDE)
    s.send("rule-deleted", rule_id="llm")


def a_raised_limit(s):
    a_mapped_task(s, WIDE)
    limit(s, WIDE)


def an_answer(s):
    steps_behind_one_question(s, WIDE)
    s.send("decision-made", request_id=s.events[0]["id"], choice="continue")


def approvals_that_time_out(s):
    open_approvals(s, WIDE)
    s.later(days=8)
    s.tick()


def leases_that_end(s):
    a_mapped_task(s, 2 * WIDE, most=WIDE)
    s.later(days=2)
    s.tick()


def an_ending_that_frees_slots(s):
    a_mapped_task(s, 2 * WIDE, most=WIDE, uow=lambda n: f"run{n // WIDE}")
    s.end("run0")


@pytest.mark.parametrize(
    "scene",
    [
        a_deleted_limit,
        a_raised_limit,
        an_answer,
        approvals_that_time_out,
        leases_that_end,
        an_ending_that_frees_slots,
    ],
)
def test_pages_ask_the_store_less_than_once_for_each_step(scene):
    scene(paged := Paged())
    before, store = len(paged.turns), paged.lanes.store
    paged.lanes.restart()
    with patch.multiple(store, load=Mock(wraps=store.load), scan=Mock(wraps=store.scan)):
        paged.lanes.settle()
        calls = store.load.call_count + store.scan.call_count
    assert 0 < calls < len(paged.commands(before))
