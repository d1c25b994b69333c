"""Reading what the workers have committed: for the core, and for queries."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from pydantic import SecretStr

from habitus.engine.greenlets import run_suspendable, wait_for
from habitus.memory.kernel.context import Reader, View
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import TABLES, Address, Bucket, R, Table, short
from habitus.schemas.errors import HabitusError
from habitus.schemas.ids import fingerprint, fingerprint_prefix
from habitus.schemas.partitions import Lane, Position, partition_of
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.storage.postgres.connection import Connection, Database
from habitus.storage.postgres.migrate import check_migrated
from habitus.storage.sql import SQL, read_queries

_GROUPS_AT_ONCE = 600  # an answer takes several times the memory of the rows that are kept of it
_WALK = read_queries("habitus.storage", "walking.sql")
T = TypeVar("T")
_FRESH_SECONDS, _REREAD_SECONDS = 2, 0.1


class PostgresSource:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def load(self, addresses: Collection[Address]) -> dict[Address, bytes]:
        wanted = list(addresses)
        rows = wait_for(self._connection.fetch(SQL["load_rows"], *zip(*wanted, strict=True)))
        return {wanted[place - 1]: body.encode() for place, body in rows if body is not None}

    def scan(self, buckets: Collection[Bucket]) -> dict[Bucket, dict[str, bytes]]:
        found: dict[Bucket, dict[str, bytes]] = {}
        left = iter(buckets)
        while wanted := list(islice(left, _GROUPS_AT_ONCE)):
            rows = wait_for(self._connection.fetch(SQL["scan_buckets"], *zip(*wanted, strict=True)))
            for place, key, body in rows:
                found.setdefault(wanted[place - 1], {})[key] = body.encode()
        return found

    def due(
        self, lane: Lane, tenant: str | None, now: int, limit: int
    ) -> list[tuple[int, Address]]:
        rows = wait_for(
            self._connection.fetch(SQL["due_rows"], lane.name, now, tenant, limit, list(TABLES))
        )
        return [(row[0], tuple(row)[1:]) for row in rows]

    def walk(
        self, lane: Lane, start: Address, one_owner: bool, text: str, limit: int
    ) -> list[tuple[Address, bool]]:
        query = _WALK["walk_owner" if one_owner else "walk_tenant"]
        rows = wait_for(self._connection.fetch(query, lane.name, *start, text, limit))
        return [((*start[:2], owner, group, key), holds) for owner, group, key, holds in rows]


class PostgresReader:
    def __init__(
        self, connection: Connection, policy: Policy, partitions: int, tenant: str
    ) -> None:
        self._connection, self._policy = connection, policy
        self._partitions, self._tenant = partitions, tenant
        self._state = State(PostgresSource(connection))

    def view(self, owner: str) -> View:
        lane = Lane("user", partition_of(owner, self._partitions))
        return View(self._state, self._policy, lane, self._tenant, owner)

    def rows(
        self,
        table: Table[R],
        *,
        owner: str | None = None,
        group: str | None = None,
        key: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[tuple[str, R]]:
        # The kind is written out, so that an index on one kind of row can be used.
        conditions, values = [f"kind = '{table.kind}'"], [self._tenant]
        for column, value in (
            ("owner", owner),
            ("grp", group and short(group)),
            ("key", key and short(key)),
        ):
            if value is not None:
                values.append(value)
                conditions.append(f"{column} = ${len(values)}")
        query = (
            f"SELECT owner, body FROM state WHERE tenant = $1 AND {' AND '.join(conditions)} "
            f"ORDER BY owner, grp, key LIMIT ${len(values) + 1} OFFSET ${len(values) + 2}"
        )
        rows = wait_for(self._connection.fetch(query, *values, limit, min(offset, 2**62)))
        return [(found_owner, table.decode(body)) for found_owner, body in rows]

    def counts(self, table: Table[Any]) -> dict[str, int]:
        rows = wait_for(self._connection.fetch(SQL["count_by_owner"], self._tenant, table.kind))
        return {row[0]: row[1] for row in rows}


class Installation(NamedTuple):
    id: str
    topic_prefix: str
    partitions: int
    hash_key: str


class Location(NamedTuple):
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
    ) -> list[Location]:
        """The applied events of this id: at most one for each user."""
        prefix = fingerprint_prefix(tenant, event_id)
        exact = None if user_id is None else fingerprint(tenant, user_id, event_id)
        rows = await self.database.fetch(
            SQL["find_seen"], exact or prefix, exact or prefix + b"\xff" * 8
        )
        return [
            Location(Position(topic, int(lane.partition("/")[2]), offset), at)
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
