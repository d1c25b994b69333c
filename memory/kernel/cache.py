"""Committed rows, as the bytes that the `Source` holds, within a bound on memory."""

from collections.abc import Iterable
from operator import attrgetter

from habitus.memory.kernel.groups import Group, Scales
from habitus.memory.kernel.tables import Address, Bucket, Source

# The bytes allowed for each unit of capacity.
_FOR_SINGLE_ROWS, _FOR_GROUPS = 200, 2200
_A_SINGLE_ROW = 300  # what Python spends on its address and its place in a dict
_WORTH_PACKING = 4096
_UNKNOWN = b""  # no body is empty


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
        self._scales = Scales()
        self._loaded: list[Group] = []  # in this batch
        self.batch = 0

    def __del__(self) -> None:
        """A worker drops its cache after any failure, and cannot wait for the cycle collector."""
        for group in self.groups.values():
            group.release()

    def body(self, address: Address) -> bytes | None:
        group = self.groups.get(address[:4])
        if group is not None:
            group.used = self.batch
            return group.bodies().get(address[4])
        if address not in self._young:
            self.prefetch([address])
        return self._young[address]

    def group(self, bucket: Bucket) -> Group:
        if bucket not in self.groups:
            self.prefetch_groups([bucket])
        group = self.groups[bucket]
        group.used = self.batch
        return group

    def prefetch(self, addresses: Iterable[Address]) -> None:
        missing = set()
        for address in addresses:
            if address in self._young:
                continue
            if address in self._old:
                self._hold(address, self._old.pop(address))
            elif (group := self.groups.get(address[:4])) is not None:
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
                group = self.groups[bucket] = Group(found.get(bucket, {}), self._scales)
                group.used = self.batch
                self._loaded.append(group)

    def store(self, address: Address, body: bytes | None) -> bool:
        """False if the row is known to be like that already."""
        before = self._young.pop(address, _UNKNOWN)
        if before is _UNKNOWN:
            before = self._old.pop(address, _UNKNOWN)
        else:
            self._young_weight -= _A_SINGLE_ROW + len(before or b"")
        group = self.groups.get(address[:4])
        if group is not None:
            return group.store(address[4], body)
        self._hold(address, body)
        return before != body

    def end_batch(self) -> None:
        """Nothing is dropped at any other time."""
        for group in self._loaded:
            if group.indexes and group.unpacked > _WORTH_PACKING:
                group.pack()
        self._loaded.clear()
        if self._young_weight > self._capacity * _FOR_SINGLE_ROWS // 2:
            self._old, self._young, self._young_weight = self._young, {}, 0
        if self._scales.total > self._capacity * _FOR_GROUPS:
            self._shrink_groups(self._capacity * _FOR_GROUPS)
        self.batch += 1

    def _hold(self, address: Address, body: bytes | None) -> None:
        self._young[address] = body
        self._young_weight += _A_SINGLE_ROW + len(body or b"")

    def _shrink_groups(self, limit: int) -> None:
        """To some way below the limit, so that this is not done again for a while."""
        large = (group for group in self.groups.values() if group.unpacked > _WORTH_PACKING)
        for group in sorted(large, key=attrgetter("unpacked"), reverse=True):
            group.pack()
            if self._scales.total <= limit * 0.85:
                break
        if self._scales.total > limit * 0.97:
            for bucket in sorted(self.groups, key=lambda bucket: self.groups[bucket].used):
                self.groups.pop(bucket).release()
                if self._scales.total <= limit * 0.92:
                    break
