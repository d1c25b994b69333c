"""Whether a worker has applied an event, for a caller that would rather not wait long."""

import asyncio
import time

from habitus.schemas.errors import HabitusError
from habitus.storage.postgres.connection import SQL, Connection, Database

_PATIENCE_SECONDS = 0.5


class DuplicateCheck:
    """It keeps one connection, since taking one from the pool costs more than the query does.

    Questions that come while a query is out go together in the next.
    """

    def __init__(self, database: Database, patience: float = _PATIENCE_SECONDS) -> None:
        self._database, self._patience = database, patience
        self._open: dict[asyncio.Future[bool], tuple[bytes, asyncio.TimerHandle]] = {}
        self._asked = asyncio.Event()
        self._busy_since: float | None = None
        self._task: asyncio.Task[None] | None = None

    def ask(self, fingerprint: bytes) -> asyncio.Future[bool]:
        """False also if Postgres does not say in time, and at once while it is overdue."""
        loop, now = asyncio.get_running_loop(), time.monotonic()
        answer: asyncio.Future[bool] = loop.create_future()
        self._busy_since = self._busy_since or now
        if now - self._busy_since > self._patience:
            answer.set_result(False)
            return answer
        self._open[answer] = fingerprint, loop.call_later(self._patience, self._say, answer, False)
        self._asked.set()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        return answer

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task], timeout=self._patience)

    async def _run(self) -> None:
        """A connection may have died while idle, so a new one gets its questions."""
        try:
            while await self._use_a_connection():
                pass
        finally:
            self._busy_since = None
            for answer in list(self._open):
                self._say(answer, False)

    async def _use_a_connection(self) -> bool:
        """Until it fails. True if it served before that."""
        served = False
        try:
            async with self._database.connection() as connection:
                while True:
                    await self._answer_all(connection)
                    served = True
                    await self._asked.wait()
        except HabitusError:
            return served

    async def _answer_all(self, connection: Connection) -> None:
        self._asked.clear()
        asked = {answer: fingerprint for answer, (fingerprint, _) in self._open.items()}
        seen = {row[0] for row in await connection.fetch(SQL["seen_among"], list(asked.values()))}
        for answer, fingerprint in asked.items():
            self._say(answer, fingerprint in seen)
        self._busy_since = time.monotonic() if self._open else None

    def _say(self, answer: asyncio.Future[bool], is_seen: bool) -> None:
        if question := self._open.pop(answer, None):
            question[1].cancel()
            if not answer.done():  # its caller may have gone
                answer.set_result(is_seen)
