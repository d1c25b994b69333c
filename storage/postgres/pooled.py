"""Connections by way of a pooler, which may give each transaction to another server connection.

Nothing tells a client the pooler's mode, so every pooler is taken to be in transaction mode.
"""

import asyncio
import re
import secrets
from contextlib import suppress
from functools import lru_cache
from typing import Any

import asyncpg

from habitus.storage.postgres.link import Base, Link, Method

STANDBY = "the address leads to a standby, not to the primary"
PARTING_SECONDS = 1
_ORDINARY = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"


class Shared(Link):
    """Leaves nothing on a server connection, and reads from none that leads to a standby."""

    standby_too = False
    depth = 0  # of transactions

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.tag = f"/* habitus {secrets.token_hex(8)} */ "

    def transaction(self, *, isolation: str | None = None, readonly: bool = False) -> "Transaction":
        return Transaction(self, isolation, readonly)

    async def run(self, method: Method, /, *args: Any, **options: Any) -> Any:
        if self.depth or self._stands_alone(method, args):
            return await self.send(method, *args, **options)
        async with self.transaction():
            return await self.send(method, *args, **options)

    async def send(self, method: Method, /, *args: Any, **options: Any) -> Any:
        if method is Base.execute and len(args) == 1:  # it will not pass `_get_statement`
            args = (f"{self.tag}{args[0]}",)
        return await Link.run(self, method, *args, **options)

    async def begin(self, isolation: str | None, readonly: bool) -> None:
        begin = f"BEGIN {_level(isolation)} {'READ ONLY' if readonly else ''}"
        found = await self.send(Base.execute, f"{begin}; SELECT WHERE pg_is_in_recovery()")
        if found != "SELECT 0" and not self.standby_too:
            self.condemn(STANDBY)  # within a transaction, so the pooler drops its side too
            raise ConnectionError(STANDBY)

    async def end(self, commit: bool) -> None:
        await self.send(Base.execute, "COMMIT" if commit else "ROLLBACK")

    async def abandon(self) -> None:
        """For a caller that was cancelled, and will not wait."""
        try:
            await asyncio.wait_for(self.end(commit=False), PARTING_SECONDS)
        except TimeoutError:
            self.condemn("no answer came")

    def _stands_alone(self, method: Method, args: tuple[Any, ...]) -> bool:
        """A standby refuses a write anyway. And a client that freezes in a transaction would keep
        the write's locks."""
        return method is Base.execute or _writes(args[0])

    async def _get_statement(self, query: str, timeout: float | None, **options: Any) -> Any:
        """Its types are remembered here, and its text goes with each call, under no name."""
        options["named"] = ""
        statement = await Base._get_statement(self, f"{self.tag}{query}", timeout, **options)
        statement.mark_unprepared()
        return statement

    async def _introspect_types(self, *args: Any) -> Any:
        """asyncpg switches `jit` off for the session meanwhile."""
        begin, undo = "BEGIN", "ROLLBACK"
        if self.is_in_transaction():
            begin, undo = "SAVEPOINT types", "ROLLBACK TO types; RELEASE types"
        await Base.execute(self, f"{self.tag}{begin}")
        try:
            return await Base._introspect_types(self, *args)
        finally:
            await Base.execute(self, f"{self.tag}{undo}", timeout=PARTING_SECONDS * 10)


class Held(Shared):
    """A session of one's own, with its settings, locks and temporary tables.

    It is always within a transaction, since each ends by starting the next. So the pooler never
    lends the server connection to another, and closes it when this client leaves. A transaction
    that has done nothing yet holds no snapshot, and does not hold up vacuum.
    """

    async def hold(self) -> None:
        """Call it within a transaction. Outside of one, Postgres will end the session."""
        await self.send(Base.execute, "SET idle_session_timeout = 1")
        await self.end(commit=True)

    async def begin(self, isolation: str | None, readonly: bool) -> None:
        if isolation:
            await self.send(Base.execute, f"SET TRANSACTION {_level(isolation)}")

    async def end(self, commit: bool) -> None:
        # A commit that fails starts no next transaction, so it must end the session.
        ending = "SET LOCAL exit_on_error = on; COMMIT" if commit else "ROLLBACK"
        await self.send(Base.execute, f"{ending} AND CHAIN; {_ORDINARY}")

    async def abandon(self) -> None:
        await self.end(commit=False)  # it may have a copy to drop yet

    def _stands_alone(self, method: Method, args: tuple[Any, ...]) -> bool:
        return False


class Transaction:
    """As asyncpg's: within another, it is a savepoint."""

    def __init__(self, link: Shared, isolation: str | None, readonly: bool) -> None:
        self._link, self._manner = link, (isolation, readonly)

    async def __aenter__(self) -> None:
        await self.start()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await (self.commit() if error is None else self._undo(error))

    async def start(self) -> None:
        link = self._link
        self._depth, link.depth = link.depth, link.depth + 1
        try:
            await (link.execute("SAVEPOINT part") if self._depth else link.begin(*self._manner))
        except BaseException as error:
            link.depth = self._depth
            if not self._depth:
                await self._undo(error)
            raise

    async def commit(self) -> None:
        try:
            await self._end("RELEASE part", commit=True)
        except asyncpg.InFailedSQLTransactionError:
            await self.rollback()
            raise

    async def rollback(self) -> None:
        await self._end("ROLLBACK TO part; RELEASE part", commit=False)

    async def _end(self, of_a_savepoint: str, commit: bool) -> None:
        link = self._link
        link.depth = self._depth
        await (link.execute(of_a_savepoint) if self._depth else link.end(commit))

    async def _undo(self, error: BaseException) -> None:
        with suppress(Exception):  # a lost connection undoes it too, and `error` says more
            if isinstance(error, asyncio.CancelledError) and not self._depth:
                self._link.depth = 0
                await self._link.abandon()
            else:
                await self.rollback()


def _level(isolation: str | None) -> str:
    return f"ISOLATION LEVEL {isolation.replace('_', ' ')}" if isolation else ""


@lru_cache(maxsize=512)
def _writes(query: str) -> bool:
    code = re.sub(r"--.*", "", query)
    return re.search(r"\b(INSERT INTO|UPDATE|DELETE FROM|commit_batch)\b", code) is not None
