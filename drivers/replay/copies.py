"""Copies of the state. Each is a Postgres schema, and knows how far its lanes have come."""

import math
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import msgspec
import orjson

from habitus.drivers.replay.context import ReplayContext
from habitus.drivers.replay.erasures import redo_erasures, tombstones
from habitus.drivers.replay.history import query, read_lanes
from habitus.drivers.replay.rebuilding import rebuild
from habitus.drivers.replay.starting import Start, prepare
from habitus.schemas.clock import wall_clock
from habitus.schemas.errors import HabitusError
from habitus.schemas.times import format_time
from habitus.storage.postgres.connection import Pinned, quoted

_PREFIX = "habitus_copy_"
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")


class Copy(NamedTuple):
    name: str
    made_at: str
    source: str
    partitions: int  # that its rows are laid out for
    ready: bool
    gaps: list[str]
    caveats: list[str]

    @property
    def schema(self) -> str:
        return _PREFIX + self.name


def new_copy(partitions: int, name: str, source: str) -> Copy:
    if not _NAME.fullmatch(name):
        raise HabitusError(
            "a copy's name has 1 to 40 of a-z, 0-9, _ and -, and starts with no sign"
        )
    now = format_time(wall_clock())
    return Copy(name, now, source, partitions, False, [], [])


async def list_copies(database: Pinned) -> list[Copy]:
    rows = await database.fetch(query(database, "copies"), _PREFIX)
    return sorted((_read(name, about) for name, about in rows), key=lambda copy: copy.made_at)


async def find_copy(database: Pinned, name: str) -> Copy:
    for copy in await list_copies(database):
        if copy.name == name:
            return copy
    raise HabitusError(f"there is no copy named {name}: see `habitus replay --list`")


async def free_name(database: Pinned, stem: str) -> str:
    taken = {copy.name for copy in await list_copies(database)}
    return next(name for n in range(1, len(taken) + 2) if (name := f"{stem}-{n}") not in taken)


async def describe(database: Pinned, copy: Copy) -> None:
    about = orjson.dumps(copy._asdict()).decode()
    await database.execute(await database.value(query(database, "comment"), copy.schema, about))


async def drop_copy(database: Pinned, copy: Copy) -> None:
    await database.execute(f"DROP SCHEMA IF EXISTS {quoted(copy.schema)} CASCADE")


@asynccontextmanager
async def dropped_on_failure(database: Pinned, copy: Copy) -> AsyncIterator[None]:
    """On Ctrl-C too. With Postgres away it stays, and the first error is the one to report."""
    try:
        yield
    except BaseException:
        with suppress(HabitusError):
            await drop_copy(database, copy)
        raise


async def build_copy(context: ReplayContext, name: str, start: Start) -> tuple[Copy, int]:
    """Returns the count of records read too. The caller excludes other maintenance."""
    database, doubts = context.database, start.doubts()
    source = f"the backup of {start.snapshot.stamp.taken_at}" if start.snapshot else "the topics"
    copy = new_copy(context.installation.partitions, name, source)
    if name in {other.name for other in await list_copies(database)}:
        raise HabitusError(f"there is a copy named {name}: `habitus replay --drop {name}` drops it")
    await context.check_hash_key()
    await database.execute(f"CREATE SCHEMA {quoted(copy.schema)}")
    async with dropped_on_failure(database, copy):
        await describe(database, copy)
        await prepare(context, copy.schema, start.snapshot)
        if start.since is not None:  # first, or they would lose what they have done since
            await honour_erasures(context, copy, before=start.since)
        records = await rebuild(context, await read_lanes(database, live=True), doubts, start.since)
        if doubts.gaps:
            await honour_erasures(context, copy)
        built = copy._replace(ready=True, gaps=doubts.gaps, caveats=doubts.caveats)
        await describe(database, built)
    return built, records


async def honour_erasures(context: ReplayContext, copy: Copy, before: float = math.inf) -> int:
    """Erase from the copy whoever was erased from the live state in records that it missed."""
    await context.database.look_first_in(None)
    stones = [stone for stone in await tombstones(context.database) if stone.at < before]
    await context.database.look_first_in(copy.schema)
    async with context.database.transaction():
        return await redo_erasures(
            context.database, context.policy, context.installation.partitions, stones
        )


def _read(schema: str, about: str | None) -> Copy:
    """Without the comment that `describe` wrote, nothing says that it is whole."""
    name = schema.removeprefix(_PREFIX)
    try:
        found = msgspec.json.decode(about or "", type=dict)
        return msgspec.convert([name, *map(found.get, Copy._fields[1:])], Copy)
    except msgspec.DecodeError:
        return Copy(name, "", "", 0, False, [], [])
