"""The engine keeps no copies for undoing, and runs a batch again if it finds that it needs them."""

import orjson
import pytest

from habitus.agents.topology import TOPOLOGY
from habitus.engine.dispatch import EngineConfig
from habitus.engine.engine import Engine
from habitus.engine.in_memory import InMemoryStore
from habitus.engine.outbox import Send
from habitus.engine.records import LaneBatch, LogRecord
from habitus.engine.topics import Topics
from habitus.memory.rules.signals import StartAnswered
from habitus.schemas.partitions import Lane
from habitus.schemas.policy import Policy
from tests.support.rules import skip
from tests.support.story import Events

TOPICS = Topics("h.")


class Log(list):
    def send(self, commit):
        self += [item for items in commit.items.values() for item in items]


def run(*batches):
    store, log, offset = InMemoryStore(), Log(), 0
    engine = Engine(store, log, EngineConfig(Policy(), TOPICS))
    for events in batches:
        values = enumerate(map(orjson.dumps, events), offset)
        records = [LogRecord(TOPICS.events, 0, place, 0, value) for place, value in values]
        offset += len(records)
        engine.run({Lane("user", 0): LaneBatch({TOPICS.events: records}, {})})
    return store.buckets, [item for item in log if isinstance(item, Send)], len(log)


@pytest.fixture
def handled(monkeypatch):
    """The ids of the steps that reached the last handler, which fails for the step `bad`."""
    found = []

    def last(ctx, answered):
        found.append(answered.case.step_id)
        assert answered.case.step_id != "bad"

    monkeypatch.setitem(TOPOLOGY.handlers, StartAnswered, [*TOPOLOGY.handlers[StartAnswered], last])
    return found


def test_an_event_that_fails_halfway_leaves_no_trace_and_takes_no_other_with_it(handled):
    events = Events()
    skip(events, "old", "*")
    events.started("first", uow_id="u")
    skip(events, "new", "ba*", priority=200)
    bad = events.started("bad", uow_id="u").event
    events.started("band", uow_id="u")
    earlier, batch = events.events[:1], events.events[1:]

    rows, sent, items = run(earlier, batch)
    assert handled == ["first", "bad", "first", "bad", "band"]
    assert (rows, sent, items - 1) == run(earlier, [e for e in batch if e is not bad])


def test_a_fault_that_recurs_does_not_make_each_batch_run_twice(handled):
    events = Events()
    run(*([events.started("good").event, events.started("bad").event] for _ in range(4)))
    assert handled.count("good") == 5


def test_an_event_that_is_refused_before_any_change_needs_no_second_run(handled):
    events = Events()
    events.started("good")
    events.send("decision-made", request_id="nobody asked", choice="approve")
    _, sent, items = run(events.events)
    assert (handled, items - len(sent)) == (["good"], 1)
