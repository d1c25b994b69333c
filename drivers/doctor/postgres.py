"""Postgres: its settings, habitus's tables and privileges, its replicas, and a pooler before it."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any

import orjson
from asyncpg import PostgresError

from habitus.drivers.doctor.visit import Visit
from habitus.schemas.errors import HabitusError
from habitus.schemas.findings import Finding, Level, counted, in_bytes, listed
from habitus.storage.postgres import connection
from habitus.storage.postgres.connection import Database
from habitus.storage.postgres.migrate import known_migrations, known_tables
from habitus.storage.sql import read_queries
from habitus.streams.clocks import Reading

SQL = read_queries(__package__, "postgres.sql")
_TO_THE_PRIMARY = "Name the primary in HABITUS_POSTGRES_URL. If that is gone, promote this one."
CURES = {
    "standby": _TO_THE_PRIMARY,
    "authentication failed": "Correct the user or the password in HABITUS_POSTGRES_URL.",
    "does not exist": "Have it created, or correct its name in HABITUS_POSTGRES_URL.",
    "permission denied for database": "Have CONNECT on it granted to habitus's role.",
    "server login": "The pooler answers, but cannot get into Postgres. Its log says why.",
    "statement pooling": "Set PgBouncer's pool_mode to transaction or session.",
    "too many": "Raise that limit on connections, or put PgBouncer in front of Postgres.",
    "slots are reserved": "Raise max_connections, or put PgBouncer in front of Postgres.",
}
_OLDEST = 14
_LOSES = "A crash of its machine can"
# Those that must not be off.
_SWITCHES: dict[str, tuple[Level, str]] = {
    "fsync": ("fault", f"{_LOSES} corrupt the database."),
    "synchronous_commit": ("fault", "A crash loses commits whose answers have gone out."),
    "full_page_writes": (
        "warning",
        f"{_LOSES} corrupt pages, unless the storage writes them whole.",
    ),
    "autovacuum": ("warning", "The outbox and the state would grow with every commit."),
}
_SETTINGS = [
    *_SWITCHES,
    "server_version",
    "server_version_num",
    "server_encoding",
    "default_transaction_read_only",
    "max_connections",
    "superuser_reserved_connections",
    "reserved_connections",
    "synchronous_standby_names",
]
_A_WORKER, _A_SERVER = 18, 13  # connections, at most
_LAG_SECONDS, _SILENT_SECONDS, _LAG_BYTES, _SLOT_BYTES = 10, 30, 16 * 1024**2, 1024**3
_RELOAD = "SELECT pg_reload_conf();"


async def examine(visit: Visit) -> AsyncIterator[Finding]:
    database = Database(visit.settings.address("postgres_url"), 2)
    try:
        (server,) = await asyncio.wait_for(database.fetch(SQL["server"], _SETTINGS), visit.seconds)
        settings = orjson.loads(server["settings"])
        before, ((theirs,),) = time.time(), await database.fetch(SQL["clock"])
        visit.other_clocks["Postgres"] = Reading(before, theirs, time.time())
        tables = await database.fetch(SQL["tables"], ["migrations", *known_tables()])
        missing = await _missing_migrations(database, tables)
        for finding in (
            *_server(server, settings),
            *await _durability(database, server, settings),
            *_privileges(server, tables, bool(missing) and all(one["is_ours"] for one in tables)),
            *await _installation(visit, database, missing),
        ):
            yield finding
        pooling = await _pooling(database)
        views: dict[str, Callable[[list[Any]], Iterable[Finding]]] = {
            "replication": lambda rows: _replicas(server, settings, rows),
            "slots": _slots,
            "connections": lambda rows: [_room(server, rows[0], settings, pooling)],
        }
        for check in ["connections"] if server["is_standby"] else views:
            for finding in await _if_allowed(database, check, views[check]):
                yield finding
    finally:
        await database.close()


async def _if_allowed(
    database: Database, check: str, judge: Callable[[list[Any]], Iterable[Finding]]
) -> Iterable[Finding]:
    """A managed host may withhold the views and functions that these checks read."""
    try:
        return judge(await database.fetch(SQL[check]))
    except HabitusError as error:
        if not isinstance(error.__cause__, PostgresError):
            raise
        return [Finding(check, "unchecked", f"Could not check its {check}. {error}.")]


def _in_psql(check: str, level: Level, text: str, *statements: str, then: str = "") -> Finding:
    cure = f"{then} In psql, as an administrator:".strip()
    return Finding(check, level, text, cure, statements, "psql")


def _server(server: Any, settings: dict[str, str]) -> Iterator[Finding]:
    version = f"Postgres {settings['server_version'].split()[0]}"
    if int(settings["server_version_num"]) // 10_000 < _OLDEST:
        yield Finding(
            "version", "fault", f"{version} is too old.", f"Upgrade to {_OLDEST} or later."
        )
    else:
        yield Finding("version", "ok", f"{version}.")
    if (encoding := settings["server_encoding"]) != "UTF8":
        yield _in_psql(
            "encoding",
            "fault",
            f"The database's encoding is {encoding}, and habitus stores any Unicode.",
            f"CREATE DATABASE habitus_utf8 OWNER {server['quoted_role']}\n"
            "  ENCODING 'UTF8' LOCALE 'C' TEMPLATE template0;",
            then="Name a new one in HABITUS_POSTGRES_URL, and restore a backup if there are data.",
        )
    if server["is_standby"]:
        yield Finding("standby", "fault", "It is a standby, and takes no writes.", _TO_THE_PRIMARY)
    elif settings["default_transaction_read_only"] == "on":
        yield _in_psql(
            "read-only",
            "fault",
            "Transactions are read-only by default, as some hosts make them when a disk is full.",
            "SET default_transaction_read_only = off;",
            _for_us(server, "default_transaction_read_only = off"),
        )


def _for_us(server: Any, setting: str) -> str:
    """It overrules every other place where the setting can be."""
    return f"ALTER ROLE {server['quoted_role']} IN DATABASE {server['database']}\n  SET {setting};"


async def _durability(database: Database, server: Any, settings: dict[str, str]) -> list[Finding]:
    found = []
    for name, (level, harm) in _SWITCHES.items():
        if settings.get(name) != "off":
            continue
        check, text = name.replace("_", "-"), f"{name} is off. {harm}"
        if name == "synchronous_commit":
            found.append(_in_psql(check, level, text, _for_us(server, f"{name} = on")))
        elif (await database.fetch(SQL["source_of_setting"], name))[0][0] == "command line":
            found.append(Finding(check, level, text, "Take it off the server's command line."))
        else:
            found.append(_in_psql(check, level, text, f"ALTER SYSTEM SET {name} = on;", _RELOAD))
    return found or [Finding("durability", "ok", "A commit is on disk before it is acknowledged.")]


def _privileges(server: Any, tables: list[Any], must_migrate: bool) -> Iterator[Finding]:
    role, schema, found = server["quoted_role"], server["schema"], []
    if not server["may_create"]:
        text = f"{role} may not create tables, which `habitus migrate` does."
        grant = f"GRANT USAGE, CREATE ON SCHEMA {schema or 'public'} TO {role};"
        found.append(_in_psql("privileges", "fault" if must_migrate else "note", text, grant))
    if unusable := [table["name"] for table in tables if not table["is_usable"]]:
        grants = [
            f"GRANT ALL ON ALL {kind} IN SCHEMA {schema} TO {role};"
            for kind in ("TABLES", "SEQUENCES")
        ]
        text = f"{role} may not read and write the table {listed(unusable)}."
        found.append(_in_psql("privileges", "fault", text, *grants))
    if owners := sorted({table["owner"] for table in tables if not table["is_ours"]}):
        text = f"The tables belong to {listed(owners)}, so {role} cannot migrate or restore them."
        found.append(Finding("owner", "note", text, f"Run those commands as {owners[0]}."))
    if not server["may_maintain"]:
        text = f"{role} may not create the schemas and temporary tables of a replay or a restore."
        grant = f"GRANT CREATE, TEMPORARY ON DATABASE {server['database']} TO {role};"
        found.append(_in_psql("privileges", "warning", text, grant))
    has_all = f"The role {role} has every privilege that habitus needs."
    yield from found or [Finding("privileges", "ok", has_all)]


async def _missing_migrations(database: Database, tables: list[Any]) -> list[str] | None:
    """None if the tables may not be read."""
    if any(
        table["name"] in ("migrations", "installation") and not table["is_usable"]
        for table in tables
    ):
        return None
    has_ledger = any(table["name"] == "migrations" for table in tables)
    applied = await database.fetch("SELECT name FROM migrations") if has_ledger else []
    return sorted(known_migrations().keys() - {name for (name,) in applied})


async def _installation(
    visit: Visit, database: Database, missing: list[str] | None
) -> list[Finding]:
    if missing is None:
        return [Finding("migrations", "unchecked", "Could not check the migrations.")]
    migrate = "Run:", ["habitus migrate"]
    is_new = len(missing) == len(known_migrations())
    if is_new or not (rows := await database.fetch(connection.SQL["installation"])):
        return [Finding("migrations", "note", "The database is not set up yet.", *migrate)]
    if (prefix := rows[0]["topic_prefix"]) != visit.settings.topic_prefix:
        text = f"This database follows the topics {prefix}*, not {visit.settings.topic_prefix}*."
        cure = "Give other topics a database of their own, or set in every process:"
        return [
            Finding("topic-prefix", "fault", text, cure, [f"export HABITUS_TOPIC_PREFIX={prefix}"])
        ]
    visit.state_partitions = rows[0]["partitions"]
    if missing:
        return [Finding("migrations", "fault", f"The database lacks {listed(missing)}.", *migrate)]
    return [Finding("migrations", "ok", "The tables are up to date.")]


def _replicas(server: Any, settings: dict[str, str], replicas: list[Any]) -> Iterator[Finding]:
    names = settings.get("synchronous_standby_names", "")
    waits = bool(names) and settings["synchronous_commit"] not in ("off", "local")
    states = [replica["sync_state"] for replica in replicas]
    if None in states:
        text = f"Could not check the state of its {counted(len(replicas), 'replica')}."
        yield _in_psql(
            "replication", "unchecked", text, f"GRANT pg_monitor TO {server['quoted_role']};"
        )
        return
    wanted = re.match(r"(?:FIRST|ANY)?\s*(\d+)\s*\(", names, re.IGNORECASE)
    if waits and sum(state in ("sync", "quorum") for state in states) < int(
        wanted[1] if wanted else 1
    ):
        yield _in_psql(
            "replication",
            "fault",
            f"Every commit hangs: synchronous_standby_names is '{names}', and too few such "
            "replicas are connected.",
            "ALTER SYSTEM SET synchronous_standby_names = '';",
            _RELOAD,
            then="Start them, or do without.",
        )
    elif waits:
        yield Finding("replication", "ok", "Commits wait for a replica, so a failover loses none.")
    elif replicas:
        yield _in_psql(
            "replication",
            "warning",
            "Replication is asynchronous, so a failover loses the last commits. Workers do those "
            "again from Kafka, but a key that was just made or revoked is not there.",
            "ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (*)';",
            _RELOAD,
            _for_us(server, "synchronous_commit = on"),
            then="Let commits wait for a replica. They then stop while none is connected.",
        )
    else:
        text = (
            "No replica follows it. Unless the host replicates its disk, a failure needs a restore."
        )
        yield Finding("replication", "note", text, "Add one, and run `habitus backup` daily.")
    for name, _, seconds, behind, silent in replicas:
        is_late = (seconds or 0) > _LAG_SECONDS or (silent or 0) > _SILENT_SECONDS
        if behind and (is_late or behind > _LAG_BYTES):
            text = f"The replica {name} lacks the last {in_bytes(behind)} of WAL."
            cure = "Look at its network, disk and log. Do not promote it before it has caught up."
            yield Finding("replica-lag", "warning", text, cure)


def _slots(idle: list[Any]) -> Iterator[Finding]:
    for name, held in idle:
        if held > _SLOT_BYTES:
            text = f"The idle replication slot {name} keeps {in_bytes(held)} of WAL, and ever more."
            drop = f"SELECT pg_drop_replication_slot('{name}');"
            yield _in_psql("slots", "warning", text, drop, then="Start its replica, or drop it.")


async def _pooling(database: Database) -> str | None:
    """A pooler's mode. In transaction mode a client has no process to itself."""
    ask = "SELECT pg_backend_pid()"
    async with database.connection() as one:
        if (pid := await one.fetchval(ask)) == one.get_server_pid():
            return None
        async with database.connection() as other:
            ours, theirs = {pid}, set()
            for _ in range(3):
                theirs.add(await other.fetchval(ask))
                ours.add(await one.fetchval(ask))
    return "session" if len(ours) == len(theirs) == 1 and ours != theirs else "transaction"


def _room(server: Any, counts: Any, settings: dict[str, str], pooling: str | None) -> Finding:
    reserved = sum(int(value) for name, value in settings.items() if "reserved" in name)
    limits = {
        "max_connections": (int(settings["max_connections"]) - reserved, counts["connections"])
    }
    for kind in ("role", "database"):
        if (limit := counts[f"{kind}_limit"]) is not None:
            limits[kind] = limit, counts[f"{kind}_connections"]
    kind = min(limits, key=lambda kind: limits[kind][0] - limits[kind][1])
    limit, used = limits[kind]
    whose = kind if kind == "max_connections" else f"the {kind}'s limit"
    text = f"Connections in use: {used} of the {limit} that {whose} allows."
    need = f"A worker takes up to {_A_WORKER}, and a server {_A_SERVER}"
    if pooling == "transaction":
        return Finding("pooling", "ok", f"It is behind a pooler in transaction mode. {text}")
    if limit - used >= _A_WORKER:
        if pooling:
            cure = f"{need}: see that the pool has as many, or set pool_mode = transaction."
            return Finding(
                "pooling", "note", f"It is behind a pooler in session mode. {text}", cure
            )
        return Finding("connections", "ok", f"{text} {need}.")
    more = limit + 4 * _A_WORKER
    statement = {
        "role": f"ALTER ROLE {server['quoted_role']} CONNECTION LIMIT {more};",
        "database": f"ALTER DATABASE {server['database']} CONNECTION LIMIT {more};",
    }.get(kind, f"ALTER SYSTEM SET max_connections = {more + reserved};  -- then restart it")
    return _in_psql(
        "connections",
        "fault" if limit < _A_WORKER else "warning",
        f"{text} {need}.",
        statement,
        then="Put PgBouncer in transaction mode in front of it, or raise the limit.",
    )
