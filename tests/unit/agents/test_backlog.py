"""What waits in the pipeline while a service stalls."""

import asyncio
import tracemalloc
from contextlib import suppress

import pytest
from aiokafka import ConsumerRecord

from habitus.drivers.stack.pipeline import Pipeline
from habitus.engine.interfaces import Commit
from habitus.engine.outbox import OutboxRow
from habitus.engine.records import position_of
from habitus.memory.kernel.tables import Row
from habitus.schemas.partitions import Lane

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
