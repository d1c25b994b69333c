"""A record batch to its records, whatever they hold, in bounded memory.

aiokafka's C parser reads a usual batch. Any other is read here, a record at a time. What cannot be
read is given as an empty record with the header `UNREADABLE`. The result depends on the batch's
bytes alone, so a replay meets the same.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.memory_records import MemoryRecords

from habitus.schemas.errors import UNREADABLE
from habitus.schemas.kafka_codecs import inflated
from habitus.schemas.times import LATEST

_MIB = 1024 * 1024
_USUAL_BYTES = _MIB  # of a batch, inflated
MOST_RECORD_BYTES, MOST_HEADERS = 32 * _MIB, _USUAL_BYTES // 2
MOST_KEPT_BYTES, MOST_INFLATED_BYTES = 128 * _MIB, 1024 * _MIB
_RECORD_OVERHEAD, _HEADER_OVERHEAD = 256, 64  # of their Python objects

_HEAD = struct.Struct(">qiibIhiqqqhii")
_ATTRIBUTES_AT = struct.calcsize(">qiibI")
_CODEC, _LOG_APPEND_TIME = 0x07, 0x08


class _Head(NamedTuple):
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    first_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    records: int


def unpack(tp: TopicPartition, batch: Any, raw: bytes) -> tuple[list[ConsumerRecord], int]:
    """`batch` is aiokafka's view of `raw`. Also says about how much memory the records take."""
    try:
        if batch.compression_type:
            raw_inflated = _if_small(raw)
            return _parsed(tp, DefaultRecordBatch(raw_inflated)), len(raw_inflated)
        if len(raw) <= _USUAL_BYTES:
            return _parsed(tp, batch), len(raw)
    except Exception:
        pass  # the careful reader finds the record at fault, and saves the others
    reader = _CarefulReader(tp, raw)
    return list(reader.records()), reader.kept


def unpack_legacy(tp: TopicPartition, raw: bytes) -> list[ConsumerRecord]:
    """A message of Kafka 0.10 or before, which has no headers. Its offset is the last in it."""
    with suppress(Exception):
        return _parsed(tp, MemoryRecords(raw).next_batch())
    return [_unreadable(tp, int.from_bytes(raw[:8]), 0, "malformed", "the record is damaged")]


def _parsed(tp: TopicPartition, batch: Any) -> list[ConsumerRecord]:
    topic, partition = tp
    return [
        ConsumerRecord(
            topic,
            partition,
            record.offset,
            at if (at := record.timestamp) and 0 < at <= LATEST else 0,
            record.timestamp_type,
            key := record.key,
            value := record.value,
            None,
            -1 if key is None else len(key),
            -1 if value is None else len(value),
            tuple(record.headers),
        )
        for record in batch
    ]


def _if_small(raw: bytes) -> bytes:
    """The same batch with no compression."""
    codec, whole = raw[_ATTRIBUTES_AT + 1] & _CODEC, bytearray(raw[: _HEAD.size])
    whole[_ATTRIBUTES_AT + 1] ^= codec
    for piece in inflated(codec, raw[_HEAD.size :]):
        if len(whole) + len(piece) > _USUAL_BYTES:
            raise _TooLarge
        whole += piece
    return bytes(whole)


def _unreadable(
    tp: TopicPartition, offset: int, at: int, reason: str, detail: str
) -> ConsumerRecord:
    headers = ((UNREADABLE, f"{reason}:{detail}".encode()),)
    return ConsumerRecord(*tp, offset, at, 1, None, b"", None, -1, 0, headers)


class _TooLarge(Exception):
    pass


class _Stream(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, room: Any) -> int:
        while not self._piece:
            if (piece := next(self._pieces, None)) is None:
                return 0
            self._piece = memoryview(piece)
        size = min(len(room), len(self._piece))
        room[:size], self._piece = self._piece[:size], self._piece[size:]
        return size


class _CarefulReader:
    def __init__(self, tp: TopicPartition, raw: bytes) -> None:
        self.kept = self._inflated = 0
        self._tp, self._head = tp, _Head(*_HEAD.unpack_from(raw))
        pieces = inflated(self._head.attributes & _CODEC, raw[_HEAD.size :])
        self._stream = io.BufferedReader(_Stream(pieces))

    def records(self) -> Iterator[ConsumerRecord]:
        head = self._head
        offset, last = head.base_offset, head.base_offset + head.last_offset_delta
        try:
            for _ in range(head.records):
                record = self._next()
                if not offset <= record.offset <= last:
                    raise ValueError
                yield record
                offset = record.offset + 1
        except _TooLarge:
            reason, fault = "too_large", "inflates to more than can be held"
        except Exception:
            reason, fault = "malformed", "is damaged"
        else:
            return
        if offset <= last:
            detail = f"the record batch {fault}, so offsets {offset} to {last} were not read"
            yield _unreadable(self._tp, offset, self._time(0), reason, detail)

    def _next(self) -> ConsumerRecord:
        size = _varint(self._stream)
        is_kept = size <= MOST_RECORD_BYTES
        self._inflated += size
        self.kept += size * is_kept + _RECORD_OVERHEAD
        if self._inflated > MOST_INFLATED_BYTES or self.kept > MOST_KEPT_BYTES:
            raise _TooLarge
        body = io.BytesIO(_exactly(self._stream, size if is_kept else _MIB))
        body.read(1)  # attributes, of which there are none
        at, offset = self._time(_varint(body)), self._head.base_offset + _varint(body)
        if not is_kept:
            for left in range(size - _MIB, 0, -_MIB):
                _exactly(self._stream, min(left, _MIB))
            return _unreadable(self._tp, offset, at, "too_large", f"the record has {size} bytes")
        try:
            return self._record(offset, at, body)
        except (ValueError, IndexError):
            return _unreadable(self._tp, offset, at, "malformed", "the record is damaged")

    def _record(self, offset: int, at: int, body: io.BytesIO) -> ConsumerRecord:
        key, value, count = _field(body), _field(body), _varint(body)
        if count > MOST_HEADERS:
            return _unreadable(self._tp, offset, at, "too_large", f"the record has {count} headers")
        headers = tuple(
            ((_field(body) or b"").decode(errors="replace"), _field(body)) for _ in range(count)
        )
        self.kept += len(headers) * _HEADER_OVERHEAD
        sizes = (-1 if part is None else len(part) for part in (key, value))
        stamped = int(bool(self._head.attributes & _LOG_APPEND_TIME))
        return ConsumerRecord(*self._tp, offset, at, stamped, key, value, None, *sizes, headers)

    def _time(self, delta: int) -> int:
        head = self._head
        is_brokers = head.attributes & _LOG_APPEND_TIME
        at = head.max_timestamp if is_brokers else head.first_timestamp + delta
        return at if 0 < at <= LATEST else 0


def _varint(stream: io.BufferedIOBase) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (number >> 1) ^ -(number & 1)
    raise ValueError


def _field(body: io.BytesIO) -> bytes | None:
    return None if (size := _varint(body)) < 0 else _exactly(body, size)


def _exactly(stream: io.BufferedIOBase, size: int) -> bytes:
    if not 0 <= size <= MOST_RECORD_BYTES or len(found := stream.read(size)) != size:
        raise ValueError
    return found
