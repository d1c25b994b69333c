"""What a commit has still to send, and its records. An event's own bytes never enter the outbox."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec
import orjson

from habitus.engine.receipts import Receipt, listener_of, next_ticket
from habitus.engine.records import LogRecord, Origin, headers_of, is_whole
from habitus.engine.topics import (
    DEFAULT_TIME,
    MAX_RECORD_BYTES,
    ORIGIN,
    SEQUENCE,
    SERVED,
    WAIT,
    Topics,
)
from habitus.schemas.cloud_events import CLOUD_HEADERS
from habitus.schemas.dead_letters import dead_letter, with_original
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.partitions import Position

Originals = Mapping[Position, LogRecord]
# Only those that are read: a publisher's own may leave no room for the origin.
_FORWARDED_HEADERS = frozenset((SEQUENCE, DEFAULT_TIME, WAIT, SERVED, *CLOUD_HEADERS))
_GONE = b'"the event has passed the retention of its topic"'


class _Item(msgspec.Struct, array_like=True, tag=True, gc=False):
    pass


class Send(_Item):
    """An output, or with a `partition` a message to another lane."""

    topic: str
    key: str
    value: bytes
    partition: int | None = None
    ticket: str | None = None


class Forward(_Item):
    """An event that belongs to another lane."""

    topic: str
    key: str
    partition: int
    position: Position
    origin: Origin
    timestamp: int | None = None  # of the record at `position`


class Refuse(_Item):
    """A dead letter, less its `original`."""

    letter: Json
    position: Position
    timestamp: int | None = None


class Acknowledge(_Item):
    """A receipt. Its outputs are among the `items` items just before it."""

    ticket: str
    next_tickets: list[str]
    repeat: bool
    items: int


Item = Send | Forward | Refuse | Acknowledge
pack = msgspec.msgpack.Encoder().encode
unpack_items = msgspec.msgpack.Decoder(list[Item]).decode


class OutboxRow(NamedTuple):
    """One lane's packed items of one batch, or the groups that it changed for the rule cache."""

    lane: str
    sink: Literal["kafka", "redis"]
    batch: int
    payload: bytes


class Rendered(msgspec.Struct):
    topic: str
    partition: int | None
    key: str
    value: bytes
    headers: list[tuple[str, bytes]]
    item: Item


def render(
    items: list[Item], originals: Originals, topics: Topics
) -> tuple[list[Rendered], list[Rendered]]:
    """The records, and apart from them the receipts, which must not be sent before them."""
    records: list[Rendered] = []
    receipts: list[Rendered] = []
    for item in items:
        if isinstance(item, Send):
            headers = [(WAIT, item.ticket.encode())] if item.ticket else []
            records.append(
                Rendered(item.topic, item.partition, item.key, item.value, headers, item)
            )
        elif isinstance(item, Acknowledge):
            own = records[len(records) - item.items :]
            receipts += _receipts(item, [r.value for r in own if r.partition is None], topics)
        elif isinstance(item, Refuse):
            records.append(_dead_letter(item, _original(item, originals), topics))
        else:
            records.append(_forwarded(item, _original(item, originals)))
    return records, receipts


def refused_instead(record: Rendered, topics: Topics) -> Rendered | None:
    """For a record that Kafka will never take. If it is a forwarded event, its dead letter."""
    if not isinstance(item := record.item, Forward):
        return None
    refusal = Refusal("too_large", "with its headers, the event is too large to be forwarded")
    origin, headers = item.origin, dict(record.headers)
    letter = dead_letter(refusal, record.value, origin.source, origin.timestamp, headers)
    original = LogRecord(*item.position, origin.timestamp, record.value)
    return _dead_letter(Refuse(letter, item.position), original, topics)


def _original(item: Forward | Refuse, originals: Originals) -> LogRecord | None:
    """A topic that was made anew has other records at the same offsets."""
    record = originals.get(item.position)
    if record and item.timestamp in (None, record.timestamp) and is_whole(record):
        return record
    return None


def _dead_letter(item: Refuse, original: LogRecord | None, topics: Topics) -> Rendered:
    raw = (original.value or b"") if original else None
    value = orjson.dumps(with_original(item.letter, raw))
    key = item.letter["user_id"] or ""
    return Rendered(topics.output_of[DeadLetter.TYPE], None, key, value, [], item)


def _forwarded(item: Forward, original: LogRecord | None) -> Rendered:
    """If Kafka has dropped the event meanwhile, its lane makes a dead letter that says where."""
    value, found = _GONE, {}
    if original is not None:
        value, found = original.value or b"", headers_of(original)
    kept = [(name, text) for name, text in found.items() if name in _FORWARDED_HEADERS]
    headers = [*kept, (ORIGIN, msgspec.json.encode(item.origin))]
    return Rendered(item.topic, item.partition, item.key, value, headers, item)


def _receipts(item: Acknowledge, outputs: list[bytes], topics: Topics) -> Iterator[Rendered]:
    """Outputs too large for one record are spread over a row of hops."""
    parts: list[list[msgspec.Raw]] = [[]]
    size = 0
    for output in outputs:
        if parts[-1] and size + len(output) > MAX_RECORD_BYTES // 4:
            parts.append([])
            size = 0
        parts[-1].append(msgspec.Raw(output))
        size += len(output)
    ticket = item.ticket
    for part in parts:
        following = item.next_tickets if part is parts[-1] else [next_ticket(ticket, "more")]
        value = msgspec.json.encode(Receipt(ticket, following, item.repeat, part))
        yield Rendered(topics.receipts, None, listener_of(ticket), value, [], item)
        ticket = following[0] if following else ticket
