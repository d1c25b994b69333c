"""Spans gather by their trace, whatever their order, and teach once it has settled."""

import random
from datetime import timedelta

import orjson
import pytest

from benchmarks.span_cost import Worker
from habitus.engine.reader import StateReader
from habitus.engine.simulator import Simulator
from habitus.memory.roles.records import ENTRIES
from habitus.memory.rules.learn import ERROR_WATCHES
from habitus.memory.rules.stats import profile_of
from habitus.memory.traces import gathering
from habitus.memory.traces.records import MOST_SPANS, PIECE_BYTES
from habitus.schemas.errors import Refusal
from habitus.schemas.policy import Policy
from tests.support.lanes import Lanes
from tests.support.story import START
from tests.support.traced_story import Traced, Unplayed, examples_in, run_event, spans_of
from tests.support.turns import CountingStore


def learned(reader):
    paths = sorted((role, one.context_id, one.key) for role, one in reader.rows(ENTRIES))
    return examples_in(reader), paths, failures_in(reader)


def failures_in(reader):
    return {watch.key: len(watch.times) for _, watch in reader.rows(ERROR_WATCHES)}


def in_any_order(seed, sightings):
    """Each is a trace's id, a span and a person. They come shuffled, batched and repeated."""
    dice, story, outputs = random.Random(seed), Unplayed(), []
    waiting = sightings + dice.choices(sightings, k=len(sightings) // 2)
    dice.shuffle(waiting)
    while waiting:
        trace_id, _, person = waiting[0]
        alike = [n for n, one in enumerate(waiting) if one[::2] == (trace_id, person)]
        batch = [waiting.pop(n)[1] for n in reversed(alike[: dice.choice([1, 2, 40])])]
        story.spans(trace_id, *batch, person=person)
    lanes = Lanes(Policy(), dice, outputs.extend)
    for event in story.events:
        assert lanes.apply(event)
        if dice.random() < 0.3:
            lanes.deliver()
            lanes.restart()
    lanes.settle()
    lanes.apply(story.settle().event)
    lanes.settle()
    assert {output["type"] for output in outputs} == {"memory-changed"}
    return lanes.read(learned)


@pytest.mark.parametrize("seed", range(8))
def test_spans_teach_the_same_in_any_order_and_however_often_they_come(seed):
    filler = "kb_find " * (120 * (seed % 2))  # so that some are in pieces
    *calls, root = spans_of(START, f"plan crm_get!503 crm_get {filler} mail_send!400")
    sightings = [("t", call, None) for call in calls] + [("t", root, "ada")]
    examples, [(role, actor, _)], failures = in_any_order(seed, sightings)
    assert examples == [f"support ada COMPLETED: plan crm_get {filler}mail_send!"]
    assert (role, actor, failures) == ("buyer", "ada", {"crm_*/503": 1})


@pytest.mark.parametrize("seed", range(12))
def test_lineage_teaches_the_same_in_any_order(seed):
    """One event has the facet, Spark completes what has failed, and a task outlasts its DAG."""
    said = [
        ("dag", None, None),
        *(("read", None, "dag"), ("read", "COMPLETED", None)),
        *(("spark", None, None), ("spark", None, None)),
        *(("scan", None, None), ("scan", "COMPLETED", "spark")),
        *(("join", None, "spark"), ("join", "FAILED", None), ("join", "COMPLETED", None)),
        ("spark", "COMPLETED", "dag"),
        *(("load", None, "dag"), ("dag", "COMPLETED", None), ("load", "COMPLETED", "dag")),
    ]
    sightings = []
    for second, (run_id, status, parent) in enumerate(said):
        code = "503" if status == "FAILED" else None
        span = run_event(START + timedelta(seconds=second), run_id, status, parent, code)
        sightings.append((run_id, span, None))
    assert in_any_order(seed, sightings) == (
        ["dag etl COMPLETED: read spark load", "spark etl COMPLETED: scan join!"],
        [("etl", "etl", "path:read > spark > load"), ("etl", "etl", "path:scan > join")],
        {"join/503": 1},
    )


def with_its_root(story):
    story.trace("a crm_get!503", "FAILED", uow_id="t")


def from_a_remote_caller(story):
    *calls, root = spans_of(story.now, "a crm_get!503", "FAILED")
    story.spans("t", *calls, root | {"parent_id": "caller", "parent_is_remote": True})


def of_a_silent_parent(story):
    story.job("a", "COMPLETED", "t")
    story.job("b", "FAILED", "t", code="503")


def with_no_root(story):
    story.spans("t", *spans_of(story.now, "a crm_get!503")[:-1])


def of_a_run_that_goes_on(story):
    story.job("t")
    of_a_silent_parent(story)


@pytest.mark.parametrize(
    ("send", "seconds", "examples"),
    [
        (with_its_root, 30, ["support ada FAILED: a crm_get!"]),
        (from_a_remote_caller, 300, ["support shop FAILED: a crm_get!"]),
        (of_a_silent_parent, 3600, ["t etl FAILED: a b!"]),
        (with_no_root, 86400, []),
        (of_a_run_that_goes_on, 30 * 86400, []),
    ],
)
def test_how_long_a_trace_waits_depends_on_what_is_missing(send, seconds, examples):
    story = Traced()
    send(story)
    moment = story.now + timedelta(seconds=seconds)
    assert story.shown("t").settles_at == moment.strftime("%Y-%m-%dT%H:%M:%S.000Z")
    story.settle(seconds=seconds - 1)
    assert (story.shown("t").state, story.read(learned)) == ("gathering", ([], [], {}))
    story.tick()
    assert story.shown("t").state == "settled"
    found, paths, failures = story.read(learned)
    assert (found, paths, list(failures.values())) == (examples, [], [1])
    story.settle(hours=1)
    with pytest.raises(Refusal, match="settled over 1 h ago"):
        story.shown("t")


def test_a_new_span_puts_the_settling_off_and_a_repeat_does_not():
    story = Traced()
    first, *others = spans_of(story.now, "a " * 150)
    for trace_id in ("repeated", "grown"):
        story.spans(trace_id, first, *others[1:])
    story.later(seconds=20)
    story.spans("repeated", first)  # it is in a piece by now
    story.spans("grown", others[0])
    story.settle(seconds=10)
    assert [story.shown(one).state for one in ("repeated", "grown")] == ["settled", "gathering"]


def test_a_run_that_says_it_is_alive_is_waited_for_and_stores_nothing_more():
    story = Traced()
    story.job("stream")
    for _ in range(3):
        story.settle(days=20)
        story.job("stream")
    (row,) = story.rows("trace").values()
    assert orjson.loads(row)["count"] == 1
    story.job("stream", "COMPLETED")
    story.settle()
    assert story.examples() == ["stream etl COMPLETED: stream"]


def test_late_spans_correct_the_example_and_count_once_and_the_role_keeps_its_path():
    story = Traced()
    a, failure, b, late, c, root = spans_of(story.now, "a crm_get!503 b erp_get!503 c", tokens=7)
    story.spans("t", a, failure, b, root, person="ada")
    story.settle()
    for span in (late, c, late):
        story.spans("t", span, failure)
        story.settle()
    assert story.read(learned) == (
        ["support ada COMPLETED: a crm_get! b erp_get! c"],
        [("buyer", "ada", "path:a > crm_get > b")],
        {"crm_*/503": 1, "erp_*/503": 1},
    )
    runs = [story.read(lambda r, n=name: profile_of(r.view("ada"), n)).runs for name in "abc"]
    assert [one["tokens"] for one in runs] == [1, 1, 1]


def test_a_failure_that_comes_after_its_completion_has_settled_counts():
    story = Traced()
    story.job("spark", "COMPLETED")
    story.settle()
    story.job("spark", "FAILED", code="503")
    story.settle()
    assert story.read(learned) == (["spark etl FAILED: spark!"], [], {"spark/503": 1})


def test_a_run_whose_parent_is_named_late_is_no_longer_an_example_of_its_own():
    story = Traced()
    story.job("task", "COMPLETED")
    story.job("dag", "COMPLETED")
    story.settle()
    assert story.examples() == ["dag etl COMPLETED: dag", "task etl COMPLETED: task"]
    story.job("task", None, "dag")
    story.settle()
    assert story.examples() == ["dag etl COMPLETED: task"]


def test_a_root_that_comes_after_all_makes_an_example_in_the_workflow_that_it_names():
    story = Traced()
    *calls, root = spans_of(story.now, "a crm_get!503")
    story.spans("t", *calls, person="ada")
    story.settle(days=1)
    story.spans("t", root, person="bo")
    story.settle()
    assert story.read(learned) == (["support ada COMPLETED: a crm_get!"], [], {"crm_*/503": 1})


def test_spans_that_come_again_when_their_trace_is_gone_change_nothing():
    story = Traced(retry_learn_hours=9)
    a, failure, b, root = spans_of(story.now, "a crm_get!503 b")
    story.spans("t", a, failure, b, root, person="ada")
    story.settle()
    story.settle(hours=1)
    before = story.read(learned)
    for spans in ((a, root), (failure,)):  # the second would revise the first
        story.spans("t", *spans, person="ada")
        story.settle()
    assert story.read(learned) == before


@pytest.mark.parametrize("is_flagged_first", [False, True])
def test_a_flag_takes_the_example_out_before_a_revision_or_after_it(is_flagged_first):
    story = Traced()
    a, b, c, root = spans_of(story.now, "a b c")
    story.spans("t", a, b, root, person="ada")
    story.settle()
    flags = [story.send("result-flagged", uow_id="t")] if is_flagged_first else []
    story.spans("t", c)
    story.settle()
    (flag,) = flags or [story.send("result-flagged", uow_id="t")]
    assert [change["key"] for change in flag.changes("quarantined")] == ["path:a > b"]
    assert story.examples() == []


def test_a_trace_has_room_for_its_root_and_what_is_over_the_limit_is_a_dead_letter(monkeypatch):
    monkeypatch.setattr(gathering, "MOST_SPANS", 4)
    story = Traced()
    a, b, c, d, e, f, root = spans_of(story.now, "a b c d e f")
    story.spans("t", a, b, c, a)
    over = story.spans("t", c, d, e, refusable=True).refusal
    assert (over["reason"], over["detail"][-17:]) == ("too_large", "so 1 are left out")
    assert not story.spans("t", d, a)
    assert "so 2 are" in story.spans("t", e, f, refusable=True).refusal["detail"]
    assert "so 1 are" in story.spans("t", f, root, refusable=True).refusal["detail"]
    assert story.spans("t", root | {"id": "another"}, refusable=True).refusal
    story.settle()
    assert story.examples() == ["support shop COMPLETED: a b c d"]

    for status in (None, "COMPLETED"):  # a run takes the room of one span
        for run_id in ("dag", "a", "b", "c", "d"):
            story.job(run_id, status, None if run_id == "dag" else "dag")
    story.settle()
    assert story.examples()[0] == "dag etl COMPLETED: a b c d"


def test_one_id_cannot_grow_a_trace_without_end(monkeypatch):
    monkeypatch.setattr(gathering, "_MOST_SIGHTINGS", 3)
    story = Traced()
    refused = []
    for number in range(5):
        span = run_event(story.now, "t", name=f"name{number}")
        refused += story.spans("t", span, refusable=True)
    assert len(refused) == 2
    story.job("t", "COMPLETED")
    assert story.shown("t").status == "COMPLETED"


def test_the_largest_trace_is_kept_in_small_rows_and_nothing_outlasts_its_retention():
    story, simulator = Unplayed(), Simulator()
    story.trace(" ".join(f"crm_get{n % 20}!500" for n in range(MOST_SPANS)), effect="write")
    story.spans("rootless", *spans_of(story.now, "a crm_get!503")[:-1])
    story.job("task", None, "dag")
    assert [output for event in story.events for output in simulator.send(event)] == []
    sizes = [len(body) for bodies in simulator.rows().values() for body in bodies.values()]
    assert len(sizes) > 40 and max(sizes) < 4 * PIECE_BYTES
    simulator.send(story.settle().event)
    assert len(simulator.read("default", examples_in)) == 1
    for _ in range(5):
        outputs = simulator.send(story.settle(days=200).event)
        assert "dead-letter" not in {output["type"] for output in outputs}
    assert {bucket[0] for bucket in simulator.rows()} == {"clock"}


def test_what_nothing_learns_from_is_not_stored():
    story = Traced()
    call, root = spans_of(story.now, "a!500")
    call["error"]["message"], root["attributes"] = "secret", {"plan": "free", "essay": "x" * 999}
    story.spans("t", call, root)
    stored = b"".join(story.rows().values())
    assert b"free" in stored and b"secret" not in stored and b"xxx" not in stored


def test_no_turn_of_a_tick_sends_more_than_small_traces_or_one_large_one():
    story, sizes, turn = Unplayed(), [], []
    for _ in range(20):
        story.trace(" ".join(f"{'n' * 250}{number}" for number in range(60)))

    def end_turn(_):
        sizes.append(sum(turn))
        turn.clear()

    lanes = Lanes(Policy(), random.Random(0), end_turn, lambda mail: turn.append(len(mail.body)))
    story.settle()
    for event in story.events:
        lanes.apply(event)
    lanes.settle()
    assert len(lanes.read(examples_in)) == 20
    assert max(sizes) < 4 * PIECE_BYTES  # a page of 500 small ones is half of a commit


@pytest.mark.parametrize("years", [-50, 200])
def test_wrongly_dated_spans_teach_as_any_others_and_their_retry_holds_now(years):
    story = Traced()
    for number in range(3):
        then = story.now + timedelta(days=365 * years)
        a, failure, root = spans_of(then, "a crm_get!503")
        backward = a | {"start": a["end"], "end": a["start"]}
        story.spans(f"t{number}", backward, failure, root, person="ada")
    story.settle()
    assert story.examples() == ["support ada COMPLETED: a crm_get!"] * 3
    assert story.failed("crm.get", "503").verdict == "retry"


def test_tenants_roles_workflows_and_users_may_share_a_traces_id():
    story = Traced()
    for story.tenant, path in (("other", "x y"), ("default", "a b")):
        for trace_id in ("buyer", "support", "bo"):
            story.trace(path, uow_id=trace_id)
    story.send("user-erased", user_id="bo")
    story.settle()
    story.settle(hours=1)
    assert story.examples() == ["support ada COMPLETED: a b"] * 3
    assert list(story.sees("ada")) == ["path:a > b"]
    story.tenant = "other"
    assert story.examples() == []  # a tick is for one tenant
    story.tick()
    assert story.examples() == ["support ada COMPLETED: x y"] * 3


def test_more_traces_in_a_batch_take_no_more_round_trips():
    def round_trips(traces):
        story, store = Unplayed(), CountingStore()
        for number in range(traces):
            path = f"{'a ' * 120 * (number % 2)} crm_get!503 crm_get erp_get!500 erp_get"
            story.trace(path, person=f"user{number}", tokens=5)
        worker = Worker(store)
        worker.run(list(map(orjson.dumps, story.events)))
        worker.run([orjson.dumps(story.settle().event)])
        assert len(examples_in(StateReader(store, Policy(), "default"))) == traces
        return store.cost.trips

    assert round_trips(12) == round_trips(4)
