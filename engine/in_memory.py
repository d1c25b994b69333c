"""A state store that keeps its rows in dicts, as the other stores would hold them."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import astuple

from habitus.engine.interfaces import Commit
from habitus.engine.reader import Selection
from habitus.memory.kernel.tables import Address, Bucket, Lane, Row


class InMemoryStore:
    def __init__(self) -> None:
        self.buckets: dict[Bucket, dict[str, bytes]] = {}
        self.seen: set[bytes] = set()
        self._due: defaultdict[Lane, dict[Address, int]] = defaultdict(dict)
        self._lanes: dict[Bucket, Lane] = {}

    def load(self, addresses: Collection[Address]) -> dict[Address, bytes]:
        return {a: body for a in addresses if (body := self.buckets.get(a[:4], {}).get(a[4]))}

    def scan(self, buckets: Collection[Bucket]) -> dict[Bucket, dict[str, bytes]]:
        return {bucket: self.buckets.get(bucket, {}) for bucket in buckets}

    def due(
        self, lane: Lane, tenant: str | None, now: int, limit: int
    ) -> list[tuple[int, Address]]:
        rows = self._due[lane].items()
        found = ((due, a) for a, due in rows if due <= now and tenant in (None, a[1]))
        return heapq.nsmallest(limit, found)

    def walk(
        self, lane: Lane, start: Address, one_owner: bool, text: str, limit: int
    ) -> list[tuple[Address, bool]]:
        shared, wanted = 3 if one_owner else 2, text.encode()
        found = (
            ((*bucket, key), wanted in body)
            for bucket, bodies in self.buckets.items()
            if bucket[:shared] == start[:shared] and self._lanes.get(bucket) == lane
            for key, body in bodies.items()
        )
        return heapq.nsmallest(limit, (row for row in found if row[0] >= start))

    def select(self, wanted: Selection) -> list[tuple[str, bytes | str]]:
        owner, group, key = map(wanted.where.get, ("owner", "grp", "key"))
        found = sorted(
            (bucket, stored_key, body)
            for bucket, bodies in self._buckets_of(wanted.kind, wanted.tenant)
            if owner in (None, bucket[2]) and group in (None, bucket[3])
            for stored_key, body in bodies.items()
            if key in (None, stored_key)
        )
        return [(bucket[2], body) for bucket, _, body in found[wanted.offset :][: wanted.limit]]

    def count_by_owner(self, kind: str, tenant: str) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for bucket, bodies in self._buckets_of(kind, tenant):
            counts[bucket[2]] += len(bodies)
        return dict(sorted(counts.items()))

    def already_seen(self, fingerprints: list[bytes]) -> set[bytes]:
        return self.seen.intersection(fingerprints)

    def commit(self, commit: Commit) -> None:
        self.store(commit.rows)
        self.seen.update([seen[0] for seen in commit.seen])

    def store(self, rows: Iterable[Row]) -> None:
        for address, lane, body, due in map(astuple, rows):
            bucket = self.buckets.setdefault(address[:4], {})
            if body is not None:
                if not bucket:
                    self._lanes[address[:4]] = lane
                bucket[address[4]] = body
            else:
                bucket.pop(address[4], None)
                if not bucket:
                    del self.buckets[address[:4]]
                    self._lanes.pop(address[:4], None)
            if due is None:
                self._due[lane].pop(address, None)
            else:
                self._due[lane][address] = due

    def _buckets_of(self, kind: str, tenant: str) -> list[tuple[Bucket, dict[str, bytes]]]:
        return [item for item in self.buckets.items() if item[0][:2] == (kind, tenant)]
