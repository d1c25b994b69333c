"""Reading what the workers have committed: for the core, and for queries."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TypeVar

from habitus.engine.greenlets import run_suspendable, wait_for
from habitus.engine.interfaces import Location
from habitus.engine.reader import Descent, Selection, StateReader
from habitus.engine.recorded import policy_with
from habitus.memory.kernel.context import Reader
from habitus.memory.kernel.tables import TABLES, Address, Bucket, SourceError
from habitus.schemas.errors import HabitusError
from habitus.schemas.ids import fingerprint_range
from habitus.schemas.partitions import Lane, Position
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.storage.postgres.connection import SQL, Connection, Database, as_columns
from habitus.storage.postgres.migrate import check_migrated

_GROUPS_AT_ONCE = 600  # an answer takes several times the memory of the rows that are kept of it
_HAS_FOLDED = (
    "(strpos(lower(owner || body::text), ${}) >= 1"
    " OR length(owner || body::text) < octet_length(owner || body::text))"
)
T = TypeVar("T")
FRESH_SECONDS, _REREAD_SECONDS = 2, 0.1


class PostgresSource:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def load(self, addresses: Collection[Address]) -> dict[Address, bytes]:
        wanted = list(addresses)
        rows = wait_for(self._connection.fetch(SQL["load_rows"], *as_columns(wanted, 5)))
        return {wanted[place - 1]: body.encode() for place, body in rows}

    def scan(self, buckets: Collection[Bucket]) -> dict[Bucket, dict[str, bytes]]:
        found: dict[Bucket, dict[str, bytes]] = {}
        left = iter(buckets)
        while wanted := list(islice(left, _GROUPS_AT_ONCE)):
            rows = wait_for(self._connection.fetch(SQL["scan_buckets"], *as_columns(wanted, 4)))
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
        query = SQL["walk_owner" if one_owner else "walk_tenant"]
        rows = wait_for(self._connection.fetch(query, lane.name, *start, text, limit))
        return [((*start[:2], owner, group, key), holds) for owner, group, key, holds in rows]

    def select(self, wanted: Selection) -> list[tuple[str, bytes | str]]:
        # The kind is written out, so that an index on one kind of row can be used.
        conditions = [f"kind = '{wanted.kind}'"]
        conditions += [f"{column} = ${n}" for n, column in enumerate(wanted.where, 4)]
        query = (
            f"SELECT owner, body FROM state WHERE tenant = $1 AND {' AND '.join(conditions)} "
            "ORDER BY owner, grp, key LIMIT $2 OFFSET $3"
        )
        values = wanted.tenant, wanted.limit, wanted.offset, *wanted.where.values()
        return wait_for(self._connection.fetch(query, *values))

    def descend(self, wanted: Descent) -> list[tuple[str, bytes | str]]:
        tests = [] if wanted.owner is None else [("owner = ${}", wanted.owner)]
        for text, has in wanted.holding.items():
            tests.append((f"strpos(body::text, ${{}}) {'>= 1' if has else '< 1'}", text))
        tests += [(_HAS_FOLDED, wanted.folded)] if wanted.folded else []
        conditions = [test.format(n) for n, (test, _) in enumerate(tests, 5)]
        query = (
            f"SELECT owner, body FROM state WHERE tenant = $1 AND kind = '{wanted.kind}' AND "
            f"{' AND '.join(['key >= $2 AND key < $3', *conditions])} ORDER BY key DESC LIMIT $4"
        )
        values = wanted.tenant, wanted.first, wanted.before, wanted.limit
        return wait_for(self._connection.fetch(query, *values, *(value for _, value in tests)))

    def count_by_owner(self, kind: str, tenant: str) -> dict[str, int]:
        return dict(wait_for(self._connection.fetch(SQL["count_by_owner"], tenant, kind)))


class Installation(NamedTuple):
    id: str
    topic_prefix: str
    partitions: int
    hash_key: str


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
            return await self.read_installation()
        if time.monotonic() > self._read_at + FRESH_SECONDS and self._rereading is None:
            self._rereading = asyncio.create_task(self._reread_installation())
            await asyncio.wait([self._rereading], timeout=_REREAD_SECONDS)
        return self._installation

    async def policy(self) -> Policy:
        if self._settings.hash_key.get_secret_value():
            return self._settings
        found = await self.installation()
        if self._policy is None or self._policy.hash_key.get_secret_value() != found.hash_key:
            self._policy = policy_with(self._settings, found.hash_key)
        return self._policy

    async def read(self, tenant: str, query: Callable[[Reader], T]) -> T:
        """Run a query on one snapshot. Its views must not be used after it has returned."""
        partitions, policy = (await self.installation()).partitions, await self.policy()
        async with (
            self.database.connection() as connection,
            connection.transaction(isolation="repeatable_read", readonly=True),
        ):
            reader = StateReader(PostgresSource(connection), policy, tenant, partitions)
            return await run_suspendable(lambda: query(reader))

    async def locate(
        self, tenant: str, event_id: str, user_id: str | None = None
    ) -> list[Location]:
        """The applied events of this id: at most one for each user."""
        bounds = fingerprint_range(tenant, event_id, user_id)
        rows = await self.database.fetch(SQL["find_seen"], *bounds)
        return [
            Location(Position(topic, int(lane.partition("/")[2]), offset), at)
            for topic, lane, offset, at in rows
        ]

    async def read_installation(self) -> Installation:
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
                await self.read_installation()
        finally:
            self._rereading, self._read_at = None, time.monotonic()

    async def ping(self) -> None:
        await self.installation()
        ((read_only,),) = await self.database.fetch("SHOW transaction_read_only")
        if read_only == "on":
            self.database.distrust()  # the address may lead elsewhere by now
            raise SourceError("Postgres: the server takes no writes")

    async def close(self) -> None:
        if self._rereading is not None:
            self._rereading.cancel()
        await self.database.close()
