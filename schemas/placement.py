"""Which partition a user or a role lives on."""

from functools import lru_cache

from aiokafka.partitioner import murmur2


@lru_cache(maxsize=100_000)
def _hash(key: str) -> int:
    return int(murmur2(key.encode())) & 0x7FFFFFFF


def partition_of(key: str, partitions: int) -> int:
    """As Java's producer and aiokafka place a key. A user's key is the user id."""
    return _hash(key) % partitions


def role_key(tenant: str, role_id: str) -> str:
    return f"{tenant}/{role_id}"
