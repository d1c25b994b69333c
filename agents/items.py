"""What the outbox holds. An event's own bytes never enter it: an item only says where they are."""

import msgspec

from habitus.schemas.envelope import Json
from habitus.schemas.lanes import Position
from habitus.streams.arrivals import Origin


class _Item(msgspec.Struct, array_like=True, tag=True):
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
