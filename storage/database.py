"""Connections to Postgres, and its failures as errors that a person can read."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Protocol

import asyncpg

from habitus.memory.kernel.tables import SourceError
from habitus.schemas.errors import HabitusError

_BAD_VALUES = ("22", "54")  # the SQLSTATE classes "data exception" and "program limit exceeded"
_CONNECT_SECONDS, _STATEMENT_SECONDS = 10, 120


class Unstorable(SourceError):
    """Postgres refused the values themselves, and would refuse them again."""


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
                self._pool = asyncpg.create_pool(
                    self._url,
                    min_size=0,
                    max_size=self._size,
                    timeout=_CONNECT_SECONDS,
                    command_timeout=_STATEMENT_SECONDS,
                    reset=_nothing_to_reset,
                    server_settings={"application_name": "habitus"},
                )
            await self._pool
            async with self._pool.acquire() as connection:
                yield connection

    async def fetch(self, query: str, *args: Any) -> list[Any]:
        async with self.connection() as connection:
            rows: list[Any] = await connection.fetch(query, *args)
            return rows

    async def execute(self, query: str, *args: Any) -> str:
        async with self.connection() as connection:
            status: str = await connection.execute(query, *args)
            return status

    async def close(self) -> None:
        if (pool := self._pool) is not None:
            self._pool = None
            try:
                await asyncio.wait_for(pool.close(), 2)
            except TimeoutError:
                pool.terminate()


async def _nothing_to_reset(connection: object) -> None:
    """No session state is ever set, so a connection goes back without a further round trip."""
