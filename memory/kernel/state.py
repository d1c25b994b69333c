"""The records of one batch over a `Cache`: uncommitted changes, and undo."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from habitus.memory.kernel.cache import Cache, Group, LazyIndex
from habitus.memory.kernel.cache import X as X
from habitus.memory.kernel.tables import (
    TABLES,
    Address,
    Bucket,
    Lane,
    Record,
    Row,
    Source,
    encode,
)

_INDEXED_ROW_BYTES = 600  # about what an index spends on it, in bytes
_UNREAD: Any = object()
_AS_COMMITTED = b""  # no body is empty


class State:
    """Answers never depend on what is cached. Only `edit`ed or `put` records may be mutated."""

    def __init__(self, source: Source, capacity: int = 100_000) -> None:
        self._source, self._cache = source, Cache(source, capacity)
        self._groups = self._cache.groups
        self._records: dict[Address, Record | None] = {}
        self._changed: dict[Address, Lane] = {}
        # The changes are sorted into their groups only when someone asks.
        self._unsorted: list[Address] = []
        self._sorted: dict[Bucket, dict[Address, None]] = {}
        self._undo: dict[Address, bytes | None] = {}

    def get(self, address: Address) -> Any:
        record = self._records.get(address, _UNREAD)
        if record is _UNREAD:
            body = self._cache.body(address)
            record = None if body is None else TABLES[address[0]].decode(body)
            self._records[address] = record
        return record

    def prefetch(self, addresses: Iterable[Address]) -> None:
        """Load in one call what would otherwise be loaded row by row."""
        self._cache.prefetch([address for address in addresses if address not in self._records])

    def prefetch_groups(self, buckets: Iterable[Bucket]) -> None:
        self._cache.prefetch_groups(buckets)

    def keys(self, bucket: Bucket) -> list[str]:
        """A group's keys, in order. The list is live: copy it before changing the group."""
        group = self._groups.get(bucket) or self._cache.group(bucket)
        group.used = self._cache.batch
        if group.keys is None:
            group.keys = sorted(group.bodies())
            for key, record in self._changes(bucket):
                _update_keys(group.keys, key, record is not None)
        return group.keys

    def index(self, bucket: Bucket, build: Callable[[], X]) -> X:
        group = self._groups.get(bucket) or self._cache.group(bucket)
        group.used = self._cache.batch
        found: X | None = group.indexes.get(build)
        if found is None:
            found = build()
            if isinstance(found, LazyIndex):
                found.start_from(group)
                rows = self._changes(bucket)
            else:
                rows = ((key, self.get((*bucket, key))) for key in self.keys(bucket))
                group.add_size(_INDEXED_ROW_BYTES * len(self.keys(bucket)))
            for key, record in rows:
                found.update(key, record)
            group.indexes[build] = found
        return found

    def edit(self, address: Address, lane: Lane) -> Any:
        record = self._records.get(address) or self.get(address)
        if record is not None and address not in self._undo:
            self._mark(address, lane, record)
        return record

    def put(self, address: Address, lane: Lane, record: Record | None) -> None:
        """None deletes the row. What was there is not loaded."""
        if address not in self._undo:
            self._mark(address, lane, self._records.get(address))
        self._records[address] = record
        if (group := self._groups.get(address[:4])) is not None:
            _update_indexes(group, address[4], record)

    def due(self, lane: Lane, tenant: str | None, now: int, limit: int) -> list[Address]:
        changed = {
            a for a, home in self._changed.items() if home == lane and tenant in (None, a[1])
        }
        stored = self._source.due(lane, tenant, now, limit + len(changed))
        found = [(due, address) for due, address in stored if address not in changed]
        for address in changed:
            record = self._records[address]
            if record is not None and record.due is not None and record.due <= now:
                found.append((record.due, address))
        return [address for _, address in sorted(found)[:limit]]

    def walk(
        self, lane: Lane, start: Address, one_owner: bool, text: str, limit: int
    ) -> list[tuple[Address, bool]]:
        """As `Source.walk`. A row with uncommitted changes is always said to hold `text`."""
        shared = 3 if one_owner else 2
        changed = {
            a for a, home in self._changed.items() if home == lane and a[:shared] == start[:shared]
        }
        stored = self._source.walk(lane, start, one_owner, text, limit + len(changed))
        found = [row for row in stored if row[0] not in changed]
        found += [(a, True) for a in changed if a >= start and self._records[a] is not None]
        return sorted(found)[:limit]

    def keep(self) -> None:
        """The changes so far can no longer be undone."""
        self._undo.clear()

    def undo(self) -> None:
        """Take back every change since `keep`."""
        for address, body in self._undo.items():
            if body is _AS_COMMITTED:
                del self._records[address], self._changed[address]
            else:
                self._records[address] = None if body is None else TABLES[address[0]].decode(body)
            if (group := self._groups.get(address[:4])) is not None:
                _update_indexes(group, address[4], self.get(address))
        self._undo.clear()

    def take_changes(self) -> list[Row]:
        """The caller must store these before the next read, or throw this `State` away.

        A row that is known to have ended as it began is left out.
        """
        rows, records, store = [], self._records, self._cache.store
        for address, lane in self._changed.items():
            record = records[address]
            body = None if record is None else encode(record)
            if store(address, body):
                rows.append(Row(address, lane, body, None if record is None else record.due))
        self._records, self._changed, self._unsorted, self._sorted = {}, {}, [], {}
        self._undo.clear()
        self._cache.end_batch()
        return rows

    def _changes(self, bucket: Bucket) -> Iterator[tuple[str, Record | None]]:
        for address in self._unsorted:
            self._sorted.setdefault(address[:4], {})[address] = None
        self._unsorted.clear()
        changed = filter(self._changed.__contains__, self._sorted.get(bucket, ()))
        return ((address[4], self._records[address]) for address in changed)

    def _mark(self, address: Address, lane: Lane, before: Record | None) -> None:
        if address in self._changed:
            self._undo[address] = None if before is None else encode(before)
        else:
            self._undo[address], self._changed[address] = _AS_COMMITTED, lane
            self._unsorted.append(address)


def _update_indexes(group: Group, key: str, record: Record | None) -> None:
    if group.keys is not None and _update_keys(group.keys, key, record is not None):
        group.add_size(_INDEXED_ROW_BYTES * len(group.indexes) * (-1 if record is None else 1))
    for index in group.indexes.values():
        index.update(key, record)


def _update_keys(keys: list[str], key: str, exists: bool) -> bool:
    """Put the key in its place, or take it out. False if there was nothing to do."""
    place = bisect_left(keys, key)
    if exists == (place < len(keys) and keys[place] == key):
        return False
    keys[place : place + (not exists)] = [key] * exists
    return True
