"""A connection to Postgres that says since when it has been waiting, so that it can be given up."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, Protocol

import asyncpg

Base: Any = asyncpg.Connection  # the stubs lack what a subclass needs
Method = Callable[..., Awaitable[Any]]


class Watcher(Protocol):
    def wake(self) -> None:
        """A link has begun to wait."""

    def distrust(self) -> None:
        """A link has turned out to be of no use, so the others may be too."""


def _watched(method: Method) -> Callable[..., Awaitable[Any]]:
    def call(self: "Link", *args: Any, **options: Any) -> Awaitable[Any]:
        return self.run(method, *args, **options)

    return call


class Link(Base):  # type: ignore[misc]
    watcher: Watcher | None = None
    since: float | None = None  # when the call in hand was made
    backend: str | None = None  # the process that serves it, if that is always the same one
    tag: str | None = None  # or else how its statements begin
    patient = False  # whether much is lost if it is given up
    _fault: str | None = None
    _tap: "_Tap | None" = None

    execute = _watched(Base.execute)
    executemany = _watched(Base.executemany)
    fetch = _watched(Base.fetch)
    fetchrow = _watched(Base.fetchrow)
    fetchval = _watched(Base.fetchval)
    copy_from_query = _watched(Base.copy_from_query)
    copy_to_table = _watched(Base.copy_to_table)
    copy_records_to_table = _watched(Base.copy_records_to_table)

    async def cursor(self, query: str, *args: Any) -> Any:
        cursor = await self.run(Base.cursor, query, *args)
        return SimpleNamespace(fetch=partial(self.run, lambda _, rows: cursor.fetch(rows)))

    async def run(self, method: Method, /, *args: Any, **options: Any) -> Any:
        self.since = time.monotonic()
        if self.watcher is not None:
            self.watcher.wake()
        try:
            return await method(self, *args, **options)
        except asyncpg.ReadOnlySQLTransactionError:
            self.condemn("the server takes no writes")
            raise
        except Exception as error:
            if self._fault is not None:
                raise ConnectionError(self._fault) from None
            # asyncpg trips over a connection that ends under it. That is no fault of a record.
            if isinstance(error, AttributeError) and self.is_closed():
                raise ConnectionError("connection is closed") from None
            raise
        finally:
            self.since = None

    def give_up(self, fault: str) -> None:
        """At once. Whoever waits for it, or uses it later, is told of the fault."""
        self._fault = self._fault or fault
        self._transport.abort()  # first, since a socket that is full takes no goodbye
        if self.since is None:
            self.terminate()

    def condemn(self, fault: str) -> None:
        """Give it up, and the idle ones with it."""
        self.since = None
        self.give_up(fault)
        if self.watcher is not None:
            self.watcher.distrust()

    def set_socket_options(self, options: list[tuple[int, int, int]]) -> None:
        if isinstance(self._addr, tuple):  # not a Unix socket
            for option in options:
                self._transport.get_extra_info("socket").setsockopt(*option)

    def traffic(self) -> tuple[int, int]:
        """It differs from the last time if bytes have moved since."""
        if self._tap is None:
            self._tap = _Tap(self._protocol)
            self._transport.set_protocol(self._tap)
        return self._tap.received, self._transport.get_write_buffer_size()


class _Tap(asyncio.Protocol):
    """Counts what comes in. Only a connection that has once been slow pays for that."""

    def __init__(self, protocol: Any) -> None:
        self.received, self._protocol = 0, protocol

    def data_received(self, data: bytes) -> None:
        self.received += len(data)
        self._protocol.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()
