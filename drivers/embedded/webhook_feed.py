"""The webhook's outputs from the file's log. A lease lets one process at a time deliver them."""

import asyncio
import time
import uuid
from functools import partial
from sqlite3 import Connection

from habitus.drivers.embedded.access import POLL_SECONDS, FileAccess, FileLog
from habitus.drivers.embedded.writer import TOPICS
from habitus.schemas.clock import wall_clock
from habitus.service.webhook import Webhook
from habitus.storage.sqlite.log import SqliteLog

_LEASE_MS = 70_000  # longer than a turn and the longest time-out of a delivery
_TAKEN_SECONDS = _TURN_SECONDS = 1.0
_PAGE = 50


async def run(access: FileAccess, webhook: Webhook) -> None:
    """The lease is held for one short turn at a time, so an idle process blocks nobody."""
    log, topics, name = FileLog(access), webhook.topics(TOPICS), uuid.uuid4().hex
    await access.write(
        lambda c: c.execute("UPDATE webhook SET holder = ? WHERE holder = ''", (name,))
    )
    read_to = 0
    while True:
        position = await access.read(_position)
        page, end = await log.read(
            partial(
                SqliteLog.page_after, position=max(position, read_to), topics=topics, most=_PAGE
            )
        )
        if not page:
            read_to = end
            await asyncio.sleep(POLL_SECONDS)
            continue
        delivered_to, pause = 0, _TAKEN_SECONDS
        try:
            if await access.write(partial(_lease, name=name, position=position)):
                until, pause = time.monotonic() + _TURN_SECONDS, 0
                for entry in page:
                    await webhook.take(entry.record.value, entry.record.timestamp)
                    delivered_to = entry.position
                    if time.monotonic() > until:
                        break
        finally:  # at whichever point it is cancelled, its successor must not sit out the lease
            await asyncio.shield(access.write(partial(_release, name=name, position=delivered_to)))
        await asyncio.sleep(pause)


def _position(connection: Connection) -> int:
    return int(connection.execute("SELECT position FROM webhook").fetchone()[0])


def _lease(connection: Connection, name: str, position: int) -> bool:
    now = wall_clock()
    query = "UPDATE webhook SET holder = ?, free_at = ? WHERE position = ? AND free_at <= ?"
    return connection.execute(query, (name, now + _LEASE_MS, position, now)).rowcount == 1


def _release(connection: Connection, name: str, position: int) -> None:
    query = "UPDATE webhook SET position = max(position, ?), free_at = 0 WHERE holder = ?"
    connection.execute(query, (position, name))
