"""The records of one batch over a `Cache`, with uncommitted changes and undo."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from habitus.memory.kernel.cache import Cache
from habitus.memory.kernel.groups import Group, LazyIndex
from habitus.memory.kernel.groups import X as X
from habitus.memory.kernel.tables import TABLES, Address, Bucket, Lane, Record, Row, Source, encode

_AN_INDEXED_ROW = 600  # about what an index spends on it, in bytes
_UNREAD: Any = object()
_AS_COMMITTED = b""  # no body is empty


class State:
    """Answers never depend on what is cached. Only `edit`ed or `put` records may be mutated."""

    def __init__(self, source: Source, capacity: int = 100_000) -> None:
        self._source, self._cache = source, Cache(source, capacity)
        self._groups = self._cache.groups
        self._records: dict[Address, Record | None] = {}
        self._changed: dict[Bucket, dict[Address, Lane]] = {}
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
        group = self._cache.group(bucket)
        if group.keys is None:
            group.keys = sorted(group.bodies())
            for key, record in self._changes(bucket):
                _list(group.keys, key, record is not None)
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
                group.charge(_AN_INDEXED_ROW * len(self.keys(bucket)))
            for key, record in rows:
                found.update(key, record)
            group.indexes[build] = found
        return found

    def edit(self, address: Address, lane: Lane) -> Any:
        record = self.get(address)
        if record is not None and address not in self._undo:
            self._mark(address, lane, record)
        return record

    def put(self, address: Address, lane: Lane, record: Record | None) -> None:
        """None deletes the row. What was there is not loaded."""
        if address not in self._undo:
            self._mark(address, lane, self._records.get(address))
        self._records[address] = record
        if (group := self._groups.get(address[:4])) is not None:
            _follow(group, address[4], record)

    def due(self, lane: Lane, tenant: str | None, now: int, limit: int) -> list[Address]:
        changed = self._changed_on(lane, lambda bucket: tenant in (None, bucket[1]))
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
        changed = self._changed_on(lane, lambda bucket: bucket[:shared] == start[:shared])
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
                del self._records[address], self._changed[address[:4]][address]
            else:
                self._records[address] = None if body is None else TABLES[address[0]].decode(body)
            if (group := self._groups.get(address[:4])) is not None:
                _follow(group, address[4], self.get(address))
        self._undo.clear()

    def take_changes(self) -> list[Row]:
        """The caller must store these before the next read, or throw this `State` away.

        A row that is known to have ended as it began is left out.
        """
        rows, records, store = [], self._records, self._cache.store
        for bucket, addresses in self._changed.items():
            for address, lane in addresses.items():
                record = records[address]
                body = None if record is None else encode(record)
                if store(bucket, address, body):
                    rows.append(Row(address, lane, body, None if record is None else record.due))
        self._records, self._changed = {}, {}
        self._undo.clear()
        self._cache.end_batch()
        return rows

    def _changed_on(self, lane: Lane, wanted: Callable[[Bucket], bool]) -> set[Address]:
        return {
            address
            for bucket, addresses in self._changed.items()
            if wanted(bucket)
            for address, home in addresses.items()
            if home == lane
        }

    def _changes(self, bucket: Bucket) -> Iterator[tuple[str, Record | None]]:
        return ((address[4], self._records[address]) for address in self._changed.get(bucket, ()))

    def _mark(self, address: Address, lane: Lane, before: Record | None) -> None:
        bucket = address[:4]
        changed = self._changed.get(bucket)
        if changed is None:
            changed = self._changed[bucket] = {}
        if address in changed:
            self._undo[address] = None if before is None else encode(before)
        else:
            changed[address] = lane
            self._undo[address] = _AS_COMMITTED


def _follow(group: Group, key: str, record: Record | None) -> None:
    if group.keys is not None and _list(group.keys, key, record is not None):
        group.charge(_AN_INDEXED_ROW * len(group.indexes) * (-1 if record is None else 1))
    for index in group.indexes.values():
        index.update(key, record)


def _list(keys: list[str], key: str, exists: bool) -> bool:
    """Put the key in its place, or take it out. False if there was nothing to do."""
    place = bisect_left(keys, key)
    if exists == (place < len(keys) and keys[place] == key):
        return False
    keys[place : place + (not exists)] = [key] * exists
    return True
