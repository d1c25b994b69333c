"""Kafka's compression codecs, as streams. aiokafka's own inflate a batch whole, however large."""

import gzip
import io
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cramjam
import lz4.frame

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PIECE_BYTES = 256 * 1024
_GZIP, _SNAPPY, _LZ4, _ZSTD = 1, 2, 3, 4
_FILES: dict[int, Callable[[io.BytesIO], Any]] = {
    _GZIP: gzip.open,
    _LZ4: lz4.frame.open,
    _ZSTD: zstd.open,
}
_XERIAL, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\x00", 16  # Java's framing; librdkafka has none


def inflated(codec: int, packed: bytes) -> Iterator[bytes]:
    """Piece by piece. Each library has errors of its own for what is damaged."""
    if codec == _SNAPPY:  # it shrinks nothing to less than a 22nd
        for block in _snappy_blocks(packed):
            yield bytes(cramjam.snappy.decompress_raw(block))
    elif codec:
        with _FILES[codec](io.BytesIO(packed)) as file:
            yield from iter(partial(file.read1, _PIECE_BYTES), b"")
    else:
        yield packed


def _snappy_blocks(packed: bytes) -> Iterator[bytes]:
    if not packed.startswith(_XERIAL):
        yield packed
        return
    stream = io.BytesIO(packed)
    stream.seek(_XERIAL_HEADER_BYTES)
    while size := stream.read(4):
        yield stream.read(int.from_bytes(size))
