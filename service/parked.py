"""Reading the outputs that Kafka would never take."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import msgspec

from habitus.schemas.envelope import Json
from habitus.schemas.times import parse_time
from habitus.storage.postgres.connection import Database
from habitus.storage.sql import read_queries

ERASURE_SQL = read_queries("habitus.storage", "erasures.sql")
_PAGE = 4  # each is megabytes long
_NAMING = ("user_id", "actor_id", "context_id", "owner", "person")


class Parked(NamedTuple):
    """`content` is an output, a dead letter or a letter between lanes."""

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

    def people(self) -> set[str]:
        found: set[str] = set()
        waiting: list[Any] = [self.content]
        while waiting:
            if isinstance(value := waiting.pop(), dict):
                found.update(n for field in _NAMING if isinstance(n := value.get(field), str))
                waiting += value.values()
            elif isinstance(value, list):
                waiting += value
        return found


async def parked(database: Database, tenant: str) -> AsyncIterator[Parked]:
    """Newest first. A receipt or a forwarded event's position names no tenant, and is left out."""
    before = 2**62
    while rows := await database.fetch(ERASURE_SQL["parked_before"], before, _PAGE):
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
