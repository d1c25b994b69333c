"""A server's own copies of groups, with the indexes that matching builds from them."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from habitus.memory.kernel.cache import Group, LazyIndex, MemoryBudget, X
from habitus.memory.kernel.tables import Bucket, Table

_split_rows = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass(slots=True)
class Copy:
    """One group at one version. No version ever stands for other rows."""

    version: bytes
    group: Group
    counted: int = 0  # its weight when the cache last looked; compiling rules adds to it


class Copies:
    """Some of one user's groups, as the core's matching reads them."""

    def __init__(self, copies: dict[tuple[str, str], Copy]) -> None:
        self._copies = copies

    def index(self, table: Table[Any], build: Callable[[], X], group: str = "") -> X:
        rows = self._copies[table.kind, group].group
        found: X | None = rows.indexes.get(build)
        if found is None:
            found = build()
            if isinstance(found, LazyIndex):
                found.start_from(rows)
            else:
                for key, body in rows.bodies().items():
                    found.update(key, table.decode(body))
            rows.indexes[build] = found
        return found


class CopyCache:
    """The copies used most lately, up to about `room` bytes."""

    def __init__(self, room: int) -> None:
        self._copies: OrderedDict[Bucket, Copy] = OrderedDict()
        self._room = room

    def get(self, bucket: Bucket) -> Copy | None:
        copy = self._copies.get(bucket)
        if copy is not None:
            self._count(bucket, copy)
        return copy

    def keep(self, bucket: Bucket, version: bytes, text: bytes) -> Copy:
        """The same rows under a new version, as after an expiry in Redis, keep their indexes."""
        bodies = {key: bytes(body) for key, body in _split_rows(text).items()}
        copy = self._copies.get(bucket)
        if copy is not None and copy.group.bodies() == bodies:
            copy.version = version
        else:
            self._drop(bucket)
            copy = self._copies[bucket] = Copy(version, Group(bodies, MemoryBudget()))
        self._count(bucket, copy)
        return copy

    def _count(self, bucket: Bucket, copy: Copy) -> None:
        self._copies.move_to_end(bucket)
        self._room -= copy.group.weight - copy.counted
        copy.counted = copy.group.weight
        while self._room < 0:
            self._drop(next(iter(self._copies)))

    def _drop(self, bucket: Bucket) -> None:
        if copy := self._copies.pop(bucket, None):
            self._room += copy.counted
            copy.group.release()
