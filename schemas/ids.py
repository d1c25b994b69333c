"""Derived ids. They are stored and published, so how they are computed must never change."""

from functools import lru_cache
from hashlib import blake2b

SEPARATOR = "\x00"  # no decoded string holds one
_SUFFIX_BYTES = 8
# Copying one is faster than making another.
_BLANK, _BLANK_PREFIX = blake2b(digest_size=16), blake2b(digest_size=12)


def derive(*parts: str) -> str:
    hasher = _BLANK.copy()
    hasher.update(SEPARATOR.join(parts).encode())
    return hasher.hexdigest()


def command_id(tenant: str, user_id: str, event_id: str, number: int = 1) -> str:
    """The id of a step event's first, second, ... command."""
    hasher = _BLANK.copy()  # as `derive` would, at half the cost: every step event comes here
    hasher.update(f"command\x00{tenant}\x00{user_id}\x00{event_id}\x00{number}".encode())
    return hasher.hexdigest()


def fingerprint(tenant: str, user_id: str, event_id: str) -> bytes:
    """What is kept to recognise a repeat. Its prefix finds an event whose user is unknown."""
    prefix = _BLANK_PREFIX.copy()
    prefix.update(f"{tenant}\x00{event_id}".encode())
    return prefix.digest() + _suffix(user_id)


@lru_cache(maxsize=4096)
def _suffix(user_id: str) -> bytes:
    return blake2b(user_id.encode(), digest_size=_SUFFIX_BYTES).digest()


def fingerprint_range(tenant: str, event_id: str, user_id: str | None) -> tuple[bytes, bytes]:
    """The lowest and the highest that an event of this id can have."""
    if user_id is not None:
        return (exact := fingerprint(tenant, user_id, event_id)), exact
    prefix = fingerprint(tenant, "", event_id)[:-_SUFFIX_BYTES]
    return prefix, prefix + b"\xff" * _SUFFIX_BYTES
