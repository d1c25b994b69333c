"""Moving a file to the full stack.

The file is locked while it is copied, and is marked as moved just before Postgres commits. So a
move that fails leaves it in use, and one that is cut short between the two is done again.
"""

import asyncio
from typing import NamedTuple

import orjson

from habitus.drivers.embedded.rebuilding import SQL, check_hash_key, policy_in
from habitus.drivers.embedded.writer import TOPICS
from habitus.drivers.replay.context import Report
from habitus.drivers.replay.fencing import hold_workers, leave_mark
from habitus.drivers.replay.repartitioning import place_rows
from habitus.drivers.stack.backend import StackBackend
from habitus.drivers.stack.outbox_relay import Outbox
from habitus.engine.outbox import Send, pack
from habitus.engine.recorded import key_id, policy_with
from habitus.memory.uows import UOWS
from habitus.schemas.access import local_principal
from habitus.schemas.clock import wall_clock
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.settings import Settings
from habitus.schemas.times import format_time
from habitus.service.access import audit
from habitus.service.webhook import Webhook
from habitus.storage.postgres.connection import Pinned, pinned
from habitus.storage.postgres.journal import Journal
from habitus.storage.postgres.state import FRESH_SECONDS, Installation
from habitus.storage.sql import read_queries
from habitus.storage.sqlite.file import SqliteFile
from habitus.storage.sqlite.state import LANE, SqliteStore
from habitus.streams.admin import check_layout, check_topics

_MOVE = read_queries(__package__, "move.sql")
_TABLES = [name.removeprefix("read_") for name in _MOVE if name.startswith("read_")]
_PAGE = 5000


class Moved(NamedTuple):
    moved_at: str
    partitions: int
    tables: dict[str, int]  # the rows copied; empty if an earlier run had done that


async def move(file: SqliteFile, stack: StackBackend, progress: Report) -> Moved:
    settings, tables = stack.settings, {}
    with file.reading() as connection:
        check_hash_key(SqliteStore(file, connection), settings)
    await stack.set_up()
    async with pinned(settings.address("postgres_url")) as database:
        await database.exclude_other_maintenance()
        installation = await stack.store.read_installation()
        check_layout(await check_topics(settings), installation.partitions)
        async with database.transaction():
            with file.writing() as connection:
                store = SqliteStore(file, connection)
                moved_at = store.installation().moved_at or wall_clock()
                gap = f"the state was moved here from a file at {format_time(moved_at)}"
                if not await database.value(_MOVE["has_mark"], gap):
                    await hold_workers(database)
                    await _refuse_obstacles(database, installation, store, settings)
                    tables = await _copy_tables(store, database, progress)
                    await database.execute(_MOVE["adopt"], store.installation().hash_key)
                    await place_rows(database, 1, installation.partitions)
                    await leave_mark(database, "move", gap=gap)
                    await database.execute(_MOVE["owe"], pack(_still_wanted(store, settings)))
                    entry = audit.Entry("", "moved", file.path.name)
                    await audit.record(database, local_principal(), [entry], "applied")
                    connection.execute("UPDATE installation SET moved_at = ?", (moved_at,))
    # Until then a server may go by the old hash key, and by what Redis held for the empty stack.
    await asyncio.gather(_send_outbox(stack), asyncio.sleep(FRESH_SECONDS))
    return Moved(format_time(moved_at), installation.partitions, tables)


async def _refuse_obstacles(
    database: Pinned, installation: Installation, store: SqliteStore, settings: Settings
) -> None:
    if await database.value("SELECT EXISTS (SELECT FROM state)"):
        raise HabitusError(
            "the stack already holds state, so nothing was moved: a file moves only to an empty one"
        )
    # A worker with no key of its own has used the stack's, and will go over to the file's.
    fitting = {
        key_id(policy_in(store, settings)),
        key_id(policy_with(settings, installation.hash_key)),
    }
    used = {found for (found,) in await database.fetch(_MOVE["workers_keys"])}
    if used and not used & fitting:
        raise HabitusError(
            "HABITUS_HASH_KEY: the stack's workers have another than the file was used with, so "
            "nothing was moved: start them as the file's processes were started"
        )


async def _copy_tables(store: SqliteStore, database: Pinned, progress: Report) -> dict[str, int]:
    counts = dict.fromkeys(_TABLES, 0)
    for table in _TABLES:
        rows = store.connection.execute(_MOVE[f"read_{table}"])
        while page := rows.fetchmany(_PAGE):
            async with database.connection() as connection:
                await connection.executemany(_MOVE[f"write_{table}"], page)
            counts[table] += len(page)
            progress("Rows copied", sum(counts.values()), 0)
    await database.execute("ANALYZE state")
    return counts


def _still_wanted(store: SqliteStore, settings: Settings) -> list[Send]:
    """A client that asks for a command again is answered from the log, so Kafka must have these."""
    query = "SELECT tenant, owner, body FROM state WHERE kind = ?"
    open_uows = {
        (tenant, user_id, uow.id)
        for tenant, user_id, body in store.connection.execute(query, (UOWS.kind,))
        if (uow := UOWS.decode(body)).status is None
    }
    commands, wanted = TOPICS.output_of[RuleCommand.TYPE], []
    for topic, key, raw in store.connection.execute(
        SQL["still_wanted"], (commands, *Webhook.topics(TOPICS))
    ):
        output = orjson.loads(raw)
        if topic != commands or (output["tenant"], key, output["uow_id"]) in open_uows:
            wanted.append(Send(settings.topic_prefix + topic.removeprefix(TOPICS.prefix), key, raw))
    return wanted


async def _send_outbox(stack: StackBackend) -> None:
    """A worker would too, but an idle one not before its next record."""
    journal = Journal(stack.store.database, {})
    outbox = Outbox(stack.settings, journal, stack.rule_cache)
    try:
        await outbox.recover([row for row in await journal.unsent([LANE]) if row.sink == "kafka"])
    except Unavailable as error:
        raise Unavailable(f"{error}; the state is moved, and running this again ends it") from None
    finally:
        await outbox.close()
