"""Connections to Postgres, pooled or pinned, and its failures as errors that a person can read."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Protocol

import asyncpg
import orjson

from habitus.engine.interfaces import Unstorable
from habitus.memory.kernel.tables import SourceError
from habitus.schemas.errors import HabitusError
from habitus.storage.postgres.pooled import PARTING_SECONDS
from habitus.storage.postgres.watch import watch_for
from habitus.storage.sql import read_queries

SQL = read_queries(__package__, "state.sql")
NAMED = read_queries(__package__, "service.sql") | read_queries("habitus.storage", "deliveries.sql")
_BAD_VALUES = ("22", "54")  # the SQLSTATE classes "data exception" and "program limit exceeded"
_STATEMENT_SECONDS = 120
_MAINTENANCE_LOCK = 0x68616269747574
_SESSION = {
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "transaction_timeout": "0",
    "work_mem": "32MB",
    "jit": "off",
    # What COPY writes must not depend on the server's settings.
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
}
# Not as startup parameters, which a pooler refuses. An older Postgres lacks some of them.
_SET_UP_SESSION = """SELECT set_config(key, value, false) FROM json_each_text($1)
WHERE current_setting(key, true) IS NOT NULL"""


class Connection(Protocol):
    async def fetch(self, query: str, *args: Any) -> list[Any]: ...

    async def execute(self, query: str, *args: Any) -> str: ...


@contextmanager
def postgres_errors() -> Iterator[None]:
    try:
        yield
    except (asyncpg.UndefinedTableError, asyncpg.UndefinedFunctionError):
        raise HabitusError("the database is not set up: run `habitus migrate`") from None
    except asyncpg.ClientConfigurationError as error:
        raise HabitusError(f"HABITUS_POSTGRES_URL: {error}") from None
    except (
        OSError,
        asyncpg.PostgresError,
        asyncpg.InterfaceError,
        asyncpg.InternalClientError,
    ) as error:
        # Only the first line: the detail below it may quote a row.
        cause = str(error).partition("\n")[0] or type(error).__name__
        if str(getattr(error, "sqlstate", "")).startswith(_BAD_VALUES):
            raise Unstorable(f"Postgres cannot hold a value ({type(error).__name__})") from None
        raise SourceError(f"Postgres: {cause}") from error


class Database:
    """A pool that connects on first use, and again whenever Postgres has been away."""

    def __init__(self, url: str, size: int = 8) -> None:
        self._url, self._size = url, size
        self._pool: asyncpg.Pool[Any] | None = None

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Any]:
        with postgres_errors():
            if self._pool is None:
                watch = watch_for(self._url)
                self._pool = asyncpg.create_pool(
                    min_size=0,
                    max_size=self._size,
                    connect=lambda *_, **__: watch.connect(command_timeout=_STATEMENT_SECONDS),
                    reset=_nothing_to_reset,
                )
            pool = await self._pool
            connection = await pool.acquire()
            try:
                yield connection
            finally:
                await self._release(pool, connection)

    async def _release(self, pool: Any, connection: Any) -> None:
        """A call that was cut short is being cancelled, which a silent server never confirms."""
        try:
            await pool.release(connection, timeout=PARTING_SECONDS)
        except TimeoutError:
            self.distrust()

    def distrust(self) -> None:
        """Make new connections in place of the idle ones."""
        watch_for(self._url).distrust()

    async def fetch(self, query: str, *args: Any) -> list[Any]:
        async with self.connection() as connection:
            rows: list[Any] = await connection.fetch(query, *args)
            return rows

    async def execute(self, query: str, *args: Any) -> str:
        async with self.connection() as connection:
            status: str = await connection.execute(query, *args)
            return status

    async def query(self, name: str, *args: Any) -> list[Any]:
        """One of the queries that the service layer knows by name."""
        return await self.fetch(NAMED[name], *args)

    async def close(self) -> None:
        if (pool := self._pool) is not None:
            self._pool = None
            try:
                await asyncio.wait_for(pool.close(), PARTING_SECONDS)
            except TimeoutError:
                pool.terminate()


async def _nothing_to_reset(connection: object) -> None:
    """No session state is ever set, so a connection goes back without a further round trip."""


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
async def pinned(url: str, *, standby_too: bool = False) -> AsyncIterator[Pinned]:
    """A session of its own, by way of a pooler too."""
    watch = watch_for(url)
    name = watch.dialer.url.application_name or "habitus maintenance"
    with postgres_errors():
        connection = await watch.connect(held=True, standby_too=standby_too)
    try:
        with postgres_errors():
            settings = orjson.dumps(_SESSION | {"application_name": name}).decode()
            await connection.execute(_SET_UP_SESSION, settings)
            # It is fixed once the session has had a temporary table, as a pooler's may have.
            with suppress(asyncpg.InvalidParameterValueError):
                await connection.execute("SET temp_buffers = '128MB'")
            schema = await connection.fetchval("SELECT current_schema()")
        yield Pinned(connection, quoted(schema or "public"))
    finally:
        connection.terminate()


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def as_array(values: Sequence[object]) -> str:
    """For `array_of`. asyncpg spends a microsecond on each element of an array parameter."""
    return orjson.dumps(values).decode()


def as_columns(rows: Sequence[Sequence[object]], width: int) -> list[str]:
    return list(map(as_array, list(zip(*rows, strict=True)) or [()] * width))
