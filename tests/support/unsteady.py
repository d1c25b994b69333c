"""Postgres and the outbox in memory. Their calls end in any order, and some of them fail."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

from habitus.engine.greenlets import wait_for
from habitus.engine.in_memory import InMemoryStore
from habitus.engine.interfaces import Progress, Unstorable
from habitus.engine.outbox import pack, unpack_items
from habitus.memory.kernel.tables import SourceError
from habitus.storage.postgres.journal import joined

POISON = "no-row-may-hold-this"


class Services:
    """It stands for the `Journal`, the `Source` and the `Outbox` at once."""

    def __init__(self, dice, *, failing=0.0, longest_wait=0):
        self.state, self.seen, self.lanes, self.outbox = InMemoryStore(), set(), {}, {}
        self.delivered = {}  # by lane: packed items, in the order in which each first came
        self.failures = self.merged_commits = self.reads_beside_a_commit = 0
        self._dice, self._failing, self._longest_wait = dice, failing, longest_wait
        self._committing = False

    async def _travel(self):
        for _ in range(self._dice.choice([0, 1, self._dice.randint(0, self._longest_wait)])):
            await asyncio.sleep(0)
        if self._dice.random() < self._failing:
            self.failures += 1
            raise SourceError("the connection was lost")

    @asynccontextmanager
    async def _call(self):
        """A call may fail before it has had its effect, or after."""
        await self._travel()
        yield
        await self._travel()

    async def _read(self, query):
        self.reads_beside_a_commit += self._committing
        async with self._call():
            return query()

    def load(self, addresses):
        return wait_for(self._read(lambda: self.state.load(addresses)))

    def scan(self, buckets):
        def copy():
            return {b: dict(rows) for b, rows in self.state.scan(buckets).items() if rows}

        return wait_for(self._read(copy))

    def due(self, *query):
        return wait_for(self._read(lambda: self.state.due(*query)))

    def walk(self, *query):
        return wait_for(self._read(lambda: self.state.walk(*query)))

    async def already_seen(self, fingerprints):
        return await self._read(lambda: self.seen.intersection(fingerprints))

    def take(self, lanes):
        for lane in lanes:
            self.lanes.setdefault(lane.name, Progress(lane.name, 0, 0, {}, 0)).epoch += 1
        return {lane: replace(self.lanes[lane.name]) for lane in lanes}

    async def claim(self, lanes):
        async with self._call():
            return self.take(lanes)

    async def commit(self, commits):
        steps, rows, seen, outbox = joined(commits)
        self._committing = True
        try:
            async with self._call():
                if self._dice.random() < 0.2:  # now and then slow enough for others to gather
                    for _ in range(10 * self._longest_wait):
                        await asyncio.sleep(0)
                self._store(steps, rows, seen, outbox)
        finally:
            self._committing = False

    def _store(self, steps, rows, seen, outbox):
        lanes = dict(self.lanes)
        for step in sorted(steps, key=lambda step: step.batch):
            if step.epoch != lanes[step.lane].epoch:
                raise SourceError(f"another worker has taken {step.lane}")
            assert step.batch == lanes[step.lane].batch + 1, "a commit followed a lost one"
            lanes[step.lane] = replace(step)
        assert len({row.address for row in rows}) == len(rows), "Postgres writes a row only once"
        self.merged_commits += len(steps) > len({step.lane for step in steps})
        if any(POISON.encode() in (row.body or b"") for row in rows):
            raise Unstorable("Postgres cannot hold a value")
        self.lanes = lanes
        self.state.store(rows)
        self.seen.update(one[0] for one in seen)
        self.outbox |= {row[:3]: row for row in outbox}

    async def unsent(self, lanes):
        names = {lane.name for lane in lanes}
        return await self._read(lambda: sorted(r for r in self.outbox.values() if r.lane in names))

    async def mark_sent(self, rows):
        async with self._call():
            for row in rows:
                self.outbox.pop(row[:3], None)

    async def send(self, rows, items, originals):
        assert all(self.outbox.get(row[:3]) == row for row in rows), "sent, but never stored"
        packed = [(row.lane, pack(item)) for row in rows for item in _items_of(row)]
        assert [item for _, item in packed] == list(map(pack, items))
        for lane, item in packed:
            if self._dice.random() < 0.1:
                await self._travel()
            self.delivered.setdefault(lane, {})[item] = None
        await self._travel()
        return rows

    async def recover(self, rows):
        items = [item for row in rows for item in _items_of(row)]
        await self.mark_sent(await self.send(rows, items, {}))


def _items_of(row):
    return unpack_items(row.payload) if row.sink == "kafka" else []
