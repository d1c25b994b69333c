"""Telling a connection that has gone silent from a statement that takes long.

No time-out can: it is either too short for the one or too long for the other. So whenever a call
is overdue, Postgres is asked over a new connection whether it is at work on it.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import asyncpg

from habitus.storage.postgres.dialing import BACKEND, Dialer
from habitus.storage.postgres.link import Link

OVERDUE_SECONDS, ASKING_SECONDS, PAUSE_SECONDS = 3.0, 4.0, 1.0
SILENT_SECONDS, PATIENT_SECONDS = 7.0, 15.0
SILENT = "the connection has gone silent"
_ACTIVITY = f"""
SELECT {BACKEND} AS backend, left(query, 40) AS query, state, pid = pg_backend_pid() AS asks,
       state = 'active' AND wait_event_type IS DISTINCT FROM 'Client' AS works,
       concat(state_change, query_start, bytes_processed) AS progress
FROM pg_stat_activity a LEFT JOIN pg_stat_progress_copy USING (pid)
WHERE a.datname = current_database() ORDER BY pid"""
_END = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {BACKEND} = $1"
# Postgres is there, but will not talk: it is full, or the password has changed.
_TURNED_AWAY = (asyncpg.TooManyConnectionsError, asyncpg.InvalidAuthorizationSpecificationError)
_watches: "WeakValueDictionary[tuple[object, str], Watch]" = WeakValueDictionary()


def watch_for(url: str) -> "Watch":
    """One for all of a process's pools, so that they learn of a fault together."""
    key = asyncio.get_running_loop(), url
    if (watch := _watches.get(key)) is None:
        watch = _watches[key] = Watch(url)
    return watch


@dataclass(slots=True)
class _Suspicion:
    since: float  # which call it is about
    alive_at: float
    traffic: tuple[int, int]
    progress: list[str] | None = None
    strikes: int = 0

    def is_confirmed(self, link: Link, backends: list[Any] | None) -> bool:
        """`backends` are those that serve the link, or None if Postgres cannot tell."""
        traffic, progress = link.traffic(), [one["progress"] for one in backends or ()]
        moved = traffic != self.traffic or (progress and self.progress not in (None, progress))
        self.traffic, self.progress = traffic, progress or self.progress
        self.strikes += 1
        if moved or backends is None or any(one["works"] for one in backends):
            self.alive_at, self.strikes = time.monotonic(), 0
        patience = PATIENT_SECONDS if link.patient else SILENT_SECONDS
        return self.strikes > 1 and time.monotonic() > self.alive_at + patience


class Watch:
    def __init__(self, url: str) -> None:
        self.dialer = Dialer(url)
        self._links: WeakSet[Link] = WeakSet()
        self._awake = False
        self._task: asyncio.Task[None] | None = None

    async def connect(self, **options: Any) -> Link:
        link = await self.dialer.dial(**options)
        link.watcher, link.patient = self, options.get("held", False)
        self._links.add(link)
        return link

    def wake(self) -> None:
        if not self._awake:
            self._awake = True
            asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._look)

    def distrust(self) -> None:
        """Each idle one would cost its next user the same wait."""
        for link in self._open():
            if link.since is None and not (link.patient or link.is_in_transaction()):
                link.give_up("the connection was given up along with another")
        self.dialer.sweep()

    def _open(self) -> list[Link]:
        return [link for link in self._links if not link.is_closed()]

    def _overdue(self) -> dict[Link, float]:
        limit = time.monotonic() - OVERDUE_SECONDS
        return {link: link.since for link in self._open() if link.since and link.since < limit}

    def _look(self) -> None:
        self._awake = False
        if any(link.since for link in self._open()):
            self.wake()
        if self._overdue() and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._follow())

    async def _follow(self) -> None:
        suspicions: dict[Link, _Suspicion] = {}
        inquiry = _Inquiry(self.dialer)
        try:
            while overdue := self._overdue():
                for link, since in overdue.items():
                    if link not in suspicions or suspicions[link].since != since:
                        suspicions[link] = _Suspicion(since, since, link.traffic())
                await inquiry.ask()
                silent = [
                    link
                    for link, since in overdue.items()
                    if link.since == since and not link.is_closed()
                    if suspicions[link].is_confirmed(link, inquiry.backends_of(link))
                ]
                for link in silent:
                    link.give_up(SILENT)
                if silent:
                    self.distrust()
                    await inquiry.end_backends_of(silent)
                await asyncio.sleep(PAUSE_SECONDS)
        finally:
            inquiry.hang_up()


class _Inquiry:
    """What Postgres is doing. A server that cannot be reached is doing nothing."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._link: Link | None = None
        self._rows: list[Any] | None = []

    async def ask(self) -> None:
        try:
            async with asyncio.timeout(ASKING_SECONDS):
                self._link = self._link or await self._dialer.dial(standby_too=True)
                rows = await self._link.fetch(_ACTIVITY)
            # With `track_activities` off it does not even see itself at work.
            self._rows = (
                rows if any(row["asks"] and row["state"] == "active" for row in rows) else None
            )
        except Exception as error:
            self._rows = None if isinstance(error, _TURNED_AWAY) else []
            self.hang_up()
            self._dialer.sweep()

    def backends_of(self, link: Link) -> list[Any] | None:
        if self._rows is None:
            return None
        if link.backend is not None:
            return [row for row in self._rows if row["backend"] == link.backend]
        busy = [row for row in self._rows if row["state"] not in (None, "idle")]
        return [row for row in busy if row["query"].startswith(link.tag)]

    async def end_backends_of(self, links: list[Link]) -> None:
        """They have not heard that their clients left, and would keep their locks."""
        with suppress(Exception):
            async with asyncio.timeout(ASKING_SECONDS):
                for row in [row for link in links for row in self.backends_of(link) or ()]:
                    assert self._link is not None
                    await self._link.execute(_END, row["backend"])

    def hang_up(self) -> None:
        if self._link is not None:
            self._link.terminate()
            self._link = None
