"""Running the queries that the service layer knows by name, with the types that Postgres gives."""

import re
from collections.abc import Callable
from datetime import datetime
from sqlite3 import Connection
from typing import Any

import orjson

from habitus.schemas.clock import wall_clock
from habitus.schemas.times import to_datetime
from habitus.storage.sql import read_queries
from habitus.storage.sqlite.file import statements

NAMED = read_queries(__package__, "service.sql") | read_queries("habitus.storage", "deliveries.sql")
_WRITING = re.compile(r"^(INSERT|UPDATE|DELETE) ", re.MULTILINE)
_BY_COLUMN: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("time", "created_at", "expires_at", "revoked_at"), to_datetime),
    **dict.fromkeys(("actors", "withdrawn"), orjson.loads),
    "relays_answers": bool,
}


def writes(name: str) -> bool:
    return _WRITING.search(NAMED[name]) is not None


def run_query(connection: Connection, name: str, *args: Any) -> list[Any]:
    """The rows of its last statement."""
    values = {str(number): _stored(value) for number, value in enumerate(args, 1)}
    values["now"] = wall_clock()
    for statement in statements(NAMED[name]):
        cursor = connection.execute(statement, values)
        rows = cursor.fetchall()
    readers = [_BY_COLUMN.get(column[0]) for column in cursor.description or ()]
    return [
        tuple(
            read(value) if read and value is not None else value
            for read, value in zip(readers, row, strict=True)
        )
        for row in rows
    ]


def _stored(value: Any) -> Any:
    if isinstance(value, datetime):
        return round(value.timestamp() * 1000)
    return orjson.dumps(value).decode() if isinstance(value, list) else value
