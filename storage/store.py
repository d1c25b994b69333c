"""Reading what the workers have committed."""

import asyncio
from collections.abc import Callable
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
_QUICK_SECONDS = 0.5


class Installation(NamedTuple):
    id: str
    topic_prefix: str
    partitions: int
    hash_key: str


class Sighting(NamedTuple):
    """Where an applied event is in Kafka, and the broker's time for it."""

    position: Position
    at: int


class Store:
    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings.address("postgres_url"))
        self._settings = settings
        self._installation: Installation | None = None
        self._policy: Policy | None = None
        self._overdue: set[asyncio.Task[bool]] = set()

    async def install(self, partitions: int) -> None:
        await self.database.execute(SQL["install"], self._settings.topic_prefix, partitions)

    async def installation(self) -> Installation:
        if self._installation is None:
            await check_migrated(self.database)
            rows = await self.database.fetch(SQL["installation"])
            if not rows:
                raise HabitusError("the database is not set up: run `habitus migrate`")
            found = Installation(*rows[0])
            if found.topic_prefix != self._settings.topic_prefix:
                raise HabitusError(
                    f"HABITUS_TOPIC_PREFIX: this database follows {found.topic_prefix}*; "
                    "other topics need a database of their own"
                )
            self._installation = found
        return self._installation

    async def policy(self) -> Policy:
        """The settings' thresholds. With no hash key among them, the database's own is used."""
        if self._settings.hash_key.get_secret_value():
            return self._settings
        if self._policy is None:
            key = SecretStr((await self.installation()).hash_key)
            self._policy = self._settings.model_copy(update={"hash_key": key})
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

    async def has_applied(self, event_fingerprint: bytes) -> bool:
        """False also if Postgres does not say in time: a caller of this would rather not wait."""
        if self._overdue:
            return False
        asking = asyncio.create_task(self._is_seen(event_fingerprint))
        await asyncio.wait([asking], timeout=_QUICK_SECONDS)
        if not asking.done():
            self._overdue.add(asking)
            asking.add_done_callback(self._overdue.discard)
        return asking.done() and asking.result()

    async def _is_seen(self, event_fingerprint: bytes) -> bool:
        try:
            return bool(await self.database.fetch(SQL["already_seen"], [event_fingerprint]))
        except HabitusError:
            return False

    async def ping(self) -> None:
        await self.installation()
        await self.database.execute("SELECT")

    async def close(self) -> None:
        await self.database.close()
