"""One connection of its own, for work that needs a session: temporary tables, locks, COPY."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncpg

from habitus.schemas.errors import HabitusError
from habitus.storage.database import Database, postgres_errors

_MAINTENANCE_LOCK = 0x68616269747574
_SESSION = {
    "application_name": "habitus maintenance",
    "statement_timeout": "0",
    "temp_buffers": "128MB",
    "work_mem": "32MB",
    "jit": "off",
    # What COPY writes must not depend on the server's settings.
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
}


class Pinned(Database):
    """A `Database` whose every call uses the same connection, with no limit on its time.

    `live` is the quoted name of the schema that the workers use.
    """

    def __init__(self, connection: Any, live: str) -> None:
        super().__init__("")
        self._connection, self.live = connection, live
        self._turn = asyncio.Lock()

    async def fetch(self, query: str, *args: Any) -> list[Any]:
        async with self._turn:
            return await super().fetch(query, *args)

    async def execute(self, query: str, *args: Any) -> str:
        async with self._turn:
            return await super().execute(query, *args)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Any]:
        with postgres_errors():
            yield self._connection

    @asynccontextmanager
    async def transaction(self, **options: Any) -> AsyncIterator[None]:
        """Within another, it is a savepoint."""
        transaction = self._connection.transaction(**options)
        with postgres_errors():
            await transaction.start()
        try:
            yield
        except BaseException:
            with suppress(HabitusError), postgres_errors():  # a lost connection undoes it too
                await transaction.rollback()
            raise
        with postgres_errors():
            await transaction.commit()

    async def value(self, query: str, *args: Any) -> Any:
        rows = await self.fetch(query, *args)
        return rows[0][0] if rows else None

    async def look_first_in(self, schema: str | None) -> None:
        """Let that schema's tables stand in for the live ones of the same names."""
        path = self.live if schema is None else f"{quoted(schema)}, {self.live}"
        await self.execute(f"SET search_path TO {path}")

    async def exclude_other_maintenance(self) -> None:
        """Until the connection ends."""
        if not await self.value("SELECT pg_try_advisory_lock($1)", _MAINTENANCE_LOCK):
            raise HabitusError(
                "another replay into a copy, switch, restore or repartition is at work on this "
                "database: wait for it to end"
            )


class Forgiving(Database):
    """Within a transaction of `database`: a statement that fails undoes only itself."""

    def __init__(self, database: Pinned) -> None:
        super().__init__("")
        self._database, self._turn = database, asyncio.Lock()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Any]:
        async with self._turn, self._database.transaction(), self._database.connection() as one:
            yield one


@asynccontextmanager
async def pinned(url: str) -> AsyncIterator[Pinned]:
    with postgres_errors():
        connection = await asyncpg.connect(url, timeout=10, server_settings=_SESSION)
    try:
        with postgres_errors():
            schema = await connection.fetchval("SELECT current_schema()")
        yield Pinned(connection, quoted(schema or "public"))
    finally:
        connection.terminate()


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
