"""Committed rows as the bytes that the `Source` holds, and their indexes, in bounded memory."""

import zlib
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol, TypeVar

import msgspec

from habitus.memory.kernel.tables import Address, Bucket, Record, Row, Source

# What Python spends beside the bodies themselves, in bytes.
_GROUP_BYTES, _ROW_BYTES = 380, 130
# The bytes allowed for each unit of capacity.
_BUDGET_FOR_ROWS, _BUDGET_FOR_GROUPS, _BUDGET_FOR_RESIDENTS = 200, 2200, 200
_DECODED_BYTES = 7  # for each byte of a body
_SINGLE_ROW_BYTES = 300  # what Python spends on its address and its place in a dict
_WORTH_PACKING = 4096
_UNKNOWN = b""  # no body is empty

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(dict[str, bytes]).decode


class Index(Protocol):
    """Something computed from a whole group, and kept up to date by `put`."""

    def update(self, key: str, record: Any) -> None:
        """`record` is None if it was deleted."""


class LazyIndex:
    """An index that decodes a row only when it needs it, and adds its size to the group."""

    __slots__ = ()

    def start_from(self, group: "Group") -> None:
        """A row's body in `group` holds until `update` is first called with its key."""
        raise NotImplementedError


X = TypeVar("X", bound=Index)


@dataclass(slots=True)
class MemoryBudget:
    """About how many bytes all of a cache's groups take."""

    total: int = 0


class Group:
    """`bodies` are as committed. `keys` and `indexes` also follow the uncommitted changes."""

    __slots__ = ("_bodies", "_budget", "_packed", "indexes", "keys", "unpacked", "used", "weight")

    def __init__(self, bodies: dict[str, bytes], budget: MemoryBudget) -> None:
        self.keys: list[str] | None = None
        self.indexes: dict[object, Any] = {}
        self.used = 0  # the last batch that used it
        self.weight = self.unpacked = 0  # in bytes: all of it, and the part that packing frees
        self._budget, self._packed = budget, b""
        self._bodies: dict[str, bytes] | None = None
        self._hold(bodies)
        self.add_size(_GROUP_BYTES)

    def bodies(self) -> dict[str, bytes]:
        bodies = self._bodies
        return self._hold(_unpack(zlib.decompress(self._packed))) if bodies is None else bodies

    def store(self, key: str, body: bytes | None) -> bytes | None:
        """Returns what was there."""
        bodies = self._bodies or self.bodies()
        before = bodies.get(key)
        growth = 0 if before is None else -_ROW_BYTES - len(before)
        if body is None:
            bodies.pop(key, None)
        else:
            bodies[key] = body
            growth += _ROW_BYTES + len(body)
        if growth or self._packed:
            self.unpacked += growth
            self.add_size(growth - len(self._packed))
            self._packed = b""
        return before

    def pack(self) -> None:
        """Compress the bodies until they are next read. The indexes stay as they are."""
        if not self._packed:
            self._packed = zlib.compress(_pack(self._bodies), 1)
            self.add_size(len(self._packed))
        self.add_size(-self.unpacked)
        self._bodies, self.unpacked = None, 0

    def add_size(self, size: int) -> None:
        self.weight += size
        self._budget.total += size

    def release(self) -> None:
        self.add_size(-self.weight)
        self.indexes.clear()  # a lazy index points back here

    def _hold(self, bodies: dict[str, bytes]) -> dict[str, bytes]:
        self._bodies = dict(bodies)
        self.unpacked = _ROW_BYTES * len(bodies) + sum(map(len, bodies.values()))
        self.add_size(self.unpacked)
        return self._bodies


class Residents:
    """The latest decoded records. Each is kept with its body, and so can never be out of date."""

    def __init__(self, capacity: int) -> None:
        self._kept: OrderedDict[Address, tuple[bytes, Record]] = OrderedDict()
        self._room = capacity * _BUDGET_FOR_RESIDENTS

    def take(self, address: Address, body: bytes) -> Record | None:
        """It is no longer kept, so it may be changed."""
        kept, record = self._kept.pop(address, (b"", None))
        self._room += _DECODED_BYTES * len(kept)
        return record if kept == body else None

    def keep(self, address: Address, body: bytes, record: Record) -> None:
        """After `take`."""
        self._kept[address] = body, record
        self._room -= _DECODED_BYTES * len(body)
        while self._room < 0:
            self.take(next(iter(self._kept)), b"")


class Cache:
    """Bytes take a quarter of the memory of records, and decode as fast as records are copied.

    Single rows have two generations. When the young one is full it becomes the old one, and what
    has not been used since the time before is dropped. A large group that is read through an
    index is compressed. When groups outgrow their share so are the other large ones, and if that
    is not enough the longest unused are dropped.
    """

    def __init__(self, source: Source, capacity: int) -> None:
        self._source, self._capacity = source, capacity
        self._young: dict[Address, bytes | None] = {}
        self._old: dict[Address, bytes | None] = {}
        self._young_weight = 0
        self.groups: dict[Bucket, Group] = {}
        self.grouped_kinds: set[str] = set()  # no row of another kind is in a group
        self._budget = MemoryBudget()
        self._loaded: list[Group] = []  # in this batch
        self.batch = 0

    def __del__(self) -> None:
        """A worker drops its cache after any failure, and cannot wait for the cycle collector."""
        for group in self.groups.values():
            group.release()

    def body(self, address: Address) -> bytes | None:
        if address[0] in self.grouped_kinds and (group := self.groups.get(address[:4])):
            group.used = self.batch
            return group.bodies().get(address[4])
        if (body := self._young.get(address, _UNKNOWN)) is _UNKNOWN:
            self.prefetch([address])
            return self.body(address)
        return body

    def group(self, bucket: Bucket) -> Group:
        if bucket not in self.groups:
            self.prefetch_groups([bucket])
        group = self.groups[bucket]
        group.used = self.batch
        return group

    def prefetch(self, addresses: Iterable[Address]) -> None:
        missing, young, old = set(), self._young, self._old
        for address in addresses:
            if address in young:
                continue
            if address in old:
                self._hold(address, old.pop(address))
            elif address[0] in self.grouped_kinds and (group := self.groups.get(address[:4])):
                group.used = self.batch
            else:
                missing.add(address)
        if missing:
            found = self._source.load(missing)
            for address in missing:
                self._hold(address, found.get(address))

    def prefetch_groups(self, buckets: Iterable[Bucket]) -> None:
        missing = set()
        for bucket in buckets:
            if (group := self.groups.get(bucket)) is not None:
                group.used = self.batch
            else:
                missing.add(bucket)
        if missing:
            found = self._source.scan(missing)
            for bucket in missing:
                if bucket in self.groups:  # another lane loaded it while this one waited
                    continue
                group = self.groups[bucket] = Group(found.get(bucket, {}), self._budget)
                group.used = self.batch
                self.grouped_kinds.add(bucket[0])
                self._loaded.append(group)

    def store(self, rows: Iterable[Row]) -> list[Row]:
        """Returns them, less those that are known to be like that already."""
        changed, young, old, groups = [], self._young, self._old, self.groups
        for row in rows:
            address, body = row.address, row.body
            if address[0] in self.grouped_kinds and (group := groups.get(address[:4])):
                before = group.store(address[4], body)
                young.pop(address, None)
                old.pop(address, None)
            elif (before := young.get(address, _UNKNOWN)) is _UNKNOWN:
                before = old.pop(address, _UNKNOWN)
                self._hold(address, body)
            else:
                young[address] = body
                self._young_weight += len(body or b"") - len(before or b"")
            if before != body:
                changed.append(row)
        return changed

    def end_batch(self) -> None:
        """Nothing is dropped at any other time."""
        for group in self._loaded:
            if group.indexes and group.unpacked > _WORTH_PACKING:
                group.pack()
        self._loaded.clear()
        if self._young_weight > self._capacity * _BUDGET_FOR_ROWS // 2:
            self._old, self._young, self._young_weight = self._young, {}, 0
        if self._budget.total > self._capacity * _BUDGET_FOR_GROUPS:
            self._shrink_groups(self._capacity * _BUDGET_FOR_GROUPS)
        self.batch += 1

    def _hold(self, address: Address, body: bytes | None) -> None:
        self._young[address] = body
        self._young_weight += _SINGLE_ROW_BYTES + len(body or b"")

    def _shrink_groups(self, limit: int) -> None:
        """To some way below the limit, so that this is not done again for a while."""
        large = (group for group in self.groups.values() if group.unpacked > _WORTH_PACKING)
        for group in sorted(large, key=attrgetter("unpacked"), reverse=True):
            group.pack()
            if self._budget.total <= limit * 0.85:
                break
        if self._budget.total > limit * 0.97:
            for bucket in sorted(self.groups, key=lambda bucket: self.groups[bucket].used):
                self.groups.pop(bucket).release()
                if self._budget.total <= limit * 0.92:
                    break
