"""Numbered SQL migrations. Each runs once, in a transaction, and is never edited afterwards."""

import asyncio
import re
from importlib.resources import files
from typing import Any

import asyncpg

from habitus.schemas.errors import HabitusError, Unavailable
from habitus.storage.postgres.connection import Database

_LOCK = 0x68616269747573  # any number that all migrators share
_TRIES, _PAUSE_SECONDS = 150, 1.5
_LEDGER = """CREATE TABLE IF NOT EXISTS migrations (
    name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"""


def known_migrations() -> dict[str, str]:
    folder = files("habitus.storage.postgres").joinpath("migrations")
    found = {file.name: file for file in folder.iterdir() if file.name.endswith(".sql")}
    return {name.removesuffix(".sql"): found[name].read_text() for name in sorted(found)}


def known_tables() -> list[str]:
    """In the order of their making, so each follows those that it refers to."""
    sql = "\n".join(known_migrations().values())
    return re.findall(r"^CREATE (?:UNLOGGED )?TABLE (\w+)", sql, re.MULTILINE)


async def migrate(database: Database) -> list[str]:
    """Returns the names of those that it ran. Any number of processes may call it at once."""
    async with database.connection() as connection:
        return [
            name for name, sql in known_migrations().items() if await _run(connection, name, sql)
        ]


async def _run(connection: Any, name: str, sql: str) -> bool:
    """While it waits for a table, as behind a backup, every worker waits behind it. So it waits
    only for a moment at a time."""
    for _ in range(_TRIES):
        try:
            async with connection.transaction():
                await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK, timeout=3600)
                await connection.execute(_LEDGER)
                if await connection.fetch("SELECT FROM migrations WHERE name = $1", name):
                    return False
                await connection.execute("SET LOCAL lock_timeout = '500ms'")
                await connection.execute(sql, timeout=3600)
                await connection.execute("INSERT INTO migrations VALUES ($1)", name)
                await connection.execute("SET LOCAL lock_timeout TO DEFAULT")
                return True
        except asyncpg.LockNotAvailableError:
            await asyncio.sleep(_PAUSE_SECONDS)
    raise Unavailable(f"{name} needs a table that stays in use, as by a backup: try again later")


async def check_migrated(database: Database) -> None:
    """Migrations of a later release are fine: they leave what this one uses as it is."""
    applied = {row[0] for row in await database.fetch("SELECT name FROM migrations")}
    if missing := sorted(known_migrations().keys() - applied):
        raise HabitusError(f"the database lacks {', '.join(missing)}: run `habitus migrate`")
