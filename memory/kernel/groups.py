"""A whole group of rows in the cache, and the indexes computed from it."""

import zlib
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import msgspec

# What Python spends beside the bodies themselves, in bytes.
_A_GROUP, _A_ROW = 380, 130

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(dict[str, bytes]).decode


class Index(Protocol):
    """Something computed from a whole group, and kept up to date by `put`."""

    def update(self, key: str, record: Any) -> None:
        """`record` is None if it was deleted."""


class LazyIndex:
    """An index that decodes only the rows that it comes to need, and `charge`s for them."""

    __slots__ = ()

    def start_from(self, group: "Group") -> None:
        """A row's body in `group` holds until `update` is first called with its key."""
        raise NotImplementedError


X = TypeVar("X", bound=Index)


@dataclass(slots=True)
class Scales:
    """About how many bytes all of a cache's groups take."""

    total: int = 0


class Group:
    """`bodies` are as committed. `keys` and `indexes` also follow the uncommitted changes."""

    __slots__ = ("_bodies", "_packed", "_scales", "indexes", "keys", "unpacked", "used", "weight")

    def __init__(self, bodies: dict[str, bytes], scales: Scales) -> None:
        self.keys: list[str] | None = None
        self.indexes: dict[object, Any] = {}
        self.used = 0  # the last batch that used it
        self.weight = self.unpacked = 0  # in bytes: all of it, and the part that packing frees
        self._scales, self._packed = scales, b""
        self._bodies: dict[str, bytes] | None = None
        self._hold(bodies)
        self.charge(_A_GROUP)

    def bodies(self) -> dict[str, bytes]:
        bodies = self._bodies
        return self._hold(_unpack(zlib.decompress(self._packed))) if bodies is None else bodies

    def store(self, key: str, body: bytes | None) -> bool:
        """False if that changes nothing."""
        bodies = self.bodies()
        before = bodies.get(key)
        if before == body:
            return False
        growth = 0 if before is None else -_A_ROW - len(before)
        if body is None:
            del bodies[key]
        else:
            bodies[key] = body
            growth += _A_ROW + len(body)
        self.unpacked += growth
        self.charge(growth - len(self._packed))
        self._packed = b""
        return True

    def pack(self) -> None:
        """Compress the bodies until they are next read. The indexes stay as they are."""
        if not self._packed:
            self._packed = zlib.compress(_pack(self._bodies), 1)
            self.charge(len(self._packed))
        self.charge(-self.unpacked)
        self._bodies, self.unpacked = None, 0

    def charge(self, size: int) -> None:
        self.weight += size
        self._scales.total += size

    def release(self) -> None:
        self.charge(-self.weight)
        self.indexes.clear()  # a lazy index points back here

    def _hold(self, bodies: dict[str, bytes]) -> dict[str, bytes]:
        self._bodies = dict(bodies)
        self.unpacked = _A_ROW * len(bodies) + sum(map(len, bodies.values()))
        self.charge(self.unpacked)
        return self._bodies
