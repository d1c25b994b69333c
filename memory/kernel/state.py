"""A bounded cache of records over a `Source`, with uncommitted changes and undo."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

from habitus.memory.kernel.tables import TABLES, Address, Bucket, Lane, Record, Row, Source, encode

_BYTES_A_ROW = 1024  # a larger record counts as several toward the cache's size


class Index(Protocol):
    """Something computed from a whole group, and kept up to date by `put`."""

    def update(self, key: str, record: Any) -> None:
        """`record` is None if it was deleted."""


X = TypeVar("X", bound=Index)


class _Group:
    __slots__ = ("indexes", "keys")

    def __init__(self, keys: list[str]) -> None:
        self.keys = keys
        self.indexes: dict[object, Any] = {}


class State:
    """Answers never depend on what is cached. Only `edit`ed or `put` records may be mutated.

    The cache has two generations. When the young one is full it becomes the old one, and what
    has not been used since the time before is dropped.
    """

    def __init__(self, source: Source, capacity: int = 100_000) -> None:
        self._source, self._capacity, self._weight = source, capacity, 0
        self._rows: dict[Address, Record | None] = {}
        self._old_rows: dict[Address, Record | None] = {}
        self._groups: dict[Bucket, _Group] = {}
        self._old_groups: dict[Bucket, _Group] = {}
        self._changed: dict[Bucket, dict[str, Lane]] = {}
        self._undo: dict[Address, tuple[bytes | None, bool]] = {}

    def get(self, address: Address) -> Any:
        if address not in self._rows and not self._find_cached(address):
            self.prefetch([address])
        return self._rows[address]

    def prefetch(self, addresses: Iterable[Address]) -> None:
        """Load in one call what would otherwise be loaded row by row."""
        missing = {a for a in addresses if a not in self._rows and not self._find_cached(a)}
        if missing:
            found = self._source.load(missing)
            for address in missing:
                self._admit(address, found.get(address))

    def prefetch_groups(self, buckets: Iterable[Bucket]) -> None:
        missing = {bucket for bucket in buckets if self._cached_group(bucket) is None}
        if missing:
            found = self._source.scan(missing)
            for bucket in missing:
                self._admit_group(bucket, found.get(bucket, {}))

    def keys(self, bucket: Bucket) -> list[str]:
        """A group's keys, in order. The list is live: copy it before changing the group."""
        return self._group(bucket).keys

    def index(self, bucket: Bucket, build: Callable[[], X]) -> X:
        group = self._group(bucket)
        found: X | None = group.indexes.get(build)
        if found is None:
            found = build()
            self.prefetch((*bucket, key) for key in group.keys)
            for key in group.keys:
                found.update(key, self._rows[(*bucket, key)])
            group.indexes[build] = found
        return found

    def edit(self, address: Address, lane: Lane) -> Any:
        record = self.get(address)
        if record is not None:
            self._mark(address, lane, record)
        return record

    def put(self, address: Address, lane: Lane, record: Record | None) -> None:
        before = self.get(address)
        if before is not None or record is not None:
            self._mark(address, lane, before)
            self._set(address, record)

    def due(self, lane: Lane, tenant: str | None, now: int, limit: int) -> list[Address]:
        changed = {
            (*bucket, key)
            for bucket, keys in self._changed.items()
            if tenant in (None, bucket[1])
            for key, home in keys.items()
            if home == lane
        }
        stored = self._source.due(lane, tenant, now, limit + len(changed))
        found = [(due, address) for due, address in stored if address not in changed]
        for address in changed:
            record = self._rows[address]
            if record is not None and record.due is not None and record.due <= now:
                found.append((record.due, address))
        return [address for _, address in sorted(found)[:limit]]

    def walk(
        self, lane: Lane, start: Address, one_owner: bool, text: str, limit: int
    ) -> list[tuple[Address, bool]]:
        """As `Source.walk`. A row with uncommitted changes is always said to hold `text`."""
        shared = 3 if one_owner else 2
        changed = {
            (*bucket, key)
            for bucket, keys in self._changed.items()
            if bucket[:shared] == start[:shared]
            for key, home in keys.items()
            if home == lane
        }
        stored = self._source.walk(lane, start, one_owner, text, limit + len(changed))
        found = [row for row in stored if row[0] not in changed]
        found += [(a, True) for a in changed if a >= start and self._rows[a] is not None]
        return sorted(found)[:limit]

    def keep(self) -> None:
        """The changes so far can no longer be undone."""
        self._undo.clear()

    def undo(self) -> None:
        """Take back every change since `keep`."""
        for address, (body, was_changed) in self._undo.items():
            self._set(address, None if body is None else TABLES[address[0]].decode(body))
            if not was_changed:
                del self._changed[address[:4]][address[4]]
        self._undo.clear()

    def take_changes(self) -> list[Row]:
        """The caller must store these before the next read, or throw this `State` away."""
        rows = []
        for bucket, keys in self._changed.items():
            for key, lane in keys.items():
                record = self._rows[address := (*bucket, key)]
                body = None if record is None else encode(record)
                self._weight += len(body or b"") // _BYTES_A_ROW
                rows.append(Row(address, lane, body, None if record is None else record.due))
        self._changed = {}
        self._undo.clear()
        if len(self._rows) + self._weight > self._capacity // 2:
            self._old_rows, self._rows = self._rows, {}
            self._old_groups, self._groups = self._groups, {}
            self._weight = 0
        return rows

    def _admit(self, address: Address, body: bytes | None) -> None:
        self._rows[address] = None if body is None else TABLES[address[0]].decode(body)
        self._weight += len(body or b"") // _BYTES_A_ROW

    def _find_cached(self, address: Address) -> bool:
        if address in self._old_rows:
            self._rows[address] = self._old_rows.pop(address)
            return True
        group = self._cached_group(address[:4])
        if group is not None and not _locate(group.keys, address[4])[1]:
            self._rows[address] = None
            return True
        return False

    def _cached_group(self, bucket: Bucket) -> _Group | None:
        group = self._groups.get(bucket)
        if group is None and (group := self._old_groups.pop(bucket, None)) is not None:
            self._groups[bucket] = group
            self._weight += 1 + len(group.keys)
        return group

    def _group(self, bucket: Bucket) -> _Group:
        if bucket not in self._groups:
            self.prefetch_groups([bucket])
        return self._groups[bucket]

    def _admit_group(self, bucket: Bucket, stored: dict[str, bytes]) -> None:
        for key, body in stored.items():
            if (address := (*bucket, key)) not in self._rows:
                self._old_rows.pop(address, None)
                self._admit(address, body)
        keys = {*stored, *self._changed.get(bucket, ())}
        self._groups[bucket] = _Group(sorted(k for k in keys if self._rows[(*bucket, k)]))
        self._weight += 1

    def _mark(self, address: Address, lane: Lane, before: Record | None) -> None:
        if address not in self._undo:
            changed = self._changed.setdefault(address[:4], {})
            body = None if before is None else encode(before)
            self._undo[address] = (body, address[4] in changed)
            changed[address[4]] = lane

    def _set(self, address: Address, record: Record | None) -> None:
        self._rows[address] = record
        group = self._cached_group(address[:4])
        if group is not None:
            key = address[4]
            place, present = _locate(group.keys, key)
            if present and record is None:
                del group.keys[place]
            elif not present and record is not None:
                group.keys.insert(place, key)
            for index in group.indexes.values():
                index.update(key, record)


def _locate(keys: list[str], key: str) -> tuple[int, bool]:
    place = bisect_left(keys, key)
    return place, place < len(keys) and keys[place] == key
