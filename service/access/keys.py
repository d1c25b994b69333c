"""API keys and console sessions. Only their digests are kept.

Each holds 256 random bits, so a slow password hash would add nothing but latency.
"""

import re
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Any, Literal

from habitus.schemas.access import KeyScope, Principal, Via
from habitus.schemas.errors import HabitusError
from habitus.service.backend import Database

KEY_PREFIX = "hab_"
_SECRET = re.compile(KEY_PREFIX + r"([0-9a-f]{12})_[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class Key:
    id: str
    digest: bytes = field(repr=False)
    tenant: str
    scope: KeyScope
    user_id: str | None
    actors: list[str]
    name: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    relays_answers: bool = False

    @property
    def status(self) -> Literal["active", "expired", "revoked"]:
        if self.revoked_at is not None:
            return "revoked"
        expired = self.expires_at is not None and self.expires_at.timestamp() <= time.time()
        return "expired" if expired else "active"

    def principal(self, via: Via) -> Principal:
        reach = self.tenant, self.user_id, tuple(self.actors), self.relays_answers
        return Principal(f"key:{self.id}", self.scope, via, *reach)


def digest(secret: str) -> bytes:
    return sha256(secret.encode(errors="replace")).digest()


def id_in(secret: str) -> str | None:
    """None if this is not the shape of a key."""
    found = _SECRET.fullmatch(secret)
    return found[1] if found else None


def new_id() -> str:
    return secrets.token_hex(6)


async def create_key(
    database: Database,
    key_id: str,
    tenant: str,
    scope: KeyScope,
    *,
    user_id: str | None = None,
    actors: Sequence[str] = (),
    name: str = "",
    expires_at: datetime | None = None,
    relays_answers: bool = False,
) -> tuple[Key, str]:
    """The key, and its secret, which cannot be had again."""
    secret = f"{KEY_PREFIX}{key_id}_{secrets.token_hex(32)}"
    values = key_id, digest(secret), tenant, scope, user_id, list(actors), name, expires_at
    (key,) = await _keys(database, "add_key", *values, relays_answers)
    return key, secret


async def find_key(database: Database, key_id: str) -> Key | None:
    return (await find_keys(database, [key_id])).get(key_id)


async def find_keys(database: Database, key_ids: list[str]) -> dict[str, Key]:
    return {key.id: key for key in await _keys(database, "keys_among", key_ids)}


async def list_keys(database: Database, tenant: str | None) -> list[Key]:
    return await _keys(database, "keys", tenant)


async def names_of(database: Database, actors: Iterable[str]) -> dict[str, str]:
    """The names of the keys among these actors of the audit trail."""
    key_ids = [actor.removeprefix("key:") for actor in actors]
    return dict(map(tuple, await database.query("key_names", key_ids)))


async def revoke_key(database: Database, key_id: str) -> None:
    await database.query("revoke_key", key_id)


async def purge_keys(database: Database) -> None:
    await database.query("purge_keys")
    if (await standing(database))[0]:
        raise HabitusError("a key is still active: revoke every tenant's keys first")


async def standing(database: Database, held: Sequence[Key] = ()) -> tuple[bool, list[str]]:
    """Whether any key has been made, and the ids of those `held` that have changed or gone."""
    ids, actors = [key.id for key in held], [len(key.actors) for key in held]
    ((any_key, withdrawn),) = await database.query("standing", ids, actors)
    return bool(any_key), withdrawn


async def open_session(database: Database, key_id: str, seconds: float) -> str:
    token = secrets.token_hex(32)
    await database.query("open_session", digest(token), key_id, seconds)
    return token


async def keys_of_sessions(database: Database, digests: list[str]) -> dict[str, Key]:
    """Of those that are open, by their tokens' digests in hexadecimal."""
    rows = map(tuple, await database.query("keys_of_sessions", digests))
    return {row[0].hex(): Key(*row[1:]) for row in rows}


async def close_session(database: Database, token: str) -> None:
    await database.query("close_session", digest(token))


async def _keys(database: Database, query: str, *args: Any) -> list[Key]:
    rows = await database.query(query, *args)
    return [Key(*row) for row in rows]
