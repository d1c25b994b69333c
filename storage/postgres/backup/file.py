"""The file: gzip of a line that names the format, a stamp, the tables, and a checksum.

The stamp is one line of JSON. Each table that it lists follows in Postgres's COPY text, closed by
the line `\\.`, which no row can be. The last line is the SHA-256 of all before it.
"""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from habitus.schemas.errors import HabitusError
from habitus.storage.atomic import appearing_whole
from habitus.storage.postgres.migrate import known_migrations

FORMAT = 1
_MAGIC = b"habitus backup "
_END_OF_TABLE = b"\\.\n"
_CHUNK_BYTES = 1024 * 1024
_DAMAGE = (gzip.BadGzipFile, zlib.error, msgspec.DecodeError, UnicodeError)


class LaneStamp(msgspec.Struct):
    batch: int
    offsets: dict[str, int]
    through: int


class Stamp(msgspec.Struct, kw_only=True):
    release: str
    taken_at: str
    lineage: str  # the same for all backups of a database, and of those restored from it
    topic_prefix: str
    partitions: int
    settings: dict[str, Any]  # as the workers last recorded them
    lanes: dict[str, LaneStamp]
    migrations: list[str]
    tables: dict[str, list[str]]  # with their columns, in the file's order


class Writer:
    def __init__(self, path: Path, file: gzip.GzipFile) -> None:
        self._path, self._file, self.digest = path, file, sha256()

    def write(self, data: bytes) -> None:
        with _write_errors(self._path):
            self._file.write(data)
        self.digest.update(data)

    def end_table(self) -> None:
        self.write(_END_OF_TABLE)


@contextmanager
def writing(path: Path, stamp: Stamp) -> Iterator[Writer]:
    """The file appears whole, on disk and for its owner alone, or `path` stays as it was."""
    _check_replaceable(path, stamp)
    with appearing_whole(path) as part, _write_errors(path), part.open("wb") as raw:
        with gzip.GzipFile("", "wb", 1, raw) as file:
            writer = Writer(path, file)
            writer.write(b"%s%d\n%s\n" % (_MAGIC, FORMAT, msgspec.json.encode(stamp)))
            yield writer
            file.write(writer.digest.hexdigest().encode() + b"\n")
        raw.flush()
        os.fsync(raw)


class Backup:
    """A file that was whole when it was opened. Each reading checks it again, at its end."""

    def __init__(self, path: Path) -> None:
        self.path, self._checksum = path, b""
        if path.exists() and not path.is_file():
            raise HabitusError(f"{path} is not a file")
        if not _is_a_backup(path):
            raise HabitusError(f"{path} is not a habitus backup")
        with self._opened() as file:
            if (found := file.readline(100).removeprefix(_MAGIC).strip()) != b"%d" % FORMAT:
                raise self._newer(f"format {found.decode(errors='replace')}")
            self.stamp = msgspec.json.decode(file.readline(), type=Stamp)
        for _ in self.tables():
            pass
        if unknown := sorted(set(self.stamp.migrations) - known_migrations().keys()):
            raise self._newer(f"release {self.stamp.release}, migration {unknown[0]}")

    def tables(self) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Each table's name and its COPY text. Trust none of it until this has ended."""
        digest = sha256()

        def chunks() -> Iterator[bytes]:
            ended = False
            while not ended:
                chunk = bytearray()
                with self._damage():
                    while len(chunk) < _CHUNK_BYTES and not ended:
                        if not (line := file.readline()):
                            raise EOFError
                        digest.update(line)
                        if not (ended := line == _END_OF_TABLE):
                            chunk += line
                if chunk:
                    yield bytes(chunk)

        with self._opened() as file:
            digest.update(file.readline() + file.readline())
            for table in self.stamp.tables:
                yield table, (rows := chunks())
                for _ in rows:
                    pass
            found = digest.hexdigest().encode() + b"\n"
            if file.read(100) != found or self._checksum not in (b"", found):
                raise HabitusError(f"{self.path} was altered: its checksum does not match")
            self._checksum = found

    @contextmanager
    def _opened(self) -> Iterator[gzip.GzipFile]:
        with gzip.open(self.path) as file, self._damage():
            yield file

    @contextmanager
    def _damage(self) -> Iterator[None]:
        try:
            yield
        except EOFError:
            raise HabitusError(f"{self.path} is cut short") from None
        except _DAMAGE:
            raise HabitusError(f"{self.path} is damaged") from None
        except OSError as error:
            raise HabitusError(f"cannot read {self.path}: {error.strerror}") from None

    def _newer(self, what: str) -> HabitusError:
        return HabitusError(f"{self.path} is from a newer habitus ({what}): read it with that one")


def _check_replaceable(path: Path, stamp: Stamp) -> None:
    """Or the first backup of an empty database would take the place of the lost one's last."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if not (path.is_file() and _is_a_backup(path)):
        raise HabitusError(f"{path} exists and is not a backup: choose another name")
    with suppress(EOFError, *_DAMAGE), gzip.open(path) as file:
        file.readline(100)
        if msgspec.json.decode(file.readline(), type=Stamp).lineage != stamp.lineage:
            raise HabitusError(f"{path} is a backup of another database: choose another name")


@contextmanager
def _write_errors(path: Path) -> Iterator[None]:
    """Within a COPY, a bare `OSError` would be taken for a fault of the connection."""
    try:
        yield
    except OSError as error:
        raise HabitusError(f"cannot write {path}: {error.strerror}") from None


def _is_a_backup(path: Path) -> bool:
    """By its first bytes alone."""
    with path.open("rb") as file:
        try:
            return zlib.decompressobj(31).decompress(file.read(4096), len(_MAGIC)) == _MAGIC
        except zlib.error:
            return False
