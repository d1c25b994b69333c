"""What a commit has still to send, and its records. An event's own bytes never enter the outbox."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec
import orjson

from habitus.engine.receipts import Receipt, listener_of, next_ticket
from habitus.engine.records import LogRecord, Origin
from habitus.engine.topics import HOP, MAX_RECORD_BYTES, ORIGIN, WAIT, Topics
from habitus.schemas.dead_letters import with_original
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.partitions import Position

Originals = Mapping[Position, LogRecord]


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
    hop: int = 0


class Refuse(_Item):
    """A dead letter, less its `original`."""

    letter: Json
    position: Position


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
    items: list[Item], originals: Originals, topics: Topics, record_bytes: int = MAX_RECORD_BYTES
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
            outputs = [record.value for record in own if record.partition is None]
            receipts += _receipts(item, outputs, topics, record_bytes)
        elif isinstance(item, Refuse):
            records.append(_dead_letter(item, originals.get(item.position), topics))
        else:
            records.append(_forwarded(item, originals.get(item.position)))
    return records, receipts


def _dead_letter(item: Refuse, original: LogRecord | None, topics: Topics) -> Rendered:
    value = orjson.dumps(with_original(item.letter, original.value if original else None))
    key = item.letter["user_id"] or ""
    return Rendered(topics.output_of[DeadLetter.TYPE], None, key, value, [], item)


def _forwarded(item: Forward, original: LogRecord | None) -> Rendered:
    """If Kafka has dropped the event meanwhile, its lane makes a dead letter that says where."""
    value = original.value if original else b'"the event has passed the retention of its topic"'
    given = original.headers if original else ()
    headers = [(n, v) for n, v in given if n not in (ORIGIN, HOP) and v is not None]
    headers.append((ORIGIN, msgspec.json.encode(item.origin)))
    headers += [(HOP, b"%d" % item.hop)] if item.hop else []
    return Rendered(item.topic, item.partition, item.key, value, headers, item)


def _receipts(
    item: Acknowledge, outputs: list[bytes], topics: Topics, record_bytes: int
) -> Iterator[Rendered]:
    """Outputs too large for one record are spread over a row of hops."""
    parts: list[list[msgspec.Raw]] = [[]]
    size = 0
    for output in outputs:
        if parts[-1] and size + len(output) > record_bytes // 4:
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
