"""Filling tables from a backup. Call it in a transaction: the checksum is checked last."""

from collections.abc import AsyncIterator, Callable, Collection, Iterator

from habitus.storage.postgres.backup.file import Backup
from habitus.storage.postgres.backup.taking import BACKUP_SQL, columns_of
from habitus.storage.postgres.connection import Pinned, quoted
from habitus.storage.postgres.migrate import known_migrations, known_tables

Progress = Callable[[int], None]
_STAGE = "habitus_restoring"


async def load(
    database: Pinned, backup: Backup, tables: Collection[str], progress: Progress
) -> None:
    """Into the empty tables of these names, as the search path finds them."""
    rows = 0

    async def source(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
        nonlocal rows
        for chunk in chunks:
            yield chunk
            progress(rows := rows + chunk.count(b"\n"))

    for table, chunks in backup.tables():
        if table in tables:
            async with database.connection() as connection:
                columns = backup.stamp.tables[table]
                await connection.copy_to_table(table, source=source(chunks), columns=columns)


async def replace_tables(
    database: Pinned, backup: Backup, tables: list[str], progress: Progress
) -> None:
    """The live tables, which are up to date, lose their rows and get the backup's."""
    await database.execute(f"TRUNCATE {', '.join(map(quoted, tables))}")
    if known_migrations().keys() <= set(backup.stamp.migrations):
        await load(database, backup, tables, progress)
    else:
        await _load_through_migrations(database, backup, tables, progress)
    await _advance_sequences(database, tables)
    await database.execute(f"ANALYZE {', '.join(map(quoted, tables))}")


async def _load_through_migrations(
    database: Pinned, backup: Backup, tables: list[str], progress: Progress
) -> None:
    """An earlier release's rows go into that release's tables, and are migrated from there."""
    migrations = known_migrations()
    await database.execute(f"CREATE SCHEMA {_STAGE}; SET search_path TO {_STAGE}")
    for name in backup.stamp.migrations:
        await database.execute(migrations.pop(name))
    old = [table for table in backup.stamp.tables if table in known_tables()]
    await load(database, backup, old, progress)
    await _advance_sequences(database, old)
    for sql in migrations.values():
        await database.execute(sql)
    for table in tables:
        columns = ", ".join(map(quoted, await columns_of(database, table)))
        await database.execute(
            f"INSERT INTO {database.live}.{quoted(table)} ({columns}) OVERRIDING SYSTEM VALUE "
            f"SELECT {columns} FROM {quoted(table)}"
        )
    await database.look_first_in(None)
    await database.execute(f"DROP SCHEMA {_STAGE} CASCADE")


async def _advance_sequences(database: Pinned, tables: list[str]) -> None:
    """Never backwards, since a rollback would not undo that."""
    for table in map(quoted, tables):
        for column, sequence in await database.fetch(BACKUP_SQL["sequences"], table):
            highest = f"greatest(max({quoted(column)}), nextval($1::text))"
            await database.execute(f"SELECT setval($1::text, {highest}) FROM {table}", sequence)
