"""Lanes, and which of them a user or a role lives on."""

from functools import cache, lru_cache
from struct import unpack_from
from typing import NamedTuple, cast

from habitus.schemas.envelope import Side


class Lane(NamedTuple):
    """One partition of one agent: a single thread of events, with state that is its alone."""

    side: Side
    partition: int

    @property
    @cache  # noqa: B019 - there are few lanes, and every event asks
    def name(self) -> str:
        return f"{self.side}/{self.partition}"


def lane_named(name: str) -> Lane:
    side, _, partition = name.partition("/")
    return Lane(cast(Side, side), int(partition))


class Position(NamedTuple):
    """Where a record is in Kafka."""

    topic: str
    partition: int
    offset: int


@lru_cache(maxsize=100_000)
def _hash(key: str) -> int:
    """MurmurHash2 with Kafka's seed and no sign bit. Importing aiokafka's would load all of it."""

    def mix(number: int) -> int:
        return number * 0x5BD1E995 & 0xFFFFFFFF

    data = key.encode()
    words = len(data) // 4
    state = 0x9747B28C ^ len(data)
    for word in map(mix, unpack_from(f"<{words}I", data)):
        state = mix(state) ^ mix(word ^ word >> 24)
    if tail := data[words * 4 :]:
        state = mix(state ^ int.from_bytes(tail, "little"))
    state = mix(state ^ state >> 13)
    return (state ^ state >> 15) & 0x7FFFFFFF


def partition_of(key: str, partitions: int) -> int:
    """As Java's producer and aiokafka place a key. A user's key is the user id."""
    return _hash(key) % partitions


def role_key(tenant: str, role_id: str) -> str:
    return f"{tenant}/{role_id}"
