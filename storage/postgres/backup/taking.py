"""Writing a backup from one snapshot, while the workers go on."""

from collections.abc import Callable
from pathlib import Path

import orjson

from habitus.schemas.clock import wall_clock
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.ids import derive
from habitus.schemas.times import format_time
from habitus.storage.postgres.backup.file import LaneStamp, Stamp, writing
from habitus.storage.postgres.connection import SQL, Pinned, quoted
from habitus.storage.postgres.migrate import known_migrations, known_tables
from habitus.storage.postgres.state import Installation
from habitus.storage.sql import read_queries

BACKUP_SQL = read_queries("habitus.storage.postgres.backup", "queries.sql")


def lineage_of(installation: Installation) -> str:
    return derive("lineage", installation.hash_key)


async def last_settings(database: Pinned) -> Json:
    """Those under which the latest batch was applied. Empty if there is none."""
    found: Json = orjson.loads(await database.value(BACKUP_SQL["last_settings"]) or "{}")
    return found


async def columns_of(database: Pinned, table: str) -> list[str]:
    return [name for (name,) in await database.fetch(BACKUP_SQL["columns"], quoted(table))]


async def take_backup(
    database: Pinned, path: Path, release: str, progress: Callable[[int], None]
) -> tuple[Stamp, dict[str, int]]:
    """Returns each table's count of rows too. `progress` is told of the rows written so far."""
    tables, counts, written = await _tables(database), {}, 0
    async with database.transaction(isolation="repeatable_read", readonly=True):
        # Before the snapshot is taken, since a restore's TRUNCATE does not respect one.
        await database.execute(f"LOCK {', '.join(map(quoted, tables))} IN ACCESS SHARE MODE")
        stamp = await _stamp(database, tables, release)
        with writing(path, stamp) as writer:

            async def write(data: bytes) -> None:
                nonlocal written
                writer.write(data)
                progress(written := written + data.count(b"\n"))

            for table, columns in stamp.tables.items():
                before, listed = written, ", ".join(map(quoted, columns))
                async with database.connection() as connection:
                    select = f"SELECT {listed} FROM {quoted(table)}"
                    await connection.copy_from_query(select, output=write)
                writer.end_table()
                counts[table] = written - before
    return stamp, counts


async def _migrations(database: Pinned) -> list[str]:
    return sorted(name for (name,) in await database.fetch("SELECT name FROM migrations"))


async def _tables(database: Pinned) -> list[str]:
    """Once a later release has migrated the database, any table in its schema may be habitus's."""
    present = [name for (name,) in await database.fetch(BACKUP_SQL["tables"])]
    own = [name for name in known_tables() if name in present]
    if known_migrations().keys() >= set(await _migrations(database)):
        return own
    return own + [name for name in present if name not in own]


async def _stamp(database: Pinned, tables: list[str], release: str) -> Stamp:
    if not (rows := await database.fetch(SQL["installation"])):
        raise HabitusError("the database is not set up: run `habitus migrate`")
    installation = Installation(*rows[0])
    return Stamp(
        release=release,
        taken_at=format_time(wall_clock()),
        lineage=lineage_of(installation),
        topic_prefix=installation.topic_prefix,
        partitions=installation.partitions,
        settings=await last_settings(database),
        lanes={
            lane: LaneStamp(batch, orjson.loads(offsets), through)
            for lane, batch, offsets, through in await database.fetch(BACKUP_SQL["lanes"])
        },
        migrations=await _migrations(database),
        tables={table: await columns_of(database, table) for table in tables},
    )
