"""The records of one batch over a `Cache`: uncommitted changes, and undo."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from habitus.memory.kernel.cache import Cache, Group, LazyIndex, Residents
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


class CannotUndo(Exception):
    """An input failed after it had changed a record, while no copies were being kept."""


class State:
    """Answers never depend on what is cached. Only `edit`ed or `put` records may be mutated.

    To `undo` an input it keeps a copy of each record that the input changes. That is costly, and
    nearly always in vain, so the engine turns `keeps_copies` off. If an input then has to be
    undone after all, the engine has to `roll_back` the whole batch and run it again with copies.
    """

    def __init__(self, source: Source, capacity: int = 100_000) -> None:
        self.keeps_copies = True
        self.is_touched = False  # since `keep`
        self._source, self._cache = source, Cache(source, capacity)
        self._groups, self._grouped_kinds = self._cache.groups, self._cache.grouped_kinds
        self._residents = Residents(capacity)
        self._begin_batch()

    def _begin_batch(self) -> None:
        # What a `View` may use with no call to `get`, `edit` or `index`.
        self.records: dict[Address, Record | None] = {}
        self.editable: dict[Address, Record | None] = {}
        self.indexes: dict[tuple[object, ...], Any] = {}  # as `View.index` names them

        self._changed: dict[Address, Lane] = {}
        self._staying: set[Address] = set()  # those read of resident tables
        # The changes are sorted into their groups only when someone asks about their kind.
        self._unsorted: defaultdict[str, list[Address]] = defaultdict(list)
        self._sorted: dict[Bucket, dict[Address, None]] = {}
        self._undo: dict[Address, bytes | None] = {}
        self.is_touched = False

    def get(self, address: Address) -> Any:
        record = self.records.get(address, _UNREAD)
        if record is _UNREAD:
            if (body := self._cache.body(address)) is None:
                record = None
            elif (table := TABLES[address[0]]).resident:
                record = self._residents.take(address, body) or table.decode(body)
                self._staying.add(address)
            else:
                record = table.decode(body)
            self.records[address] = record
        return record

    def prefetch(self, addresses: Iterable[Address]) -> None:
        """Load in one call what would otherwise be loaded row by row."""
        self._cache.prefetch([address for address in addresses if address not in self.records])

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
        if (record := self.get(address)) is not None:
            self._mark(address, lane, record)
        return record

    def put(self, address: Address, lane: Lane, record: Record | None) -> None:
        """None deletes the row. What was there is not loaded."""
        self._mark(address, lane, record)
        self.records[address] = record
        if address[0] in self._grouped_kinds and (group := self._groups.get(address[:4])):
            _update_indexes(group, address[4], record)

    def due(self, lane: Lane, tenant: str | None, now: int, limit: int) -> list[Address]:
        changed = {
            a for a, home in self._changed.items() if home == lane and tenant in (None, a[1])
        }
        stored = self._source.due(lane, tenant, now, limit + len(changed))
        found = [(due, address) for due, address in stored if address not in changed]
        for address in changed:
            record = self.records[address]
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
        found += [(a, True) for a in changed if a >= start and self.records[a] is not None]
        return sorted(found)[:limit]

    def keep(self) -> None:
        """The changes so far can no longer be undone."""
        self.is_touched = False
        if self._undo:
            self._undo.clear()

    def undo(self) -> None:
        """Take back every change since `keep`."""
        if self.is_touched and not self.keeps_copies:
            raise CannotUndo
        self._restore(self._undo)
        self.keep()

    def roll_back(self) -> None:
        """Take back every change of the batch."""
        self._restore(dict.fromkeys(self._changed, _AS_COMMITTED))
        self._begin_batch()

    def take_changes(self) -> list[Row]:
        """The caller must store these before the next read, or throw this `State` away.

        A row that is known to have ended as it began is left out.
        """
        records, changed = self.records, self._changed
        staying = [(address, records.get(address)) for address in self._staying]
        self._begin_batch()
        # Each record is freed as soon as it is encoded, while the processor still has it cached.
        rows = self._cache.store(
            Row(address, lane, None, None)
            if (record := records.pop(address)) is None
            else Row(address, lane, encode(record), record.due)
            for address, lane in changed.items()
        )
        for address, record in staying:
            if record is not None and (body := self._cache.body(address)):
                self._residents.keep(address, body, record)
        self._cache.end_batch()
        return rows

    def _restore(self, bodies: Mapping[Address, bytes | None]) -> None:
        for address, body in bodies.items():
            if body is _AS_COMMITTED:
                del self.records[address], self._changed[address]
            else:
                self.records[address] = None if body is None else TABLES[address[0]].decode(body)
            if (group := self._groups.get(address[:4])) is not None:
                _update_indexes(group, address[4], self.get(address))

    def _changes(self, bucket: Bucket) -> Iterator[tuple[str, Record | None]]:
        for address in self._unsorted.pop(bucket[0], ()):
            self._sorted.setdefault(address[:4], {})[address] = None
        changed = filter(self._changed.__contains__, self._sorted.get(bucket, ()))
        return ((address[4], self.records[address]) for address in changed)

    def _mark(self, address: Address, lane: Lane, record: Record | None) -> None:
        """The row is about to become `record`, or to be changed through it."""
        self.is_touched = True
        is_first = address not in self._changed
        if is_first:
            self._changed[address] = lane
            self._unsorted[address[0]].append(address)
        if not self.keeps_copies:
            self.editable[address] = record
        elif is_first:
            self._undo[address] = _AS_COMMITTED
        elif address not in self._undo:
            before = self.records[address]
            self._undo[address] = None if before is None else encode(before)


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
