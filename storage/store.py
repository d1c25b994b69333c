"""Reading what the workers have committed."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from pydantic import SecretStr

from habitus.memory.kernel.view import Reader
from habitus.schemas.errors import HabitusError
from habitus.schemas.ids import fingerprint, fingerprint_prefix
from habitus.schemas.lanes import Position
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.storage.bridge import run_suspendable
from habitus.storage.database import Database
from habitus.storage.migrate import check_migrated
from habitus.storage.source import PostgresReader
from habitus.storage.sql import SQL

T = TypeVar("T")
_FRESH_SECONDS, _REREAD_SECONDS = 2, 0.1


class Installation(NamedTuple):
    id: str
    topic_prefix: str
    partitions: int
    hash_key: str


class Sighting(NamedTuple):
    """Where an applied event is in Kafka, and the broker's time for it."""

    position: Position
    at: int


def policy_with(settings: Settings, installation: Installation) -> Policy:
    """The settings' thresholds. With no hash key among them, the database's own is used."""
    if settings.hash_key.get_secret_value():
        return settings
    return settings.model_copy(update={"hash_key": SecretStr(installation.hash_key)})


class Store:
    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings.address("postgres_url"))
        self._settings = settings
        self._installation: Installation | None = None
        self._read_at = 0.0
        self._rereading: asyncio.Task[None] | None = None
        self._policy: Policy | None = None

    async def install(self, partitions: int) -> None:
        await self.database.execute(SQL["install"], self._settings.topic_prefix, partitions)

    async def installation(self) -> Installation:
        """A restore or a repartition changes it, so it is read again now and then. While Postgres
        is away or slow, the last that was read stands."""
        if self._installation is None:
            await check_migrated(self.database)
            return await self._read_installation()
        if time.monotonic() > self._read_at + _FRESH_SECONDS and self._rereading is None:
            self._rereading = asyncio.create_task(self._reread_installation())
            await asyncio.wait([self._rereading], timeout=_REREAD_SECONDS)
        return self._installation

    async def policy(self) -> Policy:
        if self._settings.hash_key.get_secret_value():
            return self._settings
        found = await self.installation()
        if self._policy is None or self._policy.hash_key.get_secret_value() != found.hash_key:
            self._policy = policy_with(self._settings, found)
        return self._policy

    async def read(self, tenant: str, query: Callable[[Reader], T]) -> T:
        """Run a query on one snapshot. Its views must not be used after it has returned."""
        partitions, policy = (await self.installation()).partitions, await self.policy()
        async with (
            self.database.connection() as connection,
            connection.transaction(isolation="repeatable_read", readonly=True),
        ):
            reader = PostgresReader(connection, policy, partitions, tenant)
            return await run_suspendable(lambda: query(reader))

    async def locate(
        self, tenant: str, event_id: str, user_id: str | None = None
    ) -> list[Sighting]:
        """The applied events of this id: at most one for each user."""
        prefix = fingerprint_prefix(tenant, event_id)
        exact = None if user_id is None else fingerprint(tenant, user_id, event_id)
        rows = await self.database.fetch(
            SQL["find_seen"], exact or prefix, exact or prefix + b"\xff" * 8
        )
        return [
            Sighting(Position(topic, int(lane.partition("/")[2]), offset), at)
            for topic, lane, offset, at in rows
        ]

    async def _read_installation(self) -> Installation:
        rows = await self.database.fetch(SQL["installation"])
        if not rows:
            raise HabitusError("the database is not set up: run `habitus migrate`")
        found = Installation(*rows[0])
        if found.topic_prefix != self._settings.topic_prefix:
            raise HabitusError(
                f"HABITUS_TOPIC_PREFIX: this database follows {found.topic_prefix}*; "
                "other topics need a database of their own"
            )
        self._installation, self._read_at = found, time.monotonic()
        return found

    async def _reread_installation(self) -> None:
        try:
            with suppress(HabitusError):
                await self._read_installation()
        finally:
            self._rereading, self._read_at = None, time.monotonic()

    async def ping(self) -> None:
        await self.installation()
        await self.database.execute("SELECT")

    async def close(self) -> None:
        if self._rereading is not None:
            self._rereading.cancel()
        await self.database.close()
