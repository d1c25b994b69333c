"""Opening the file, taking turns at it, and its failures as errors that a person can read."""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar
from weakref import WeakSet

from habitus.engine.interfaces import Unstorable
from habitus.memory.kernel.tables import SourceError
from habitus.schemas.errors import Misconfigured

T = TypeVar("T")
APPLICATION_ID = int.from_bytes(b"habi")
_OLDEST_SQLITE = (3, 35)
_LONG_SECONDS, _YIELD_SECONDS = 0.02, 0.004
_NEARLY_FULL_BYTES = 1024 * 1024


def migrations() -> list[str]:
    """A file's `user_version` says how many of them it has had."""
    found = files(__package__).joinpath("migrations").iterdir()
    return [one.read_text() for one in sorted(found, key=lambda one: one.name)]


def statements(script: str) -> list[str]:
    """Each ends its line with a semicolon."""
    return [one for one in f"{script}\n".split(";\n") if one.strip()]


class _Slot:
    """A connection that one thread uses at a time, opened when it is needed."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.connection: Connection | None = None
        self.inode = 0  # of the file that it has open
        with _slots_lock:
            _slots.add(self)

    def disconnect(self) -> None:
        if (connection := self.connection) is not None:
            self.connection = None
            connection.close()


class SqliteFile:
    """Any number of processes may share it. One writes at a time, and readers never wait for it.

    A missing file is made, and a read-only one is refused, unless `create` is false.
    """

    def __init__(self, path: Path, wait_seconds: float = 30, *, create: bool = True) -> None:
        self.path = path.expanduser().absolute()
        self._wait_seconds, self._create = wait_seconds, create
        self._reader, self._writer = _Slot(), _Slot()
        self._yield_until = 0.0

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One snapshot."""
        with self._reader.lock, self.errors():
            connection = self._connected(self._reader, self._wait_seconds)
            connection.execute("BEGIN")
            try:
                yield connection
            finally:
                connection.rollback()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, which is on the disk when the block has ended."""
        with self._writer.lock, self.errors():
            connection = self._connected(self._writer, 0.001)
            if (pause := self._yield_until - time.monotonic()) > 0:
                time.sleep(pause)
            self._in_turn(lambda: connection.execute("BEGIN IMMEDIATE"))
            began = time.monotonic()
            try:
                yield connection
                connection.commit()
            finally:
                connection.rollback()
            if (ended := time.monotonic()) > began + _LONG_SECONDS:
                self._yield_until = ended + _YIELD_SECONDS  # or a bulk load would starve the rest

    def scrub(self, seconds: float) -> bool:
        """Empty the write-ahead log, where deleted values linger. False if it stayed in use."""
        until = time.monotonic() + seconds
        with self._writer.lock, self.errors():
            connection = self._connected(self._writer, 0.001)
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > until:
                    return False
                time.sleep(0.001)
        return True

    def vacuum(self) -> None:
        """Write the file anew. `secure_delete` misses the copies that a row left when it moved."""
        with self._writer.lock, self.errors():
            connection = self._connected(self._writer, 0.001)
            self._in_turn(lambda: connection.execute("VACUUM"))

    def close(self) -> None:
        for slot in (self._reader, self._writer):
            with slot.lock:
                slot.disconnect()

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DataError, sqlite3.IntegrityError) as error:
            raise Unstorable(f"SQLite cannot hold a value ({type(error).__name__})") from None
        except sqlite3.DatabaseError as error:
            if _code(error) == sqlite3.SQLITE_NOTADB:
                raise self._foreign() from None
            raise SourceError(f"{self.path}: {self._cause(error)}") from error

    def _cause(self, error: sqlite3.Error) -> str:
        code = _code(error)
        if code == sqlite3.SQLITE_BUSY:
            return f"another process has kept it locked for {self._wait_seconds:g} s"
        if code == sqlite3.SQLITE_CORRUPT:
            return "the file is damaged: restore a backup"
        if code == sqlite3.SQLITE_FULL or self._is_nearly_full():
            return "the disk is full"
        if code == sqlite3.SQLITE_IOERR:
            return f"{error}: the disk is full or failing, or a quota or a size limit is reached"
        return str(error)

    def _is_nearly_full(self) -> bool:
        """SQLite has other words for it when it cannot make or grow the files beside its own."""
        with suppress(OSError):
            return shutil.disk_usage(self.path.parent).free < _NEARLY_FULL_BYTES
        return False

    def _foreign(self) -> Misconfigured:
        return Misconfigured(f"{self.path} is not a habitus database")

    def _in_turn(self, attempt: Callable[[], T]) -> T:
        """SQLite's own waits grow ever longer, so that a busy neighbour would always come first."""
        until = time.monotonic() + self._wait_seconds
        while True:
            try:
                return attempt()
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > until:
                    raise
                time.sleep(0.0005)

    def _connected(self, slot: _Slot, busy_seconds: float) -> Connection:
        if slot.connection is None:
            self._find()
            connection = sqlite3.connect(
                self.path, timeout=busy_seconds, isolation_level=None, check_same_thread=False
            )
            try:
                self._in_turn(lambda: self._prepare(connection))
            except BaseException:
                connection.close()
                raise
            slot.connection, slot.inode = connection, self._inode()
        elif slot.inode != self._inode():  # SQLite would go on, and nobody would see its writes
            raise Misconfigured(f"{self.path} was removed or replaced: restart this program")
        return slot.connection

    def _inode(self) -> int:
        with suppress(OSError):
            return self.path.stat().st_ino
        return 0

    def _find(self) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise Misconfigured(f"habitus needs SQLite 3.35; this is {sqlite3.sqlite_version}")
        try:
            if self._create:
                # Closing a file drops every lock that another thread has taken on it meanwhile.
                with _creating, suppress(FileExistsError):
                    self.path.touch(0o600, exist_ok=False)
            # SQLite takes a file of one byte for an empty one, and would write over it.
            if self.path.stat().st_size == 1 or not self.path.is_file():
                raise self._foreign()
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not self.path.parent.exists():
                raise Misconfigured(f"{self.path}: its folder does not exist") from None
            raise Misconfigured(f"{self.path}: {error.strerror}") from None
        for needed in (self.path, self.path.resolve().parent) if self._create else ():
            if not os.access(needed, os.W_OK):
                raise Misconfigured(f"{needed} is read-only, and habitus must write to it")

    def _prepare(self, connection: Connection) -> None:
        """Nothing is written to a file before it is known to be ours, or empty."""
        known = migrations()
        version = self.version(connection, len(known))
        for pragma in (
            "journal_mode=WAL",
            "synchronous=FULL",
            "secure_delete=ON",
            "foreign_keys=ON",
        ):
            connection.execute(f"PRAGMA {pragma}")
        if version < len(known):
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                for script in known[self.version(connection, len(known)) :]:
                    for statement in statements(script):
                        connection.execute(statement)
                connection.execute(f"PRAGMA application_id={APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version={len(known)}")

    def version(self, connection: Connection, latest: int) -> int:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and (application or version or tables):
            raise self._foreign()
        if version > latest:
            raise Misconfigured(f"{self.path} was written by a later release: upgrade habitus")
        return int(version)


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


_slots: WeakSet[_Slot] = WeakSet()
_slots_lock, _creating = threading.Lock(), threading.Lock()
_held: list[_Slot] = []


def _before_fork() -> None:
    """A child that inherits a connection believes that it holds its parent's locks, and even its
    new connections then take none."""
    _slots_lock.acquire()
    for slot in list(_slots):
        slot.lock.acquire()
        _held.append(slot)
        slot.disconnect()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _slots_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
