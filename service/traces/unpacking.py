"""Each compression that an exporter may be set to, unpacked no further than a limit."""

import mmap
from collections.abc import Callable
from typing import Any

import cramjam

from habitus.schemas.errors import Refusal

_MOST_MEMBERS = 1000
_GZIP_MEMBER, _SNAPPY_FRAMES = b"\x1f\x8b\x08", b"\xff\x06\0\0sNaPpY"
_NO_ROOM = ("failed to write whole buffer", "output buffer")  # cramjam has one class of error


def _gzip(packed: bytes, room: Any) -> int:
    if packed.count(_GZIP_MEMBER) > _MOST_MEMBERS:  # each costs time, even if it is empty
        raise Refusal("too_large", f"gzip data may have {_MOST_MEMBERS:,} members")
    return cramjam.gzip.decompress_into(packed, room)


def _snappy(packed: bytes, room: Any) -> int:
    """The Collector has meant both forms by this name."""
    if packed.startswith(_SNAPPY_FRAMES):
        return cramjam.snappy.decompress_into(packed, room)
    return cramjam.snappy.decompress_raw_into(packed, room)


CODECS: dict[str, Callable[[bytes, Any], int]] = {
    "gzip": _gzip,
    "deflate": cramjam.zlib.decompress_into,
    "zlib": cramjam.zlib.decompress_into,
    "zstd": cramjam.zstd.decompress_into,
    "snappy": _snappy,
    "x-snappy-framed": _snappy,
    "lz4": cramjam.lz4.decompress_into,
}


def unpack(packed: bytes, encoding: str, most: int) -> bytes:
    if encoding not in CODECS or not packed:
        return packed
    with mmap.mmap(-1, most) as room:  # it takes memory only where it is written to
        try:
            return room[: CODECS[encoding](packed, room)]
        except cramjam.DecompressionError as error:
            if any(words in str(error) for words in _NO_ROOM):
                raise Refusal("too_large", f"a request may unpack to {most} bytes") from None
            raise Refusal("malformed", f"the body is not {encoding}, or is cut short") from None
