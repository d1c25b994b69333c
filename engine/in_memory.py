"""A state store that keeps its rows in dicts, as the other stores would hold them."""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import islice, takewhile
from typing import Any

from msgspec.structs import astuple

from habitus.engine.interfaces import Commit
from habitus.engine.reader import Descent, Selection
from habitus.memory.kernel.tables import UNDATED, Address, Bucket, Lane, Row
from habitus.memory.rules.records import OPT_OUTS


class InMemoryStore:
    def __init__(self) -> None:
        self.buckets: dict[Bucket, dict[str, bytes]] = {}
        self.seen: set[bytes] = set()
        self._lanes: dict[Bucket, Lane] = {}
        self._due_at: dict[Address, int] = {}
        # Both in order. A kind's addresses are listed from its first walk on.
        self._due: defaultdict[tuple[Lane, str], list[tuple[int, Address]]] = defaultdict(list)
        self._addresses: dict[str, list[Address]] = {}

    def load(self, addresses: Collection[Address]) -> dict[Address, bytes]:
        return {a: body for a in addresses if (body := self.buckets.get(a[:4], {}).get(a[4]))}

    def scan(self, buckets: Collection[Bucket]) -> dict[Bucket, dict[str, bytes]]:
        return {bucket: self.buckets.get(bucket, {}) for bucket in buckets}

    def due(
        self, lane: Lane, tenant: str | None, now: int, limit: int
    ) -> list[tuple[int, Address]]:
        tenants = [t for home, t in self._due if home == lane] if tenant is None else [tenant]
        rows = heapq.merge(*(self._due.get((lane, one), ()) for one in tenants))
        return list(islice(takewhile(lambda row: row[0] <= now, rows), limit))

    def walk(
        self, lane: Lane, start: Address, one_owner: bool, text: str, limit: int
    ) -> list[tuple[Address, bool]]:
        kind, shared, wanted = start[0], 3 if one_owner else 2, text.encode()
        if kind not in self._addresses:
            buckets = (item for item in self.buckets.items() if item[0][0] == kind)
            self._addresses[kind] = sorted((*b, key) for b, bodies in buckets for key in bodies)
        addresses = self._addresses[kind]
        onward = map(addresses.__getitem__, range(bisect_left(addresses, start), len(addresses)))
        within = takewhile(lambda address: address[:shared] == start[:shared], onward)
        found = islice((a for a in within if self._lanes.get(a[:4]) == lane), limit)
        return [(address, wanted in self.buckets[address[:4]][address[4]]) for address in found]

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

    def descend(self, wanted: Descent) -> list[tuple[str, bytes | str]]:
        found = (
            (key, bucket[2], body)
            for bucket, bodies in self._buckets_of(wanted.kind, wanted.tenant)
            if wanted.owner in (None, bucket[2])
            for key, body in bodies.items()
            if wanted.first <= key < wanted.before
            if all((text.encode() in body) == has for text, has in wanted.holding.items())
            if not (whole := bucket[2] + body.decode()).isascii() or wanted.folded in whole.lower()
        )
        return [(owner, body) for _, owner, body in heapq.nlargest(wanted.limit, found)]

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
            listed = self._addresses.get(address[0])
            if listed is not None and (address[4] in bucket) == (body is None):
                _toggle(listed, address)
            if body is not None:
                if not bucket:
                    self._lanes[address[:4]] = lane
                bucket[address[4]] = body
            else:
                bucket.pop(address[4], None)
                if not bucket:
                    del self.buckets[address[:4]]
                    self._lanes.pop(address[:4], None)
            if due is None and body is not None and address[0] == OPT_OUTS.kind:
                due = UNDATED
            if due != self._due_at.get(address):
                self._reschedule(address, lane, due)

    def _reschedule(self, address: Address, lane: Lane, due: int | None) -> None:
        if (before := self._due_at.pop(address, None)) is not None:
            _toggle(self._due[lane, address[1]], (before, address))
        if due is not None:
            self._due_at[address] = due
            _toggle(self._due[lane, address[1]], (due, address))

    def _buckets_of(self, kind: str, tenant: str) -> list[tuple[Bucket, dict[str, bytes]]]:
        return [item for item in self.buckets.items() if item[0][:2] == (kind, tenant)]


def _toggle(in_order: list[Any], item: tuple[Any, ...]) -> None:
    """Put it in its place or, if it is there, take it out."""
    place = bisect_left(in_order, item)
    if in_order[place : place + 1] == [item]:
        del in_order[place]
    else:
        in_order.insert(place, item)
