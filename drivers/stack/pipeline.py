"""The engine's store and log on the full stack.

Commits are stored and sent in order, while the engine is at work on the next batch.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Generic, TypeVar

from habitus.drivers.stack.failover import Failover
from habitus.drivers.stack.outbox_relay import Outbox
from habitus.engine.greenlets import wait_for
from habitus.engine.interfaces import Commit
from habitus.engine.outbox import OutboxRow
from habitus.memory.kernel.tables import Address, Bucket, Source, SourceError
from habitus.schemas.partitions import Lane
from habitus.storage.postgres.journal import Journal

T = TypeVar("T")
# Before each stage. Commits that wait are stored and sent together. There is room for the roles'
# commit behind a full one of the users, so that the engine need not stop for it.
_WAITING_BYTES = 2 * 1024 * 1024
_MARK_SECONDS = 0.1


class _Layer:
    """A commit that Postgres does not have yet."""

    def __init__(self, commit: Commit) -> None:
        self.bodies = {row.address: row.body for row in commit.rows}
        self.fingerprints = set(map(itemgetter(0), commit.seen))


class _Stage(Generic[T]):
    """Hands all that is waiting to `work`, one call at a time."""

    def __init__(self, pipeline: "Pipeline", work: Callable[[list[T]], Awaitable[None]]) -> None:
        self.waiting: list[T] = []
        self.task: asyncio.Task[None] | None = None
        self._pipeline, self._work = pipeline, work

    def add(self, things: list[T]) -> None:
        self.waiting += things
        self.task = self.task or asyncio.create_task(self._run())

    async def _run(self) -> None:
        try:
            while self.waiting and self._pipeline.failure is None:
                taken, self.waiting = self.waiting, []
                self._pipeline.moved.set()
                await self._work(taken)
        except Exception as error:
            self._pipeline.fail(error)
        finally:
            self.task = None
            self._pipeline.moved.set()


class Pipeline:
    """It ends with its first failure: what was decided after a lost commit must be lost with it.

    A read takes the layers before it asks Postgres, so it is right whichever commits it sees.
    """

    def __init__(
        self,
        source: Source,
        journal: Journal,
        outbox: Outbox,
        on_sent: Callable[[Commit], None],
        on_failure: Callable[[Exception], None],
        failover: Failover | None = None,
    ) -> None:
        self.write_through = False  # whether `commit` waits for Postgres, and raises its refusal
        self.failure: Exception | None = None
        self.moved = asyncio.Event()
        self._source, self._journal, self._outbox = source, journal, outbox
        self._on_sent, self._on_failure = on_sent, on_failure
        self._write = journal.commit if failover is None else partial(failover.commit, journal)
        self._layers: deque[_Layer] = deque()
        self._unsent: deque[Commit] = deque()  # the newest of them are the layers
        self._storing, self._sending = _Stage(self, self._store), _Stage(self, self._send)
        self._marking = _Stage(self, self._mark)

    def commit(self, commit: Commit) -> None:
        if not self._has_room():  # the halves of a batch that was too large come one after another
            wait_for(self.room())
        if self.write_through:
            wait_for(self.stored())
            wait_for(self._write([commit]))
        else:
            self._check()
            self._layers.append(_Layer(commit))
            self._storing.add([commit])

    def send(self, commit: Commit) -> None:
        self._unsent.append(commit)
        self._send_what_is_stored()

    def already_seen(self, fingerprints: list[bytes]) -> set[bytes]:
        layers = list(self._layers)
        known = wait_for(self._journal.already_seen(fingerprints))
        return known.union(*(layer.fingerprints.intersection(fingerprints) for layer in layers))

    def load(self, addresses: Collection[Address]) -> dict[Address, bytes]:
        layers = list(self._layers)
        found = self._source.load(addresses)
        for layer in layers:
            for address in layer.bodies.keys() & addresses:
                if (body := layer.bodies[address]) is None:
                    found.pop(address, None)
                else:
                    found[address] = body
        return found

    def scan(self, buckets: Collection[Bucket]) -> dict[Bucket, dict[str, bytes]]:
        layers, wanted = list(self._layers), set(buckets)
        found = self._source.scan(buckets)
        kinds = {bucket[0] for bucket in wanted}
        for layer in layers:
            for address, body in layer.bodies.items():
                if address[0] not in kinds or (bucket := address[:4]) not in wanted:
                    continue
                if body is None:
                    found.get(bucket, {}).pop(address[4], None)
                else:
                    found.setdefault(bucket, {})[address[4]] = body
        return found

    def due(
        self, lane: Lane, tenant: str | None, now: int, limit: int
    ) -> list[tuple[int, Address]]:
        wait_for(self.stored())
        return self._source.due(lane, tenant, now, limit)

    def walk(
        self, lane: Lane, start: Address, one_owner: bool, text: str, limit: int
    ) -> list[tuple[Address, bool]]:
        wait_for(self.stored())
        return self._source.walk(lane, start, one_owner, text, limit)

    async def room(self) -> None:
        await self._until(lambda: self.failure is not None or self._has_room())
        self._check()

    async def stored(self) -> None:
        await self._until(lambda: self._storing.task is None)
        self._check()

    async def drain(self) -> None:
        """Until nothing is under way, whether all went well or not."""
        stages = self._storing, self._sending, self._marking
        await self._until(lambda: all(stage.task is None for stage in stages))

    def fail(self, error: Exception) -> None:
        if self.failure is None:
            self.failure = error
            self._on_failure(error)

    def _has_room(self) -> bool:
        stages = self._storing, self._sending
        return all(sum(one.size for one in stage.waiting) < _WAITING_BYTES for stage in stages)

    def _check(self) -> None:
        if self.failure is not None:
            raise SourceError("an earlier batch was not completed")

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            self.moved.clear()
            await self.moved.wait()

    async def _store(self, commits: list[Commit]) -> None:
        await self._write(commits)
        for _ in commits:
            self._layers.popleft()
        self._send_what_is_stored()

    def _send_what_is_stored(self) -> None:
        if (count := len(self._unsent) - len(self._layers)) > 0:
            self._sending.add([self._unsent.popleft() for _ in range(count)])

    async def _send(self, commits: list[Commit]) -> None:
        sent = await self._outbox.send(
            [row for commit in commits for row in commit.outbox],
            list(chain(*(items for commit in commits for items in commit.items.values()))),
            {place: record for commit in commits for place, record in commit.originals.items()},
        )
        for commit in commits:
            self._on_sent(commit)
        self._marking.add([row._replace(payload=b"") for row in sent])  # nothing waits for these

    async def _mark(self, rows: list[OutboxRow]) -> None:
        await self._journal.mark_sent(rows)
        await asyncio.sleep(_MARK_SECONDS)  # more gather meanwhile
