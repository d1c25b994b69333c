"""Postgres as it will be once the commits under way are stored, so that deciding need not wait."""

from collections import deque
from collections.abc import Awaitable, Callable, Collection

from habitus.memory.kernel.tables import Address, Bucket, Row, Source
from habitus.schemas.lanes import Lane
from habitus.storage.bridge import wait_for
from habitus.storage.journal import Journal, Seen


class _Layer:
    def __init__(self, rows: list[Row], seen: list[Seen]) -> None:
        self.bodies = {row.address: row.body for row in rows}
        self.fingerprints = {one[0] for one in seen}


class Overlay:
    """A read takes the layers before it asks Postgres, so it is right whichever commits it sees."""

    def __init__(
        self, source: Source, journal: Journal, stored: Callable[[], Awaitable[None]]
    ) -> None:
        """`stored` returns once there is no layer left, and raises if that will never be."""
        self._source, self._journal, self._stored = source, journal, stored
        self._layers: deque[_Layer] = deque()

    def cover(self, rows: list[Row], seen: list[Seen]) -> None:
        self._layers.append(_Layer(rows, seen))

    def drop_oldest(self) -> None:
        self._layers.popleft()

    async def already_seen(self, fingerprints: list[bytes]) -> set[bytes]:
        layers = list(self._layers)
        known = await self._journal.already_seen(fingerprints)
        return known.union(*(layer.fingerprints.intersection(fingerprints) for layer in layers))

    def load(self, addresses: Collection[Address]) -> dict[Address, bytes]:
        layers = list(self._layers)
        found = self._source.load(addresses)
        for layer in layers:
            for address in layer.bodies.keys() & addresses:
                if (body := layer.bodies[address]) is None:
                    found.pop(address, None)
                else:
                    found[address] = body
        return found

    def scan(self, buckets: Collection[Bucket]) -> dict[Bucket, dict[str, bytes]]:
        layers, wanted = list(self._layers), set(buckets)
        found = self._source.scan(buckets)
        for layer in layers:
            for address, body in layer.bodies.items():
                if (bucket := address[:4]) not in wanted:
                    continue
                if body is None:
                    found.get(bucket, {}).pop(address[4], None)
                else:
                    found.setdefault(bucket, {})[address[4]] = body
        return found

    def due(
        self, lane: Lane, tenant: str | None, now: int, limit: int
    ) -> list[tuple[int, Address]]:
        wait_for(self._stored())
        return self._source.due(lane, tenant, now, limit)

    def walk(
        self, lane: Lane, start: Address, one_owner: bool, text: str, limit: int
    ) -> list[tuple[Address, bool]]:
        wait_for(self._stored())
        return self._source.walk(lane, start, one_owner, text, limit)
