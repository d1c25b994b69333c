"""How state is addressed, and what the core needs from whoever stores it."""

from collections.abc import Collection
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from habitus.schemas.errors import Unavailable
from habitus.schemas.ids import derive
from habitus.schemas.partitions import Lane as Lane

Bucket = tuple[str, str, str, str]  # kind, tenant, owner, group
Address = tuple[str, str, str, str, str]  # a bucket, and a key within it

UNDATED = 0  # the `due` of a row that was stored before its kind had a retention
LONGEST_KEY = 128  # keeps a whole address within a Postgres index entry


class StoredStruct(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """Stored as JSON. A new field needs a default, and a default must never change.

    Those written most often are `array_like`: a new field goes last, and none may move or go.
    A record's own fields come before its `due`, so its new ones go in a `kw_only` subclass.
    """


class Record(StoredStruct, kw_only=True):
    """One stored row. The first tick at or after `due` hands it to its `when_due` handler."""

    due: int | None = None


R = TypeVar("R", bound=Record)


class Table(Generic[R]):
    """A kind of record. Rows belong to a user or a role, or with `per_lane` to the lane itself.

    A table that is `in_rule_cache` is also kept in Redis, a group at a time. The records of
    one that is `resident` are used again and again, so the latest stay decoded between batches.
    A `punctual` one, which only role lanes have, gets a tick of its own when a row is due.
    """

    def __init__(
        self,
        kind: str,
        record: type[R],
        *,
        per_lane: bool = False,
        in_rule_cache: bool = False,
        resident: bool = False,
        punctual: bool = False,
    ) -> None:
        if kind in TABLES:
            raise ValueError(f"two tables are named {kind}")
        self.kind, self.per_lane, self.in_rule_cache = kind, per_lane, in_rule_cache
        self.resident, self.punctual = resident, punctual
        self.decode = msgspec.json.Decoder(record).decode
        TABLES[kind] = self


TABLES: dict[str, Table[Any]] = {}
encode = msgspec.json.Encoder().encode


def short(key: str) -> str:
    """A key or group as it is stored. Shortening it again changes nothing."""
    return key if len(key) <= LONGEST_KEY else key[: LONGEST_KEY - 32] + derive(key)


def compound(*parts: str) -> str:
    """One key made of several strings, whatever characters they hold."""
    return "/".join([part.replace("%", "%25").replace("/", "%2F") for part in parts])


class Row(msgspec.Struct, gc=False):
    """A change to store. A `body` of None deletes the row."""

    address: Address
    lane: Lane
    body: bytes | None
    due: int | None


class SourceError(Unavailable):
    """The store failed. That is no fault of the event, so it never becomes a dead letter."""


class Source(Protocol):
    """Committed state. Calls look synchronous; a store that must wait suspends the core."""

    def load(self, addresses: Collection[Address]) -> dict[Address, bytes]: ...

    def scan(self, buckets: Collection[Bucket]) -> dict[Bucket, dict[str, bytes]]: ...

    def due(
        self, lane: Lane, tenant: str | None, now: int, limit: int
    ) -> list[tuple[int, Address]]:
        """The earliest rows due by `now`, in order of time and then of address."""

    def walk(
        self, lane: Lane, start: Address, one_owner: bool, text: str, limit: int
    ) -> list[tuple[Address, bool]]:
        """The lane's rows of `start`'s kind and tenant (with `one_owner`, its owner too), in order
        from `start` on, each with whether its body holds `text`."""
