"""A server's own copies of mirrored groups, with the indexes that matching builds from them."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import msgspec

from habitus.memory.kernel.state import X
from habitus.memory.kernel.tables import Bucket, Table

_split_rows = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Copy:
    """One group at one version."""

    __slots__ = ("indexes", "size", "text", "version")

    def __init__(self, version: int, text: bytes) -> None:
        self.version, self.text = version, text
        self.size = 1 + len(_split_rows(text))
        self.indexes: dict[object, Any] = {}


class Copies:
    """Some of one user's groups, as the core's matching reads them."""

    def __init__(self, copies: dict[tuple[str, str], Copy]) -> None:
        self._copies = copies

    def index(self, table: Table[Any], build: Callable[[], X], group: str = "") -> X:
        copy = self._copies[table.kind, group]
        found: X | None = copy.indexes.get(build)
        if found is None:
            found = build()
            for key, body in _split_rows(copy.text).items():
                found.update(key, table.decode(body))
            copy.indexes[build] = found
        return found


class CopyCache:
    """The copies used most lately, up to a number of rows."""

    def __init__(self, rows: int) -> None:
        self._copies: OrderedDict[Bucket, Copy] = OrderedDict()
        self._room = rows

    def get(self, bucket: Bucket) -> Copy | None:
        copy = self._copies.get(bucket)
        if copy is not None:
            self._copies.move_to_end(bucket)
        return copy

    def keep(self, bucket: Bucket, version: int, text: bytes) -> Copy:
        """The same rows under a new version, as after an expiry in Redis, keep their indexes."""
        before = self._copies.pop(bucket, None)
        if before is not None:
            self._room += before.size
        copy = before if before is not None and before.text == text else Copy(version, text)
        copy.version = version
        self._copies[bucket] = copy
        self._room -= copy.size
        while self._room < 0:
            self._room += self._copies.popitem(last=False)[1].size
        return copy
