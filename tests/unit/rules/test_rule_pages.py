"""Wide work goes in pages: each step is told once and in order, whatever comes between them."""

import random
from collections import Counter

import pytest

from habitus.engine.simulator import Simulator
from habitus.memory.rules import queries
from habitus.memory.uows import UOWS
from tests.support.rules import on_step, stored_text
from tests.support.story import Events
from tests.support.wide import ONLY_IN_WIDE_WORK, Paged, bustle, call, cramped, limit

RUN = {"uow_id": "run"}
PAGE, WIDE = 10, 150
OF_STEPS = {"waiter", "slot", "failed_step", *ONLY_IN_WIDE_WORK}


@pytest.fixture
def paged():
    return Paged(page_size=PAGE)


def behind_a_question(paged):
    return [paged.empty(call(n), **RUN).id for n in range(WIDE)]


def behind_a_limit(paged):
    limit(paged, 1)
    return [paged.started(call(n), **RUN).id for n in range(WIDE + 1)][1:]


def answer(choice):
    return lambda paged, ids: paged.send("decision-made", request_id=ids[0], choice=choice)


def time_out(paged, _):
    for _ in range(8):  # the run is not silent meanwhile
        paged.later(days=1)
        paged.started("other", **RUN)
    paged.tick()


RELEASES = {
    "continue": (behind_a_question, answer("continue"), "proceed"),
    "skip": (behind_a_question, answer("skip"), "skip_remaining"),
    "time-out": (behind_a_question, time_out, "stop"),
    "raised": (behind_a_limit, lambda paged, _: limit(paged, 1000), "proceed"),
    "deleted": (behind_a_limit, lambda p, _: p.send("rule-deleted", rule_id="llm"), "proceed"),
}


@pytest.mark.parametrize(("queue_up", "release", "verdict"), RELEASES.values(), ids=RELEASES)
def test_a_long_queue_is_released_in_order_with_a_restart_after_every_page(
    paged, queue_up, release, verdict
):
    waiting = queue_up(paged)
    before = len(paged.turns)
    release(paged, waiting)
    while paged.lanes.deliver():
        paged.lanes.restart()
        assert paged.started("mail.get", user_id="bo").verdict == "proceed"
    told = [
        (c["event_id"], c["verdict"]) for c in paged.commands(before) if c["event_id"] in waiting
    ]
    assert told == [(event_id, verdict) for event_id in waiting]
    assert max(sum(o["type"] == "rule-command" for o in turn) for turn in paged.turns) <= PAGE
    assert not paged.kinds_stored() & {"waiter", "user_job", "user_backlog"}


def test_a_step_that_comes_between_pages_does_not_jump_the_queue(paged):
    waiting = behind_a_limit(paged)
    before = len(paged.turns)
    limit(paged, WIDE + 1)
    late = paged.started(call("late"))
    paged.lanes.settle()
    assert late.verdict == "wait"
    assert [c["event_id"] for c in paged.commands(before) if c["verdict"] == "proceed"] == waiting
    assert paged.completed(call(0), **RUN).released == {late.id: "proceed"}


def test_a_question_takes_no_second_answer_between_pages(paged):
    waiting = behind_a_question(paged)
    paged.send("decision-made", request_id=waiting[0], choice="once")
    assert not paged.send("decision-made", request_id=waiting[0], choice="skip", refusable=True)
    paged.lanes.settle()
    assert Counter(c["verdict"] for c in paged.commands()) == {"ask": WIDE, "stop": WIDE}


def test_a_tick_takes_up_pages_whose_message_was_lost(paged):
    waiting = behind_a_question(paged)
    answer("continue")(paged, waiting)
    paged.lanes.restart(losing_letters=True)
    paged.later(minutes=6)
    paged.tick()
    paged.lanes.settle()
    assert [c["event_id"] for c in paged.commands() if c["verdict"] == "proceed"] == waiting


def test_a_wide_run_ends_in_pages_and_none_of_its_steps_goes_on(paged):
    paged.rule("pause", "rate_limit_pause", on_step("llm_*"), "delay", {"delay_ms": 1})
    behind_a_limit(paged)
    approvals = [paged.approval(f"pay{n}", **RUN) for n in range(20)]
    behind = paged.started(call("behind"))
    before = len(paged.turns)
    paged.end("run")
    assert "waiter" in paged.kinds_stored()
    assert not [one for one in approvals if paged.answer(one, "approve", refusable=True)]
    paged.lanes.settle()
    assert len(paged.turns) - before > WIDE // PAGE
    assert [(c["event_id"], c["verdict"]) for c in paged.commands(before)] == [
        (behind.id, "proceed")
    ]
    rule = paged.lanes.read(lambda reader: queries.get_rule(reader, "ada", "pause", 0))
    assert rule["success_count"] == WIDE + 1
    assert not paged.kinds_stored() & {"waiter", "question", "key_node"}


def test_a_write_of_a_wide_run_is_not_retried_after_the_runs_end(story):
    story.rule("retry", "auto_retry", on_step("llm_*"), "retry")
    for n in range(60):
        story.started(call(n, effect="write"), **RUN)
    story.end("run", "CANCELLED")
    assert {story.failed(call(n), "503", **RUN).verdict for n in range(60)} == {"fail"}
    assert story.failed(call("read"), "503", **RUN).verdict == "retry"


def cache(paged, numbers, output):
    verdicts = set()
    for n in numbers:
        verdicts.add(paged.started(call(n, "web"), data=n, **RUN).verdict)
        paged.completed(call(n, "web"), data=output, **RUN)
    return verdicts


def fill_a_cache(paged):
    params = {"ttl_seconds": 86400, "invalidate_on": ["news"]}
    paged.rule("cache", "cache_result", on_step("web_*"), "cache", params)
    cache(paged, range(5 * PAGE), "old")


def test_a_large_cache_misses_at_once_and_keeps_what_is_stored_between_its_pages(paged):
    def outputs():
        return paged.lanes.store.buckets["cached_output", "default", "ada", "cache"].values()

    fill_a_cache(paged)
    paged.send("cache-invalidated", name="news")
    assert len(outputs()) == 4 * PAGE
    assert cache(paged, range(2 * PAGE), "stale") == {"proceed"}
    paged.lanes.deliver()
    paged.send("cache-invalidated", name="news")
    assert cache(paged, range(PAGE), "new") == {"proceed"}
    assert cache(paged, range(PAGE), "new") == {"use_cached"}
    paged.lanes.settle()
    assert [b'"new"' in body for body in outputs()] == [True] * PAGE
    assert cache(paged, range(PAGE), "new") == {"use_cached"}


def test_an_erasure_in_the_middle_of_wide_work_tells_each_step_once_and_leaves_nothing(paged):
    fill_a_cache(paged)
    limit(paged, 1)
    paged.started(call("caller"), **RUN)
    inner = call(0, callers=[{"id": "scaller"}])
    waiting = [paged.started(inner, **RUN).id for _ in range(WIDE)][1:]
    before = len(paged.turns)
    limit(paged, 1000)
    paged.send("cache-invalidated", name="news")
    assert paged.kinds_stored() >= ONLY_IN_WIDE_WORK
    paged.send("user-erased")
    paged.later(days=2)
    paged.tick()
    paged.lanes.settle()
    assert sorted(c["event_id"] for c in paged.commands(before)) == sorted(waiting)
    assert not [o for turn in paged.turns for o in turn if o["type"] == "dead-letter"]
    assert not [bucket for bucket in paged.lanes.store.buckets if bucket[2] == "ada"]


def test_a_run_with_many_actors_remembers_the_role_of_each_and_forgets_an_erased_one(story):
    for n in range(70):
        story.send("uow-checked-out", role_id=f"role{n % 2}", actor_id=f"actor{n:02}", **RUN)
    story.send("user-erased", user_id="actor02")
    assert "actor02" not in stored_text(story)
    ended = story.end("run", actor_id="actor01", insights=[{"key": "tax", "value": 1}])
    assert ended.one("memory-changed")["role_id"] == "role1"
    assert "path_piece" not in stored_text(story)


def test_a_run_answers_for_each_of_the_many_rules_that_it_taught_or_used(story):
    def use_all(user, then=None):
        for n in [*range(40), 0]:
            asked = story.empty(field=f"f{n}", user_id=user, role_id="buyer", **RUN)
            if then and asked.verdict == "ask":
                story.answer(asked, then)
        story.end("run", user_id=user)
        uow = story.read(lambda reader: reader.view(user).get(UOWS, "run"))
        return sum(trace.key.startswith("rule:") for trace in uow.traces["buyer"])

    assert [use_all(user, "continue") for user in ("a", "b", "c", "d", "e")] == [40] * 5
    assert use_all("newcomer") == 40


@pytest.mark.parametrize("seed", range(6))
def test_where_a_runs_steps_are_kept_changes_no_answer(seed):
    def answers():
        simulator = Simulator()
        kept = ("type", "event_id", "verdict", "kind", "detail")
        return [
            Counter(tuple(map(output.get, kept)) for output in simulator.send(event))
            for event in script.events
            if event["type"] != "tick"  # its pages are shorter, so a run's slots come free later
        ]

    bustle(script := Events(), random.Random(seed), ids=(3, 12, 200)[seed % 3])
    with cramped():
        in_shards = answers()
    assert in_shards == answers()


class Unhurried(Paged):
    """Pages fall behind the events, and the worker keeps restarting."""

    def __init__(self, chance):
        super().__init__(page_size=2)
        self.chance = chance

    def play(self, event, refusable):
        while self.chance.random() < 0.5 and self.lanes.deliver():
            self.lanes.restart()
        return super().play(event, refusable)


@pytest.mark.parametrize("seed", range(9))
def test_with_events_between_its_pages_nobody_is_told_twice_or_left_waiting(seed):
    paged = Unhurried(chance := random.Random(seed))
    with cramped():
        bustle(paged, chance, ids=(3, 12, 200)[seed % 3])
        for plugin in ("llm", "db"):
            limit(paged, 1000, plugin)
        paged.lanes.settle()
        queues = [bucket[3] for bucket in paged.lanes.store.buckets if bucket[0] == "waiter"]
        assert all(queue.startswith("question:") for queue in queues)
        for _ in range(3):
            paged.later(days=100)
            paged.tick()
            paged.lanes.settle()
    outputs = [output for turn in paged.turns for output in turn]
    assert not [output for output in outputs if output["type"] == "dead-letter"]
    assert len({output["id"] for output in outputs}) == len(outputs)
    last = [c["event_id"] for c in paged.commands() if c["verdict"] not in ("ask", "wait")]
    assert len(set(last)) == len(last)
    assert not paged.kinds_stored() & {"uow", "path_piece", *OF_STEPS}


def test_a_tick_stops_many_approvals_in_turns():
    paged = Paged()
    waiting = [paged.approval(f"pay{n}", **RUN).id for n in range(WIDE)]
    before = len(paged.turns)
    time_out(paged, waiting)
    paged.lanes.settle()
    assert [c["event_id"] for c in paged.commands(before) if c["verdict"] == "stop"] == waiting
    assert max(map(len, paged.turns)) == 64
