"""The file as the service layer sees it: a store, a publisher and a log to read."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from sqlite3 import Connection
from typing import Any, TypeVar

from habitus.drivers.embedded.thread import CallThread
from habitus.drivers.embedded.writer import Applied, Writer
from habitus.engine.interfaces import Location
from habitus.engine.publishing import Outgoing, Publisher
from habitus.engine.reader import StateReader
from habitus.engine.receipts import Chain
from habitus.engine.recorded import policy_with
from habitus.engine.records import LogRecord
from habitus.memory.kernel.context import Reader
from habitus.schemas.partitions import Position
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.service.backend import Spans
from habitus.storage.sqlite.file import SqliteFile
from habitus.storage.sqlite.log import SqliteLog
from habitus.storage.sqlite.queries import run_query, writes
from habitus.storage.sqlite.state import SqliteStore

T = TypeVar("T")
POLL_SECONDS = 0.1
_TAIL_SECONDS = 0.04  # between looks for what other processes have appended


class FileAccess:
    """Reads and writes have a thread each, so that a read never waits for the file's lock."""

    def __init__(self, file: SqliteFile) -> None:
        self.file = file
        self.reads, self.writes = CallThread("habitus-reads"), CallThread("habitus-writes")
        self.appended = asyncio.Event()  # by this process

    async def read(self, work: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self.file.reading() as connection:
                return work(connection)

        return await self.reads.call(run)

    async def write(self, work: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self.file.writing() as connection:
                return work(connection)

        return await self.writes.call(run)

    async def query(self, name: str, *args: Any) -> list[Any]:
        within = self.write if writes(name) else self.read
        return await within(lambda connection: run_query(connection, name, *args))

    async def close(self) -> None:
        await self.writes.call(self.file.close)
        self.reads.stop()
        self.writes.stop()
        self.appended = asyncio.Event()  # it may be opened again on another loop


class FileStore:
    def __init__(self, database: FileAccess, settings: Settings) -> None:
        self.database, self._settings = database, settings

    async def policy(self) -> Policy:
        return await self._with_state(self._policy)

    async def read(self, tenant: str, query: Callable[[Reader], T]) -> T:
        return await self._with_state(lambda s: query(StateReader(s, self._policy(s), tenant)))

    async def locate(
        self, tenant: str, event_id: str, user_id: str | None = None
    ) -> list[Location]:
        return await self._with_state(lambda state: state.locate(tenant, event_id, user_id))

    def _policy(self, state: SqliteStore) -> Policy:
        return policy_with(self._settings, state.installation().hash_key)

    async def _with_state(self, work: Callable[[SqliteStore], T]) -> T:
        return await self.database.read(lambda c: work(SqliteStore(self.database.file, c)))


class FilePublisher(Publisher):
    """An event is applied as it is sent, so there is never anything to wait for."""

    def __init__(self, store: FileStore, writer: Writer, settings: Settings) -> None:
        super().__init__(settings)
        self._store, self._writer = store, writer

    async def send(self, events: Sequence[Outgoing]) -> list[Position]:
        return [one.position for one in await self._apply(events)]

    async def follow(self, events: Sequence[Outgoing]) -> list[Chain]:
        return [Chain.over(one.outcome) for one in await self._apply(events)]

    async def _apply(self, events: Sequence[Outgoing]) -> list[Applied]:
        applied = await self._store.database.writes.call(partial(self._writer.apply, events))
        self._store.database.appended.set()
        return applied


class FileLog:
    name = "the database"

    def __init__(self, access: FileAccess) -> None:
        self._access = access

    async def held(self, topics: Collection[str], key: str | None = None) -> Spans:
        return await self.read(lambda log: {(topic, 0): log.held(topic) for topic in topics})

    async def read_positions(self, positions: Collection[Position]) -> dict[Position, LogRecord]:
        def find(log: SqliteLog) -> dict[Position, LogRecord]:
            pages = {at: log.page_of(at.topic, at.offset, at.offset + 1) for at in positions}
            return {at: page[0].record for at, page in pages.items() if page}

        return await self.read(find)

    async def read_spans(self, spans: Spans) -> AsyncGenerator[LogRecord, None]:
        for (topic, _), (first, end) in spans.items():
            while page := await self.read(
                partial(SqliteLog.page_of, topic=topic, first=first, end=end)
            ):
                for entry in page:
                    yield entry.record
                first = page[-1].record.offset + 1

    async def read_since(
        self, topics: Collection[str], since: int, *, key: str | None = None, follow: bool = False
    ) -> AsyncGenerator[LogRecord, None]:
        position, end = await self.read(
            lambda log: (log.position_before(since), log.last_position())
        )
        while follow or position < end:
            page, position = await self.read(
                partial(SqliteLog.page_after, position=position, topics=topics, key=key)
            )
            for entry in page:
                yield entry.record
            if follow and not page:
                await asyncio.sleep(POLL_SECONDS)

    async def tail(self, topic: str) -> AsyncGenerator[list[LogRecord], None]:
        position, appended = await self.read(SqliteLog.last_position), self._access.appended
        yield []
        while True:
            appended.clear()
            page, position = await self.read(
                partial(SqliteLog.page_after, position=position, topics=[topic])
            )
            yield [entry.record for entry in page]
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if page else _TAIL_SECONDS):
                    await appended.wait()

    async def read(self, work: Callable[[SqliteLog], T]) -> T:
        return await self._access.read(lambda connection: work(SqliteLog(connection)))
