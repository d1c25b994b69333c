"""The state store, within one transaction of the file."""

from collections.abc import Collection, Mapping
from sqlite3 import Connection
from typing import Any, NamedTuple

import orjson

from habitus.engine.interfaces import Commit, Location, Progress
from habitus.engine.reader import Descent, Selection
from habitus.engine.ticks import punctual_kinds
from habitus.memory.kernel.tables import TABLES, UNDATED, Address, Bucket
from habitus.schemas.ids import fingerprint_range
from habitus.schemas.partitions import Lane, Position
from habitus.storage.sqlite.file import SqliteFile

LANE = Lane("user", 0)  # the one that reads the log
_IN_BUCKET = "kind = ? AND tenant = ? AND owner = ? AND grp = ?"
_UNDATED_ROWS = (
    "FROM state INDEXED BY state_undated WHERE kind = 'spared' AND due IS NULL AND lane = ?"
)
_HAS_FOLDED = (
    "(instr(lower(owner || body), ?)"
    " OR length(owner || body) < length(CAST(owner || body AS BLOB)))"
)


class Installation(NamedTuple):
    hash_key: str
    moved_at: int | None
    snapshot_position: int
    retention_days: float | None
    erasures: int
    vacuumed: int


class SqliteStore:
    def __init__(self, file: SqliteFile, connection: Connection) -> None:
        self._file, self.connection = file, connection

    def load(self, addresses: Collection[Address]) -> dict[Address, bytes]:
        query = f"SELECT CAST(body AS BLOB) FROM state WHERE {_IN_BUCKET} AND key = ?"
        with self._file.errors():
            return {a: row[0] for a in addresses for row in self.connection.execute(query, a)}

    def scan(self, buckets: Collection[Bucket]) -> dict[Bucket, dict[str, bytes]]:
        query = f"SELECT key, CAST(body AS BLOB) FROM state WHERE {_IN_BUCKET}"
        with self._file.errors():
            return {bucket: dict(self.connection.execute(query, bucket)) for bucket in buckets}

    def due(
        self, lane: Lane, tenant: str | None, now: int, limit: int
    ) -> list[tuple[int, Address]]:
        rows = self._fetch(
            "SELECT due, kind, tenant, owner, grp, key FROM state "
            "WHERE lane = ? AND due <= ? AND tenant = coalesce(?, tenant) "
            "AND kind IN (SELECT value FROM json_each(?)) "
            "ORDER BY due, kind, tenant, owner, grp, key LIMIT ?",
            *(lane.name, now, tenant, orjson.dumps(list(TABLES)).decode(), limit),
        )
        if now >= UNDATED:
            rows += self._fetch(
                f"SELECT {UNDATED}, kind, tenant, owner, grp, key {_UNDATED_ROWS} "
                "AND tenant = coalesce(?, tenant) ORDER BY tenant, owner, grp, key LIMIT ?",
                *(lane.name, tenant, limit),
            )
        return [(row[0], row[1:]) for row in sorted(rows)[:limit]]

    def walk(
        self, lane: Lane, start: Address, one_owner: bool, text: str, limit: int
    ) -> list[tuple[Address, bool]]:
        onward = (
            "owner = ? AND (grp, key) >= (?, ?)" if one_owner else "(owner, grp, key) >= (?, ?, ?)"
        )
        rows = self._fetch(
            "SELECT owner, grp, key, instr(body, ?) > 0 FROM state "
            f"WHERE lane = ? AND kind = ? AND tenant = ? AND {onward} "
            "ORDER BY owner, grp, key LIMIT ?",
            *(text, lane.name, *start, limit),
        )
        return [((*start[:2], owner, group, key), bool(holds)) for owner, group, key, holds in rows]

    def select(self, wanted: Selection) -> list[tuple[str, bytes | str]]:
        # The kind is written out, so that an index on one kind of row can be used.
        conditions = [f"kind = '{wanted.kind}'", *(f"{column} = ?" for column in wanted.where)]
        return self._fetch(
            f"SELECT owner, body FROM state WHERE tenant = ? AND {' AND '.join(conditions)} "
            "ORDER BY owner, grp, key LIMIT coalesce(?, -1) OFFSET ?",
            *(wanted.tenant, *wanted.where.values(), wanted.limit, wanted.offset),
        )

    def descend(self, wanted: Descent) -> list[tuple[str, bytes | str]]:
        owners = [] if wanted.owner is None else [wanted.owner]
        conditions = [f"kind = '{wanted.kind}'", *("owner = ?" for _ in owners)]
        conditions += [f"instr(body, ?) {'>' if has else '='} 0" for has in wanted.holding.values()]
        values = [wanted.tenant, wanted.first, wanted.before, *owners, *wanted.holding]
        if wanted.folded:
            conditions.append(_HAS_FOLDED)
            values.append(wanted.folded)
        return self._fetch(
            "SELECT owner, body FROM state WHERE tenant = ? AND key >= ? AND key < ? "
            f"AND {' AND '.join(conditions)} ORDER BY key DESC LIMIT ?",
            *(*values, wanted.limit),
        )

    def count_by_owner(self, kind: str, tenant: str) -> dict[str, int]:
        query = (
            "SELECT owner, count(*) FROM state WHERE tenant = ? AND kind = ? GROUP BY 1 ORDER BY 1"
        )
        return dict(self._fetch(query, tenant, kind))

    def already_seen(self, fingerprints: list[bytes]) -> set[bytes]:
        query = "SELECT 1 FROM seen WHERE fingerprint = ?"
        with self._file.errors():
            return {f for f in fingerprints if self.connection.execute(query, (f,)).fetchone()}

    def commit(self, commit: Commit) -> None:
        """It is durable when the transaction is, together with what was appended to the log."""
        with self._file.errors():
            self.connection.execute("SAVEPOINT batch")
            try:
                self._write(commit)
            except BaseException:
                if self.connection.in_transaction:  # a full disk has undone all of it
                    self.connection.execute("ROLLBACK TO batch")
                raise
            self.connection.execute("RELEASE batch")

    def installation(self) -> Installation:
        (row,) = self._fetch(f"SELECT {', '.join(Installation._fields)} FROM installation")
        return Installation(*row)

    def set_retention(self, days: float) -> None:
        self._fetch("UPDATE installation SET retention_days = ?", days)

    def note_erasure(self) -> None:
        self._fetch("UPDATE installation SET erasures = erasures + 1")

    def note_vacuum(self, erasures: int) -> None:
        self._fetch("UPDATE installation SET vacuumed = ?", erasures)

    def progress(self) -> Progress:
        ((lane, epoch, batch, offsets, through),) = self._fetch("SELECT * FROM lanes")
        return Progress(lane, epoch, batch, orjson.loads(offsets), through)

    def locate(self, tenant: str, event_id: str, user_id: str | None) -> list[Location]:
        rows = self._fetch(
            'SELECT topic, "offset", at FROM seen WHERE fingerprint BETWEEN ? AND ? '
            "ORDER BY at LIMIT 100",
            *fingerprint_range(tenant, event_id, user_id),
        )
        return [Location(Position(topic, 0, offset), at) for topic, offset, at in rows]

    def has_due_rows(self, now: int, patience: Mapping[str, int] | None = None) -> bool:
        """A row of a kind in `patience` counts only once it has been due for so many ms."""
        waits = orjson.dumps(dict.fromkeys(TABLES, 0) | dict(patience or {})).decode()
        rows = self._fetch(
            "SELECT 1 FROM state WHERE lane IN (?, ?) AND due <= ? "
            "AND due + (SELECT value FROM json_each(?) AS waits WHERE waits.key = kind) <= ? "
            "LIMIT 1",
            *(LANE.name, Lane("role", 0).name, now, waits, now),
        )
        return bool(rows or self._fetch(f"SELECT 1 {_UNDATED_ROWS} LIMIT 1", LANE.name))

    def next_alarm(self, until: int) -> int | None:
        """When the first punctual row is due, if that is by `until`."""
        rows = self._fetch(
            "SELECT due FROM state WHERE lane = ? AND due <= ? "
            "AND +kind IN (SELECT value FROM json_each(?)) ORDER BY due LIMIT 1",
            *(Lane("role", 0).name, until, orjson.dumps(punctual_kinds()).decode()),
        )
        return int(rows[0][0]) if rows else None

    def take_snapshot(self) -> None:
        """From here on, a replay needs none of the records that the log has now."""
        self._fetch("DELETE FROM snapshot")
        self._fetch("INSERT INTO snapshot SELECT * FROM state")
        self._fetch(
            "UPDATE installation SET snapshot_position = "
            "coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'log'), 0)"
        )

    def forget_seen(self, before: int) -> None:
        self._fetch("DELETE FROM seen WHERE at < ?", before)

    def _write(self, commit: Commit) -> None:
        many = self.connection.executemany
        many(
            f"DELETE FROM state WHERE {_IN_BUCKET} AND key = ?",
            [row.address for row in commit.rows if row.body is None],
        )
        many(
            "INSERT INTO state (kind, tenant, owner, grp, key, lane, due, body) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET due = excluded.due, body = excluded.body",
            [(*r.address, r.lane.name, r.due, r.body.decode()) for r in commit.rows if r.body],
        )
        many(
            "INSERT OR IGNORE INTO seen VALUES (?, ?, ?, ?)",
            [(one, at, offset, topic) for one, at, offset, _, topic in commit.seen],
        )
        many(
            "UPDATE lanes SET batch = ?, offsets = ?, through = ?",
            [
                (s.batch, orjson.dumps(s.offsets).decode(), s.through)
                for s in commit.progress.values()
            ],
        )

    def _fetch(self, query: str, *values: Any) -> list[Any]:
        with self._file.errors():
            return self.connection.execute(query, values).fetchall()
