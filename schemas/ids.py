"""Derived ids. They are stored and published, so how they are computed must never change."""

from hashlib import blake2b

SEPARATOR = "\x00"  # no decoded string holds one
_BLANK = blake2b(digest_size=16)  # copying it is faster than making another


def derive(*parts: str) -> str:
    hasher = _BLANK.copy()
    hasher.update(SEPARATOR.join(parts).encode())
    return hasher.hexdigest()


def command_id(tenant: str, user_id: str, event_id: str, number: int = 1) -> str:
    """The id of a step event's first, second, ... command."""
    return derive("command", tenant, user_id, event_id, str(number))


def fingerprint_prefix(tenant: str, event_id: str) -> bytes:
    return blake2b(f"{tenant}{SEPARATOR}{event_id}".encode(), digest_size=12).digest()


def fingerprint(tenant: str, user_id: str, event_id: str) -> bytes:
    """What is kept to recognise a repeat. Its prefix finds an event whose user is unknown."""
    return fingerprint_prefix(tenant, event_id) + blake2b(user_id.encode(), digest_size=8).digest()


def fingerprint_range(tenant: str, event_id: str, user_id: str | None) -> tuple[bytes, bytes]:
    """The lowest and the highest that an event of this id can have."""
    if user_id is not None:
        return (exact := fingerprint(tenant, user_id, event_id)), exact
    return (prefix := fingerprint_prefix(tenant, event_id)), prefix + b"\xff" * 8
