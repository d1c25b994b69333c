"""The whole of habitus in one process, with no services and no clock."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

import orjson

from habitus.agents.topology import new_core
from habitus.memory.kernel.context import Effects, Reader, View
from habitus.memory.kernel.messages import Envelope
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Address, Bucket, Lane, R, Row, Table, encode, short
from habitus.schemas.dead_letters import dead_letter, with_original
from habitus.schemas.decode import decode_event
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import Refusal
from habitus.schemas.policy import Policy

T = TypeVar("T")
_EVENTS_A_COMMIT = 500
_USERS, _ROLES = Lane("user", 0), Lane("role", 0)


class MemorySource:
    """Rows as Postgres would hold them."""

    def __init__(self) -> None:
        self.buckets: dict[Bucket, dict[str, bytes]] = {}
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

    def store(self, rows: Iterable[Row]) -> None:
        for address, lane, body, due in rows:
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


class Simulator:
    """Events in, outputs out. All that an event causes has happened before the next is read."""

    def __init__(self, policy: Policy | None = None, *, cache_rows: int = 100_000) -> None:
        self.policy = policy or Policy()
        self.source = MemorySource()
        self._core = new_core(State(self.source, cache_rows), self.policy)
        self._seen: set[tuple[str, str, str]] = set()
        self._time = self._line = 0

    def send(self, event: Json) -> list[Json]:
        return self.feed(orjson.dumps(event), self._line + 1)

    def feed(self, raw: bytes, line: int) -> list[Json]:
        """One event as JSON text. A bad one comes back as a dead letter."""
        self._line = line
        if not raw.strip():
            return []
        try:
            event = decode_event(raw, self.policy, time=self._time)
            self._time = event.time
            return self.apply(event)
        except Refusal as refusal:
            return [self._dead_letter(refusal, raw)]

    def apply(self, event: Event) -> list[Json]:
        """One decoded event. Raises `Refusal` for a bad one."""
        identity = (event.tenant, event.user_id, event.id)
        if identity in self._seen:
            return []
        lane = Lane(event.home[0], 0)
        effects = self._core.apply(lane, event)
        self._seen.add(identity)
        outputs = self._follow(lane, effects)
        if len(self._seen) % _EVENTS_A_COMMIT == 0:
            self._commit()
        return outputs

    def forget(self) -> None:
        """Drop the cache, as a restart would. No answer may change."""
        self._commit()
        self._core = new_core(State(self.source), self.policy)

    def read(self, tenant: str, query: Callable[[Reader], T]) -> T:
        self._commit()
        return query(_Reader(self.source, self.policy, tenant))

    def rows(self) -> dict[Bucket, dict[str, bytes]]:
        """All state, as Postgres would hold it."""
        self._commit()
        return self.source.buckets

    def _commit(self) -> None:
        self.source.store(self._core.state.take_changes())

    def _follow(self, lane: Lane, effects: Effects) -> list[Json]:
        outputs = _detached(effects.outputs)
        post: deque[tuple[Lane, Envelope]] = deque((lane, mail) for mail in effects.messages)
        while post:
            sender, mail = post.popleft()
            lane = _ROLES if mail.to in ("role", "role_lane") else _USERS
            lane = sender if mail.to == "this_lane" else lane
            try:
                effects = self._core.deliver(lane, mail)
            except Refusal as refusal:
                outputs.append(self._dead_letter(refusal, encode(mail)) | {"caused_by": mail.root})
                continue
            outputs += _detached(effects.outputs)
            post.extend((lane, further) for further in effects.messages)
        return outputs

    def _dead_letter(self, refusal: Refusal, raw: bytes) -> Json:
        return with_original(dead_letter(refusal, raw, {"line": self._line}, self._time), raw)


def _detached(outputs: list[Json]) -> list[Json]:
    """Outputs as they would come off the wire, sharing nothing with the state."""
    return orjson.loads(orjson.dumps(outputs)) if outputs else []


class _Reader:
    def __init__(self, source: MemorySource, policy: Policy, tenant: str) -> None:
        self._source, self._policy, self._tenant = source, policy, tenant
        self._state = State(source)

    def view(self, owner: str) -> View:
        return View(self._state, self._policy, _USERS, self._tenant, owner)

    def rows(
        self,
        table: Table[R],
        *,
        owner: str | None = None,
        group: str | None = None,
        key: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[tuple[str, R]]:
        found = sorted(
            (bucket, stored_key, body)
            for bucket, bodies in self._buckets(table)
            if owner in (None, bucket[2]) and (group is None or short(group) == bucket[3])
            for stored_key, body in bodies.items()
            if key is None or short(key) == stored_key
        )
        return [(bucket[2], table.decode(body)) for bucket, _, body in found[offset:][:limit]]

    def counts(self, table: Table[Any]) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for bucket, bodies in self._buckets(table):
            counts[bucket[2]] += len(bodies)
        return dict(sorted(counts.items()))

    def _buckets(self, table: Table[Any]) -> list[tuple[Bucket, dict[str, bytes]]]:
        wanted = (table.kind, self._tenant)
        return [item for item in self._source.buckets.items() if item[0][:2] == wanted]
