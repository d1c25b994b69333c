"""What to say of a file that is in none of our formats."""

import io
import re
from typing import Any, NoReturn

from habitus.schemas.errors import HabitusError

SQLITE = b"SQLite format 3\0"
OCEL_TAGS = frozenset({"events", "objects", "event-types", "object-types"})

_FORMATS = (
    "CSV, Parquet, XES, OTLP traces, OpenLineage events, Temporal histories, and tool calls in "
    "the formats of OpenAI chat, OpenAI Responses and Anthropic Messages"
)
_OCEL_COLUMN = re.compile(r"\s*ocel[:_]", re.IGNORECASE)
_OCEL_SCHEMA = re.compile(rb"ocel_id|ocel:eid", re.IGNORECASE)
_CHUNK, _OVERLAP = 1 << 20, 16


def not_understood(fault: str) -> HabitusError:
    return HabitusError(f"{fault}; habitus reads {_FORMATS}")


def ocel_error(name: str, form: str) -> HabitusError:
    return not_understood(
        f"{name} is an object-centric event log (OCEL, as {form}), which has no cases: flatten it "
        "on one object type, as pm4py.ocel_flattening does, and save that as CSV or XES"
    )


def is_ocel_json(value: Any) -> bool:
    """OCEL 1.0 puts `ocel:` before its keys, and 2.0 does not."""
    keys = set(value) if isinstance(value, dict) else set()
    return bool(keys & {"ocel:events", "ocel:global-log"}) or (
        "events" in keys and bool(keys & {"objects", "objectTypes"})
    )


def tracer_of(value: Any) -> str | None:
    """Jaeger lists traces under `data`, and Zipkin spans, or a list of them for each trace."""
    listed = value.get("data") if isinstance(value, dict) else value
    first = listed[0] if isinstance(listed, list) and listed else value
    keys = set(first) if isinstance(first, dict) else set()
    return "Jaeger" if "traceID" in keys else "Zipkin" if {"traceId", "id"} <= keys else None


def is_ocel_header(cells: list[str]) -> bool:
    return any(map(_OCEL_COLUMN.match, cells))


def refuse_sqlite(stream: io.BufferedReader, name: str) -> NoReturn:
    """SQLite keeps its schema as text, which can be found even in a pipe or a gzipped file."""
    seen = b""
    while chunk := stream.read(_CHUNK):
        seen = seen[-_OVERLAP:] + chunk
        if _OCEL_SCHEMA.search(seen):
            raise ocel_error(name, "SQLite")
    raise not_understood(f"{name} is a SQLite database: export its table of events as CSV")
