"""Dead letters are built in two halves, so that the event's bytes never reach Postgres."""

import base64
from contextlib import suppress

import orjson

from habitus.schemas.cloud_events import Headers
from habitus.schemas.decode import peek
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.parsing import clean_text
from habitus.schemas.times import format_time, parse_time

# Escaped as JSON this stays under the 1 MB that Kafka clients handle by default.
_ORIGINAL_BYTES = 900_000


def dead_letter(
    refusal: Refusal, raw: bytes, source: Json, time: int, headers: Headers | None = None
) -> Json:
    """All of a dead letter but its `original`."""
    known = peek(raw, headers)
    with suppress(KeyError, ValueError):
        time = parse_time(known["time"])
    tenant = known.get("tenant", "default")[:100]
    place = orjson.dumps(source).decode()
    return {
        "id": derive("dead-letter", tenant, known.get("id", ""), place, refusal.detail),
        "type": DeadLetter.TYPE,
        "time": format_time(time),
        "tenant": tenant,
        "caused_by": known.get("id"),
        "user_id": known.get("user_id"),
        "reason": refusal.reason,
        "detail": clean_text(refusal.detail),
        "source": source,
    }


def with_original(letter: Json, raw: bytes | None) -> Json:
    """`raw` is None if Kafka no longer has the record."""
    try:
        text, encoding = (raw or b"").decode(), "utf-8"
    except UnicodeDecodeError:
        text, encoding = base64.b64encode(raw or b"").decode(), "base64"
    kept = text[:_ORIGINAL_BYTES]
    while len(orjson.dumps(kept)) > _ORIGINAL_BYTES + 2:
        kept = kept[: len(kept) // 8 * 4]
    truncated = raw is None or len(kept) < len(text)
    return {**letter, "original": kept, "original_encoding": encoding, "truncated": truncated}
