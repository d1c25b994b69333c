"""Reading the outputs that Kafka would never take."""

from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from habitus.schemas.envelope import Json
from habitus.schemas.times import parse_time
from habitus.service.backend import Database

_PAGE = 4  # each is megabytes long


class Parked(NamedTuple):
    """`content` is an output, a dead letter or a message between lanes."""

    id: int
    parked_at: int
    topic: str
    error: str
    size: int
    content: Json

    @property
    def time(self) -> int:
        """Of the event that caused it, unless that was dated ahead."""
        time = self.content.get("time", self.parked_at)
        return min(self.parked_at, time if isinstance(time, int) else parse_time(time))


async def parked(database: Database, tenant: str) -> AsyncIterator[Parked]:
    """Newest first. A receipt or a forwarded event's position names no tenant, and is left out."""
    before = 2**62
    while rows := await database.query("parked_before", before, _PAGE):
        for before, at, topic, error, item in rows:
            if (content := _content(item)).get("tenant") == tenant:
                yield Parked(before, at, topic, error, len(item), content)


def _content(item: bytes) -> Json:
    match msgspec.msgpack.decode(item):
        case ["Send", _, _, bytes(value), *_]:
            return msgspec.json.decode(value, type=Json)
        case ["Refuse", dict(letter), *_]:
            return letter
    return {}
