"""Lanes, and which of them a user or a role lives on."""

from functools import cache, lru_cache
from typing import NamedTuple

from aiokafka.partitioner import murmur2

from habitus.schemas.envelope import Side


class Lane(NamedTuple):
    """One partition of one agent: a single thread of events, with state that is its alone."""

    side: Side
    partition: int

    @property
    @cache  # noqa: B019 - there are few lanes, and every turn asks
    def name(self) -> str:
        return f"{self.side}/{self.partition}"


class Position(NamedTuple):
    """Where a record is in Kafka."""

    topic: str
    partition: int
    offset: int


@lru_cache(maxsize=100_000)
def _hash(key: str) -> int:
    return int(murmur2(key.encode())) & 0x7FFFFFFF


def partition_of(key: str, partitions: int) -> int:
    """As Java's producer and aiokafka place a key. A user's key is the user id."""
    return _hash(key) % partitions


def role_key(tenant: str, role_id: str) -> str:
    return f"{tenant}/{role_id}"
