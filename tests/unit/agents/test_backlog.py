"""What waits in the pipeline while a service stalls."""

import asyncio
import random
import tracemalloc
from contextlib import nullcontext, suppress

import orjson
import pytest
from aiokafka import ConsumerRecord

from habitus.drivers.stack.pipeline import Pipeline
from habitus.drivers.stack.runner import Runner
from habitus.engine.dispatch import EngineConfig
from habitus.engine.engine import Engine
from habitus.engine.in_memory import InMemoryStore
from habitus.engine.interfaces import Commit, NullLog
from habitus.engine.outbox import OutboxRow
from habitus.engine.records import LaneBatch, LogRecord, position_of
from habitus.engine.topics import Topics
from habitus.memory.kernel.tables import Row
from habitus.schemas.partitions import Lane
from habitus.schemas.policy import Policy
from tests.support.story import Events
from tests.support.unsteady import Services

LARGE = 500_000


class Stalling:
    def __init__(self, call):
        self._call, self.over = call, asyncio.Event()

    async def _wait_if(self, call):
        if call == self._call:
            await self.over.wait()

    async def commit(self, *_):
        await self._wait_if("commit")

    async def send(self, rows, *_):
        await self._wait_if("send")
        return rows

    async def mark_sent(self, _):
        await self._wait_if("mark_sent")


def large_commit(part):
    commit, large = Commit({}, [], []), b"x" * LARGE
    if part == "row":
        commit.rows = [Row(("kind", "t", "ada", "", ""), Lane("user", 0), large, None)]
    elif part == "original":
        original = ConsumerRecord("t", 0, 0, 0, 1, b"", large, 0, 0, LARGE, ())
        commit.originals = {position_of(original): original}
    commit.outbox = [OutboxRow("user/0", "kafka", 1, large if part == "output" else b"small")]
    return commit


@pytest.mark.parametrize("part", ["row", "original", "output"])
@pytest.mark.parametrize("call", ["commit", "send", "mark_sent"])
async def test_a_call_that_stalls_holds_only_a_few_large_commits(call, part):
    services = Stalling(call)
    pipeline = Pipeline(None, services, services, lambda _: None, pytest.fail)
    tracemalloc.start()
    with suppress(TimeoutError):
        for _ in range(40):
            await asyncio.wait_for(pipeline.room(), 0.02)
            pipeline.commit(commit := large_commit(part))
            pipeline.send(commit)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    services.over.set()
    await pipeline.drain()
    assert held < 8 * LARGE


async def test_the_halves_of_an_oversized_batch_are_not_joined_again(monkeypatch):
    monkeypatch.setattr("habitus.drivers.stack.pipeline._WAITING_BYTES", 1000)
    sizes = []

    class Slow(Services):
        async def commit(self, commits):
            sizes.append(sum(len(row.payload) for one in commits for row in one.outbox))
            for _ in range(300):
                await asyncio.sleep(0)
            await super().commit(commits)

    services, topics, lane = Slow(random.Random(0)), Topics("t."), Lane("user", 0)
    runner = Runner(EngineConfig(Policy(), topics, most_output=2000), services, services, services)
    await runner.claim({lane})
    await runner.run({lane: LaneBatch({topics.events: steps(topics, 100)}, {topics.events: 100})})
    await runner.finish()
    runner.check()
    assert len(services.seen) == 100 and max(sizes) < 3000


@pytest.mark.parametrize("replaying", [False, True])
def test_a_failure_costs_a_worker_one_event_and_ends_a_replay(replaying):
    class Failing(InMemoryStore):
        def commit(self, commit):
            if any(row.address[4] == "u3" for row in commit.rows):
                raise RuntimeError("a bug")
            super().commit(commit)

    store, topics = Failing(), Topics("t.")
    engine = Engine(store, NullLog(), EngineConfig(Policy(), topics, replaying=replaying))
    with pytest.raises(RuntimeError) if replaying else nullcontext():
        engine.run({Lane("user", 0): LaneBatch({topics.events: steps(topics, 8)}, {})})
    assert len(store.seen) == (0 if replaying else 7)


def steps(topics, count):
    story = Events()
    values = (orjson.dumps(story.started("a").event) for _ in range(count))
    return [LogRecord(topics.events, 0, n, 1, value) for n, value in enumerate(values)]
