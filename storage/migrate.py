"""Numbered SQL migrations. Each runs once, in a transaction, and is never edited afterwards."""

from importlib.resources import files

from habitus.schemas.errors import HabitusError
from habitus.storage.database import Database

_LOCK = 0x68616269747573  # any number that all migrators share
_LEDGER = """CREATE TABLE IF NOT EXISTS migrations (
    name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"""


def known_migrations() -> dict[str, str]:
    folder = files("habitus.storage").joinpath("migrations")
    found = {file.name: file for file in folder.iterdir() if file.name.endswith(".sql")}
    return {name.removesuffix(".sql"): found[name].read_text() for name in sorted(found)}


async def migrate(database: Database) -> list[str]:
    """Returns the names of those that it ran. Any number of processes may call it at once."""
    ran = []
    async with database.connection() as connection:
        for name, sql in known_migrations().items():
            async with connection.transaction():
                await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK)
                await connection.execute(_LEDGER)
                if not await connection.fetch("SELECT FROM migrations WHERE name = $1", name):
                    await connection.execute(sql, timeout=3600)
                    await connection.execute("INSERT INTO migrations VALUES ($1)", name)
                    ran.append(name)
    return ran


async def check_migrated(database: Database) -> None:
    """Migrations of a later release are fine: they leave what this one uses as it is."""
    applied = {row[0] for row in await database.fetch("SELECT name FROM migrations")}
    if missing := sorted(known_migrations().keys() - applied):
        raise HabitusError(f"the database lacks {', '.join(missing)}: run `habitus migrate`")
