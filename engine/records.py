"""What the engine reads: records of the event log, in batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import UNREADABLE, Refusal
from habitus.schemas.partitions import Lane, Position

FILE = ""  # the topic of a record that was read from a file; its offset is its line


class LogRecord(msgspec.Struct, gc=False):
    """aiokafka's records have these fields too, and are used as they come."""

    topic: str
    partition: int
    offset: int
    timestamp: int  # the log's own time for it, in milliseconds
    value: bytes
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()


class Origin(msgspec.Struct, array_like=True):
    """The record that a publisher sent, before any forwarding."""

    position: Position
    timestamp: int

    @property
    def source(self) -> Json:
        """As a dead letter gives it."""
        position = self.position
        return {"line": position.offset} if position.topic == FILE else position._asdict()


class DecodedRecord(msgspec.Struct, gc=False):
    """With neither `event` nor `refusal`, it is a message from another lane."""

    record: LogRecord
    headers: dict[str, bytes]
    forwarded_from: Origin | None = None
    event: Event | None = None
    refusal: Refusal | None = None
    order: int = 0

    @property
    def origin(self) -> Origin:
        return self.forwarded_from or Origin(position_of(self.record), self.record.timestamp)


@dataclass(slots=True)
class LaneBatch:
    """A run of records from each topic. No record outside it should have come before one in it."""

    records: dict[str, list[LogRecord]]
    offsets: dict[str, int]  # where each topic goes on
    decoded: list[DecodedRecord] | None = None  # if the driver knows their order already

    @classmethod
    def of(cls, decoded: list[DecodedRecord], offsets: dict[str, int]) -> "LaneBatch":
        records: dict[str, list[LogRecord]] = {}
        for one in decoded:
            records.setdefault(one.record.topic, []).append(one.record)
        return cls(records, offsets, decoded)


Batch = dict[Lane, LaneBatch]


def position_of(record: LogRecord) -> Position:
    return Position(record.topic, record.partition, record.offset)


def count_records(batch: Batch) -> int:
    return sum(len(records) for part in batch.values() for records in part.records.values())


def headers_of(record: LogRecord) -> dict[str, bytes]:
    return {name: value for name, value in record.headers if value is not None}


def is_whole(record: LogRecord) -> bool:
    """False for one that only stands for what could not be read."""
    return all(name != UNREADABLE for name, _ in record.headers)
