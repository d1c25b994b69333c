"""Whole copies of a file: a backup, which is such a file itself, and a scratch copy to work in."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from habitus.schemas.clock import wall_clock
from habitus.schemas.errors import HabitusError
from habitus.schemas.times import format_time
from habitus.storage.atomic import appearing_whole
from habitus.storage.sqlite.file import APPLICATION_ID, SqliteFile
from habitus.storage.sqlite.state import SqliteStore

_GZIP = b"\x1f\x8b"


class Scratch(SqliteFile):
    """A database that has no name on the disk, so that even a killed process leaves nothing."""

    @classmethod
    @contextmanager
    def of(cls, path: Path | None) -> Iterator[SqliteStore]:
        """That file as of one moment, migrated, or else an empty one. The file stays as it is."""
        with closing(sqlite3.connect("", isolation_level=None)) as connection:
            if path is not None:
                _copy(path.expanduser(), connection)
            file = cls(path or Path(tempfile.gettempdir()))
            with file.errors():
                file._prepare(connection)
                connection.execute("BEGIN")
                yield SqliteStore(file, connection)


def value(store: SqliteStore, query: str, *values: Any) -> Any:
    row = store.connection.execute(query, values).fetchone()
    return row and row[0]


def taken_at(store: SqliteStore) -> str:
    """A file that is in use serves as a backup too, of the present."""
    return format_time(value(store, "SELECT taken_at FROM installation") or wall_clock())


def take_backup(file: SqliteFile, path: Path) -> tuple[str, dict[str, int]]:
    """Returns its time, and each table's count of rows. It appears whole, or `path` stays."""
    with file.reading() as source:
        _check_replaceable(path, SqliteStore(file, source).installation().hash_key)
    now = wall_clock()
    with appearing_whole(path) as part, closing(sqlite3.connect(part)) as copy:
        with file.reading() as source, SqliteFile(path).errors():
            source.backup(copy)
            copy.execute("PRAGMA journal_mode=DELETE")  # one file, which read-only media can hold
        if not _is_sound(copy):
            raise HabitusError(f"{file.path} is damaged, so no backup was written")
        with SqliteFile(path).errors(), copy:
            copy.execute("UPDATE installation SET taken_at = ?", (now,))
        counts = {t: copy.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in _tables(copy)}
    return format_time(now), counts


def replace_tables(target: Connection, source: Connection) -> None:
    """Within a transaction of `target`. Both have had the same migrations."""
    for table in [*_tables(source), "sqlite_sequence"]:
        rows = source.execute(f"SELECT * FROM {table}")
        target.execute(f"DELETE FROM {table}")
        places = ", ".join("?" * len(rows.description))
        target.executemany(f"INSERT INTO {table} VALUES ({places})", rows)


class Damaged(HabitusError):
    pass


def _copy(path: Path, target: Connection) -> None:
    size = path.stat().st_size
    try:
        with closing(_opened(path)) as source:
            is_ours = source.execute("PRAGMA application_id").fetchone() == (APPLICATION_ID,)
            if is_ours:
                with SqliteFile(path).errors():
                    source.backup(target)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_CORRUPT:
            raise Damaged(f"{path} is damaged or cut short") from None
        if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
            raise HabitusError(f"cannot read {path}: {error}") from None
        with path.open("rb") as file:
            if file.read(len(_GZIP)) == _GZIP:
                raise HabitusError(
                    f"{path} is compressed, as the full stack's backups are, and only a backup of "
                    "an SQLite file goes with --database"
                ) from None
        is_ours = False
    if not is_ours:
        raise HabitusError(f"{path} is not a habitus database, nor a backup of one")
    if size % target.execute("PRAGMA page_size").fetchone()[0] or not _is_sound(target):
        raise Damaged(f"{path} is damaged or cut short")


def _opened(path: Path) -> Connection:
    """It creates no file. A read-only connection would leave SQLite's own two beside it."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", timeout=30, uri=True)


def _is_sound(connection: Connection) -> bool:
    try:
        return connection.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
    except sqlite3.DatabaseError:
        return False


def _tables(connection: Connection) -> list[str]:
    """In the order of their making, so each follows those that it refers to."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    return [name for (name,) in connection.execute(f"{query} ORDER BY rowid")]


def _check_replaceable(path: Path, hash_key: str) -> None:
    """A backup that has been opened as a database is one: it has a write-ahead log from then on."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    query = "SELECT hash_key FROM installation, pragma_journal_mode WHERE journal_mode <> 'wal'"
    with suppress(sqlite3.DatabaseError), closing(_opened(path)) as other:
        if other.execute(query).fetchone() == (hash_key,):
            return
    raise HabitusError(f"{path} exists and is not a backup of this database: choose another name")
