"""Opens a path or standard input as a stream of UTF-8, however it was packed or encoded."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, cast

import chardet
from pydantic import PositiveInt

from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import FromEnvironment, from_environment

_CHUNK = 1 << 16
_GZIP = b"\x1f\x8b"
_GZIP_BEST_RATIO = 1032
# Only a byte or a phrase repeated without end packs this well.
_BOMB_RATIO, _BOMB_FROM = 250, 64 << 20
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PAR1")
# A name or two with an accent is too little to tell one code page from another, so only
# XML that declares another may have it.
_ENCODINGS = ["ascii", "cp1252", "utf-8", "utf-8-sig"] + [
    f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")
]
_FOREIGN_XML = re.compile(rb"(?i)\s*<\?xml[^>]*encoding\W+\b(?!utf|(us-)?ascii|iso-8859-1\b)")
# It has no zero bytes: UTF-16 and UTF-32 are known by theirs, and need a longer sample.
_NON_ASCII_LINE = re.compile(rb"[\x80-\xff][^\0\n\x80-\xff]*\n(?!\0)")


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
    """The file as UTF-8, with no BOM and with lines that end in LF. Stray bytes stay as they are.

    `-` is standard input. A line can be read as soon as it arrives, so a pipe may stay open.
    """
    with open_bytes(path) as stream:
        yield as_utf8(stream, label(path))


@contextmanager
def open_bytes(path: str) -> Iterator[io.BufferedReader]:
    """The file's bytes, unpacked if it is gzipped."""
    name = label(path)
    try:
        source = nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb")  # noqa: SIM115
    except IsADirectoryError:
        raise HabitusError(f"{path} is a directory: name a file") from None
    except OSError as error:
        raise HabitusError(f"cannot read {path}: {error.strerror}") from None
    with source as file:
        stream = _stream(_chunks(cast(io.BufferedReader, file)))
        if stream.peek().startswith(_GZIP):
            if path != "-":
                _refuse_bomb(Path(path))
            stream = _stream(_unpack(stream, name))
        yield stream


def as_utf8(stream: io.BufferedReader, name: str) -> io.BufferedReader:
    if stream.peek().startswith(_ARCHIVES):
        raise HabitusError(f"{name} is an archive, or an Excel or Parquet file: save it as text")
    return _stream(_encode(_decode(stream, name)))


def note(message: str) -> None:
    print(f"Note: {message}", file=sys.stderr, flush=True)


def as_text(data: bytes, name: str, first_line: int = 1) -> str:
    """What was read from `open_utf8`, which is refused if it has stray bytes."""
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        raise HabitusError(f"{name}, line {line}: not UTF-8: save the file as UTF-8") from None


def _decode(stream: io.BufferedReader, name: str) -> Iterator[str]:
    """A pipe cannot be read twice, so the encoding is left open for as long as the text is ASCII.

    chardet sees no further than the first line that is not, or a stray byte in a later one would
    change how all the others are read.
    """
    earlier = b""
    for chunk in _chunks(stream):
        if earlier and chunk.isascii():
            yield chunk.decode()
            continue
        chunk += b"" if chunk.endswith(b"\n") else stream.readline(_CHUNK)
        sample = earlier + chunk
        encoding = chardet.detect(
            sample,
            max_bytes=line.end() if (line := _NON_ASCII_LINE.search(sample)) else len(sample),
            include_encodings=None if _FOREIGN_XML.match(sample) else _ENCODINGS,
            prefer_superset=False,
            compat_names=False,
        )["encoding"]
        if encoding in (None, "ascii"):
            yield (earlier := chunk).decode(errors="surrogateescape")
            continue
        if not encoding.startswith("utf"):
            note(f"{name} is not UTF-8, and is read as {encoding}")
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        yield from codecs.iterdecode(chain([chunk], _chunks(stream)), encoding, errors)
        return


def _encode(texts: Iterable[str]) -> Iterator[bytes]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for text in texts:
        yield newlines.decode(text).encode(errors="surrogateescape")
    yield newlines.decode("", final=True).encode()


def _refuse_bomb(path: Path) -> None:
    """Unpacking is far cheaper than parsing, so a dry run refuses a bomb before it fills memory."""
    size = path.stat().st_size if path.is_file() else 0
    if size * _GZIP_BEST_RATIO > from_environment(FileSettings).limit(0):
        with path.open("rb") as file:
            for _ in _unpack(file, str(path)):
                pass


def _unpack(stream: io.BufferedReader, name: str) -> Iterator[bytes]:
    settings, packed, size = from_environment(FileSettings), _RawStream(_chunks(stream)), 0
    try:
        for chunk in _chunks(gzip.GzipFile(fileobj=packed)):
            size += len(chunk)
            if size > (limit := settings.limit(packed.given)):
                raise HabitusError(
                    f"{name} unpacks to more than the limit of {limit:,} bytes from its first "
                    f"{packed.given:,}: set HABITUS_MAX_UNPACKED_BYTES if you trust it"
                )
            yield chunk
    except EOFError:
        raise HabitusError(f"{name}: the gzip data is cut short") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise HabitusError(f"{name}: the gzip data is damaged: {error}") from None


def _chunks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """Whatever has arrived, without waiting for more."""
    return iter(lambda: stream.read1(_CHUNK), b"")


def _stream(chunks: Iterable[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_RawStream(chunks), _CHUNK)


class _RawStream(io.RawIOBase):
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
