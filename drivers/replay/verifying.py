"""Comparing a rebuilt state with one snapshot of the live one. It changes nothing."""

from collections.abc import AsyncIterator, Callable
from typing import Any, Literal, NamedTuple

import msgspec

from habitus.drivers.replay.context import ReplayContext
from habitus.drivers.replay.differences import Difference as Difference
from habitus.drivers.replay.history import query, read_lanes
from habitus.drivers.replay.rebuilding import rebuild
from habitus.drivers.replay.repeats import RepeatCheck
from habitus.drivers.replay.starting import Start, prepare
from habitus.memory.kernel.tables import TABLES
from habitus.storage.postgres.backup.file import Backup
from habitus.storage.postgres.connection import Pinned, postgres_errors
from habitus.streams.admin import check_topics

_PAGE = 100


class Verdict(NamedTuple):
    records: int
    rows: int
    differences: int
    reasons: list[str]  # why the replay may not be exact
    fingerprints: int


async def verify(
    context: ReplayContext, snapshot: Backup | None, found: Callable[[Difference], None]
) -> Verdict:
    """Raises `Inexact` if it cannot check. Its tables are temporary, so it leaves nothing."""
    database, doubts, count = context.database, Start().doubts(), 0
    retention_ms = (await check_topics(context.settings)).retention_ms
    await prepare(context, "pg_temp", snapshot)
    # A copy, because a snapshot kept open through the replay would hold up the live vacuum.
    async with database.transaction(isolation="repeatable_read"):
        target = await read_lanes(database, live=True)
        await database.execute(query(database, "freeze_live"))
        await database.execute(query(database, "freeze_seen"))
        check = await RepeatCheck.begin(database, retention_ms)
    await database.execute(query(database, "index_frozen_seen"))
    records = await rebuild(context, target, doubts, check=check)
    await database.execute("ANALYZE frozen, state, frozen_seen, seen")
    async with database.transaction():
        async for row in _rows(database, "differences"):
            found(difference_of(row))
            count += 1
        async for row in _rows(database, "seen_differences", *check.horizon_columns):
            if difference := check.judge(row):
                found(difference)
                count += 1
    rows = await database.value("SELECT count(*) FROM frozen")
    fingerprints = await database.value("SELECT count(*) FROM frozen_seen")
    return Verdict(records, rows, count, doubts.reasons, fingerprints)


async def _rows(database: Pinned, name: str, *values: Any) -> AsyncIterator[tuple[Any, ...]]:
    """Within a transaction."""
    async with database.connection() as connection:
        cursor = await connection.cursor(query(database, name), *values)
    while True:
        with postgres_errors():  # not around the caller: a closed pipe is no fault of Postgres
            page = await cursor.fetch(_PAGE)
        if not page:
            return
        for row in page:
            yield tuple(row)


def difference_of(row: tuple[Any, ...]) -> Difference:
    """An address, and then the lane, due time and body of the live row and of the rebuilt one."""
    tenant, kind, owner, group, key = row[:5]
    live, rebuilt = row[5:8], row[8:]
    if live[0] is None or rebuilt[0] is None:
        fault: Literal["missing", "extra"] = "missing" if live[0] is None else "extra"
        return Difference(fault, tenant, kind, owner, group, key, [])
    columns = [name for n, name in enumerate(("lane", "due")) if live[n] != rebuilt[n]]
    fields = sorted({*columns, *differing_fields(kind, live[2], rebuilt[2])})
    return Difference("differs", tenant, kind, owner, group, key, fields)


def differing_fields(kind: str, one: str, other: str) -> list[str]:
    """None if the bodies differ only in how they are written, or cannot be read as records."""
    first, second = _fields(kind, one), _fields(kind, other)
    if first is None or second is None:
        return []
    return [name for name in first | second if first.get(name, ...) != second.get(name, ...)]


def _fields(kind: str, body: str) -> dict[str, Any] | None:
    try:
        found = msgspec.json.decode(body)
        if isinstance(found, list) and kind in TABLES:  # only its table knows the names
            return msgspec.structs.asdict(TABLES[kind].decode(body))
    except msgspec.DecodeError:
        return None
    return found if isinstance(found, dict) else None
