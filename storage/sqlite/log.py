"""The event log, within one transaction of the file. Every topic has one partition."""

from collections.abc import Collection, Iterator, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

import msgspec
import orjson

from habitus.engine.records import LogRecord
from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive

_COLUMNS = 'position, policy, topic, "offset", timestamp, value, key, headers'
_PAGE, _PAGE_BYTES = 500, 8 * 1024 * 1024
_unpack_headers = msgspec.msgpack.Decoder(list[tuple[str, bytes | None]]).decode


class Entry(NamedTuple):
    position: int  # its place among the records of all topics
    policy: str | None  # the digest of the settings, if it is an input that a replay applies
    record: LogRecord


class SqliteLog:
    def __init__(self, connection: Connection) -> None:
        self._execute = connection.execute

    def append(self, records: Sequence[LogRecord], policy: str | None = None) -> None:
        """It gives each record its offset."""
        for record in records:
            ((record.offset,),) = self._execute(
                "INSERT INTO topics VALUES (?, 1) "
                "ON CONFLICT DO UPDATE SET next = next + 1 RETURNING next - 1",
                (record.topic,),
            )
            headers = msgspec.msgpack.encode(record.headers)
            self._execute(
                'INSERT INTO log (topic, "offset", timestamp, key, headers, policy, value) '
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    record.topic,
                    record.offset,
                    record.timestamp,
                    record.key,
                    headers,
                    policy,
                    record.value,
                ),
            )

    def record_policy(self, recorded: Json) -> str:
        """Returns its digest."""
        text = orjson.dumps(recorded, option=orjson.OPT_SORT_KEYS).decode()
        self._execute("INSERT OR IGNORE INTO policies VALUES (?, ?)", (derive(text), text))
        return derive(text)

    def remove(self, record: LogRecord) -> None:
        self._change("DELETE FROM log", record)

    def rewrite(self, record: LogRecord, key: str, value: bytes) -> None:
        """It keeps its place and its time, and loses its headers."""
        statement = "UPDATE log SET key = ?, value = ?, headers = ?"
        self._change(statement, record, key.encode(), value, msgspec.msgpack.encode([]))

    def leave_out_of_replay(self, record: LogRecord) -> None:
        self._change("UPDATE log SET policy = NULL", record)

    def expire(self, record: LogRecord, at: int) -> None:
        self._change("UPDATE log SET expires_at = ?", record, at)

    def has_expired(self, now: int) -> bool:
        return bool(self._execute("SELECT 1 FROM log WHERE expires_at <= ?", (now,)).fetchone())

    def time_of_oldest(self, skipping: int) -> int | None:
        query = "SELECT timestamp FROM log ORDER BY position LIMIT 1 OFFSET ?"
        row = self._execute(query, (skipping,)).fetchone()
        return int(row[0]) if row else None

    def last_to_trim(self, before: int, now: int) -> int | None:
        """The last position older than `before`: 0 if only others have expired, and else None."""
        old = "SELECT position FROM log WHERE timestamp < ? ORDER BY timestamp DESC, 1 DESC LIMIT 1"
        expired = "SELECT 0 FROM log WHERE expires_at <= ? LIMIT 1"
        ((last,),) = self._execute(f"SELECT coalesce(({old}), ({expired}))", (before, now))
        return None if last is None else int(last)

    def trim(self, through: int, now: int) -> None:
        self._execute("DELETE FROM log WHERE position <= ? OR expires_at <= ?", (through, now))
        self._execute("UPDATE installation SET trimmed_through=max(trimmed_through, ?)", (through,))

    def held(self, topic: str) -> tuple[int, int]:
        ((first, end),) = self._execute(
            'SELECT (SELECT min("offset") FROM log WHERE topic = ?1), '
            "coalesce((SELECT next FROM topics WHERE topic = ?1), 0)",
            (topic,),
        )
        return end if first is None else first, end

    def last_position(self) -> int:
        """Of the last record that was ever appended."""
        row = self._execute("SELECT seq FROM sqlite_sequence WHERE name = 'log'").fetchone()
        return int(row[0]) if row else 0

    def has_webhook(self) -> bool:
        """Whether one has ever been fed from this log."""
        return bool(self._execute("SELECT holder FROM webhook").fetchone()[0])

    def position_before(self, time: int) -> int:
        """The records from this time on are those after it."""
        query = "SELECT position - 1 FROM log WHERE timestamp >= ? ORDER BY timestamp, position"
        row = self._execute(f"{query} LIMIT 1", (time,)).fetchone()
        return int(row[0]) if row else self.last_position()

    def page_after(
        self, position: int, topics: Collection[str], key: str | None = None, most: int = _PAGE
    ) -> tuple[list[Entry], int]:
        """With the position that it has read to. It is empty only at the end."""
        # The sign keeps SQLite off the topics' index, by which it would sort all that they hold.
        where = f"position > ? AND +topic IN ({', '.join('?' * len(topics))})"
        values = [position, *topics]
        if key is not None:
            where, values = f"{where} AND key = ?", [*values, key.encode()]
        page = self._page(f"{where} ORDER BY position", *values, most=most)
        return page, page[-1].position if page else max(position, self.last_position())

    def page_of(self, topic: str, first: int, end: int) -> list[Entry]:
        where = 'topic = ? AND "offset" >= ? AND "offset" < ? ORDER BY "offset"'
        return self._page(where, topic, first, end)

    def that_may_name(self, name: str) -> Iterator[Entry]:
        """A backslash may begin another spelling of the name."""
        where = "position > ?2 AND (key = ?1 OR instr(value, ?1) OR instr(value, X'5C'))"
        position = 0
        while page := self._page(f"{where} ORDER BY position", name.encode(), position):
            yield from page
            position = page[-1].position

    def _change(self, statement: str, record: LogRecord, *values: Any) -> None:
        where = 'WHERE topic = ? AND "offset" = ?'
        self._execute(f"{statement} {where}", (*values, record.topic, record.offset))

    def _page(self, where: str, *values: Any, most: int = _PAGE) -> list[Entry]:
        page, size = [], 0
        rows = self._execute(f"SELECT {_COLUMNS} FROM log WHERE {where} LIMIT {most}", values)
        for position, policy, topic, offset, timestamp, value, key, headers in rows:
            record = LogRecord(topic, 0, offset, timestamp, value, key, _unpack_headers(headers))
            page.append(Entry(position, policy, record))
            if (size := size + len(value)) > _PAGE_BYTES:
                break
        rows.close()
        return page
