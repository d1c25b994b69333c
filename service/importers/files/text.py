"""Opens a path or standard input as a stream of UTF-8, however it was packed or encoded."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, cast

from pydantic import PositiveInt

from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import FromEnvironment, from_environment

_CHUNK = 1 << 16
_SAMPLE = 256
_GZIP = b"\x1f\x8b\x08"
_GZIP_BEST_RATIO = 1032
# Only a byte or a phrase repeated without end packs this well.
_BOMB_RATIO, _BOMB_FROM = 250, 64 << 20
_ARCHIVES = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
    b"PAR1": "a Parquet file",
}
_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([\w.-]+)""")
_WESTERN = re.compile(r"utf|ascii|iso8859-1$")


class FileSettings(FromEnvironment):
    max_unpacked_bytes: PositiveInt = 1 << 30

    def limit(self, packed: int) -> int:
        """How far this many packed bytes may unpack. A user who sets the limit means it."""
        if self.model_fields_set:
            return self.max_unpacked_bytes
        return min(self.max_unpacked_bytes, max(_BOMB_FROM, packed * _BOMB_RATIO))


def label(path: str) -> str:
    """What messages call the file."""
    return "standard input" if path == "-" else path


@contextmanager
def open_utf8(path: str) -> Iterator[io.BufferedReader]:
    """The file's text as valid UTF-8, with no BOM and with lines that end in LF or CRLF.

    `-` is standard input. A line can be read as soon as it arrives, so a pipe may stay open.
    """
    with _open(path) as source:
        head, chunks = _peek(_read(source), len(_GZIP))
        if head.startswith(_GZIP):
            settings = from_environment(FileSettings)
            if path != "-":
                _check_unpacked_size(path, settings)
            chunks = _unpack(chunks, path, settings)
        yield _stream(_to_utf8(chunks, path))


def _open(path: str) -> AbstractContextManager[io.BufferedReader]:
    if path == "-":
        return nullcontext(cast(io.BufferedReader, sys.stdin.buffer))
    try:
        return Path(path).open("rb")
    except IsADirectoryError:
        raise HabitusError(f"{path} is a directory: name a file") from None
    except OSError as error:
        raise HabitusError(f"cannot read {path}: {error.strerror}") from None


def _read(source: io.BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: source.read1(_CHUNK), b"")


def _peek(chunks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """At least `size` bytes or one line, and all the chunks again."""
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= size or b"\n" in head:
            break
    return head, chain([head], chunks)


def _check_unpacked_size(path: str, settings: FileSettings) -> None:
    """Unpacking is far cheaper than parsing, so a dry run refuses a bomb before it fills memory."""
    if Path(path).is_file() and Path(path).stat().st_size * _GZIP_BEST_RATIO > settings.limit(0):
        with _open(path) as source:
            for _ in _unpack(_read(source), path, settings):
                pass


def _unpack(chunks: Iterator[bytes], path: str, settings: FileSettings) -> Iterator[bytes]:
    packed, size = _Chunks(chunks), 0
    try:
        for chunk in _read(gzip.GzipFile(fileobj=packed)):
            size += len(chunk)
            if size > (limit := settings.limit(packed.given)):
                rate = (
                    f" from its first {packed.given:,}"
                    if limit < settings.max_unpacked_bytes
                    else ""
                )
                raise HabitusError(
                    f"{label(path)} unpacks to more than the limit of {limit:,} bytes{rate}: "
                    "set HABITUS_MAX_UNPACKED_BYTES if you trust it"
                )
            yield chunk
    except EOFError:
        raise HabitusError(f"{label(path)}: the gzip data is cut short") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise HabitusError(f"{label(path)}: the gzip data is damaged: {error}") from None


def _to_utf8(chunks: Iterator[bytes], path: str) -> Iterator[bytes]:
    head, chunks = _peek(chunks, _SAMPLE)
    for magic, kind in _ARCHIVES.items():
        if head.startswith(magic):
            raise HabitusError(f"{label(path)} is {kind}: save it as text, gzipped or not")
    if wide := _wide_encoding(head):
        chunks = (text.encode() for text in codecs.iterdecode(chunks, wide, "replace"))
    else:
        fallback = _fallback_encoding(head)
        chunks = (_repair(block, fallback) for block in _whole_lines(chunks))
    head, chunks = _peek(chunks, _CHUNK)
    next(chunks)
    old_mac = b"\n" not in head and b"\r" in head[:-1]
    for chunk in chain([head.removeprefix(codecs.BOM_UTF8)], chunks):
        yield chunk.replace(b"\r", b"\n") if old_mac else chunk


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, by a BOM or by where the zero bytes fall."""
    # Two stray bytes can look like a BOM, but wide text always has zeros, if only in its newlines.
    if b"\0" not in head:
        return None
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        text = head[:_SAMPLE].decode(encoding, "replace")
        plain = sum(" " <= char <= "~" or char in "\t\r\n" for char in text)
        if text.startswith("\ufeff") or plain * 2 > len(text):
            return encoding
    return None


def _fallback_encoding(head: bytes) -> str:
    """How to read a line that is not UTF-8: as an XML declaration says, else as Windows-1252."""
    if declared := _XML_ENCODING.match(head):
        try:
            name = codecs.lookup(declared[1].decode()).name
            b"<".decode(name, "replace")
        except (LookupError, ValueError):
            return "cp1252"
        if not _WESTERN.match(name):
            return name
    return "cp1252"


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Blocks that end with a line or, in a very long line, between two characters."""
    held = b""
    for chunk in chunks:
        held += chunk
        cut = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
        if not cut and len(held) > _CHUNK:
            starts = (at for at in range(1, 5) if not 0x80 <= held[-at] < 0xC0)
            cut = len(held) - next(starts, 0)
        if cut:
            yield held[:cut]
            held = held[cut:]
    yield held


def _repair(block: bytes, fallback: str) -> bytes:
    """Each line is judged alone, so bad bytes in one cannot change how another is read."""
    try:
        block.decode()
    except UnicodeDecodeError:
        lines = block.splitlines(keepends=True)
        if len(lines) == 1:
            return block.decode(fallback, "replace").encode()
        return b"".join(_repair(line, fallback) for line in lines)
    return block


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._held = memoryview(b"")
        self.given = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        held = self._held or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(held))
        buffer[:size], self._held = held[:size], held[size:]
        self.given += size
        return size


def _stream(chunks: Iterable[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(chunks), _CHUNK)
