"""A history in each kind of store. Its rows are copied in, which saves minutes."""

import asyncio
import multiprocessing
import sqlite3
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import NamedTuple

import asyncpg
import orjson

from benchmarks.recall_scaling.histories import NOW, History, K, use_model
from habitus.drivers.connect import backend_for
from habitus.engine.publishing import Outgoing
from habitus.memory.kernel.tables import Lane
from habitus.memory.recall.words import stem
from habitus.schemas.nightly import RecallReply, RecallRequest
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.settings import Settings
from habitus.service.nightly.recall import Recaller
from habitus.service.nightly.users import Access, Offline, Tenant
from tests.support.deployment import Deployment
from tests.support.embedded import FileDeployment
from tests.support.history import holding
from tests.support.services import Services

_COLUMNS = ["kind", "tenant", "owner", "grp", "key", "lane", "body"]
_LANE = Lane("user", 0)


class Timed(NamedTuple):
    reply: RecallReply
    seconds: float  # without logging the recall, whose fixed cost would flatter a ratio
    logging: float


class Asker:
    def __init__(self, access: Access, model: str | None) -> None:
        self.tenant, self.read, self._write = access.tenant, access.read, access.write
        self._recaller = Recaller(NightlySettings.model_construct(embedding_model=model))
        self._writing = 0.0

    async def write(self, event: dict) -> list[dict]:
        began = time.perf_counter()
        outputs = await self._write(event)
        self._writing += time.perf_counter() - began
        return outputs

    async def ask(self, query: str) -> Timed:
        self._writing, began = 0.0, time.perf_counter()
        request = RecallRequest(user_id="ada", query=query, k=K)
        reply = await self._recaller.recall(self, request, NOW)
        return Timed(reply, time.perf_counter() - began - self._writing, self._writing)


class Simulated:
    def __init__(self, history: History, model: str | None) -> None:
        self.history, self._model, self._simulator = history, model, holding(history.rows)
        self.asker = Asker(Offline(self._simulator), model)

    async def ask_after_restart(self, query: str) -> Timed:
        """A simulator ends with its process, so it only drops all that is not its store."""
        self._simulator.forget()
        stem.cache_clear()
        return await Asker(Offline(self._simulator), self._model).ask(query)

    async def remember(self, turns: list[dict]) -> None:
        for turn in turns:
            self._simulator.send(turn)


class Stored:
    def __init__(self, history: History, model: str | None, deployment: Deployment) -> None:
        self.history, self._model, self._settings = history, model, deployment.settings
        self.backend = backend_for(self._settings)
        self.asker = Asker(Tenant("default", self.backend), model)

    async def ask_after_restart(self, query: str) -> Timed:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            work = pool.submit(_ask_once, self._settings, self._model, query)
            return await asyncio.wrap_future(work)

    async def remember(self, turns: list[dict]) -> None:
        await self.backend.publisher.apply([Outgoing.of(orjson.dumps(turn)) for turn in turns])


def _ask_once(settings: Settings, model: str | None, query: str) -> Timed:
    async def ask() -> Timed:
        async with backend_for(settings) as backend:
            await backend.store.policy()  # connecting is the same at any size
            return await Asker(Tenant("default", backend), model).ask(query)

    use_model(model)
    return asyncio.run(ask())


def new_stack(ending: AsyncExitStack, services: Services) -> Deployment:
    """With one partition, so that every tenant shares a lane."""
    return ending.enter_context(Deployment(services, _folder(ending), partitions=1))


async def copy_to_postgres(deployment: Deployment, rows: list[tuple]) -> None:
    connection = await asyncpg.connect(deployment.settings.postgres_url)
    try:
        await connection.copy_records_to_table("state", records=_placed(rows), columns=_COLUMNS)
        await connection.execute("VACUUM ANALYZE state")
    finally:
        await connection.close()


async def on_postgres(
    ending: AsyncExitStack, history: History, model: str | None, services: Services
) -> Stored:
    deployment = new_stack(ending, services)
    await copy_to_postgres(deployment, history.rows)
    deployment.start_worker()
    await ending.enter_async_context((stored := Stored(history, model, deployment)).backend)
    return stored


async def on_sqlite(ending: AsyncExitStack, history: History, model: str | None) -> Stored:
    file = FileDeployment(_folder(ending))
    file.read(lambda reader: None)  # makes it
    insert = f"INSERT INTO state ({', '.join(_COLUMNS)}) VALUES (?, ?, ?, ?, ?, ?, ?)"
    with closing(sqlite3.connect(file.path)) as connection, connection:
        connection.executemany(insert, _placed(history.rows))
    await ending.enter_async_context((stored := Stored(history, model, file)).backend)
    return stored


def _placed(rows: list[tuple]):
    return ((*address, _LANE.name, body.decode()) for address, body in rows)


def _folder(ending: AsyncExitStack) -> Path:
    return Path(ending.enter_context(tempfile.TemporaryDirectory(prefix="habitus-bench-")))
