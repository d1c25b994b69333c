"""Fetched bytes become records, whatever a batch holds."""

import struct
import tracemalloc

import pytest
from aiokafka import TopicPartition
from aiokafka.codec import zstd_encode
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.errors import CorruptRecordException
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from hypothesis import given, settings
from hypothesis import strategies as st

from habitus.schemas import kafka_batches, kafka_consumer
from habitus.schemas.errors import UNREADABLE
from tests.support.raw_records import CODECS, Raw, batch_of, framed, record_bytes, varint

TP, MIB = TopicPartition("t", 0), 1024 * 1024
FIRST, LAST = Raw(b"first"), Raw(b"last")
TRANSACTIONAL, CONTROL = 0x10, 0x20


def theirs(raw, start=0, aborted=()):
    return PartitionRecords(
        TP, MemoryRecords(raw), aborted, start, None, None, True, READ_COMMITTED
    )


def ours(raw, start=0, aborted=()):
    return kafka_consumer._Records(theirs(raw, start, aborted), raw)


def shown(records):
    return [(r.offset, dict(r.headers).get(UNREADABLE, r.value)) for r in records]


_bytes = st.none() | st.binary(max_size=200)
_headers = st.lists(st.tuples(st.text(max_size=5).map(str.encode), _bytes), max_size=3)


@settings(max_examples=60)
@given(
    st.lists(st.builds(Raw, _bytes, _headers, _bytes), min_size=1, max_size=5),
    st.sampled_from(list(CODECS)),
    st.integers(0, 3),
)
def test_both_readers_give_what_aiokafka_gives(records, codec, start):
    batch, start = batch_of(records, codec), start % len(records)
    raw = batch + batch_of(records, base=len(records)) + batch[:-1]
    assert list(ours(raw, start)) == list(theirs(raw, start))
    assert list(kafka_batches._CarefulReader(TP, batch).records()) == list(theirs(batch))


@pytest.mark.parametrize("codec", CODECS)
def test_a_header_name_that_is_not_utf8_costs_nothing(codec):
    raw = batch_of([FIRST, Raw(b"odd", [(b"a\xff", None), (b"b", b"1")]), LAST], codec)
    with pytest.raises((UnicodeDecodeError, CorruptRecordException)):
        list(theirs(raw))
    records = list(ours(raw))
    assert shown(records) == [(0, b"first"), (1, b"odd"), (2, b"last")]
    assert records[1].headers == (("a\ufffd", None), ("b", b"1"))


def inflating(mebibytes):
    """zstd's frames can be joined, so the whole is never in memory here either."""
    start = b"\0\0" + varint(1) + varint(-1) + varint(mebibytes * MIB)
    before = record_bytes(0, FIRST) + varint(len(start) + mebibytes * MIB + 1) + start
    after = varint(0) + record_bytes(2, LAST)
    body = zstd_encode(before) + zstd_encode(bytes(MIB)) * mebibytes + zstd_encode(after)
    return framed(body, 3, CODECS["zstd"][0])


def test_a_record_that_inflates_hugely_is_passed_over_in_little_memory():
    raw = inflating(200)
    tracemalloc.start()
    try:
        found, (_, peak) = shown(ours(raw)), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert found == [(0, b"first"), (1, b"too_large:the record has 209715210 bytes"), (2, b"last")]
    assert peak < 8 * MIB


def test_past_the_bound_on_a_batch_one_record_stands_for_the_rest(monkeypatch):
    found = shown(ours(inflating(1100) + batch_of([LAST], base=3)))
    assert [offset for offset, _ in found] == [0, 1, 3]
    assert found[1][1].startswith(b"too_large:") and b"offsets 1 to 2" in found[1][1]

    monkeypatch.setattr(kafka_batches, "MOST_KEPT_BYTES", 3 * MIB)
    raw = batch_of([Raw(bytes(MIB))] * 5, "lz4")
    assert b"offsets 2 to 4" in shown(ours(raw))[2][1]
    assert shown(ours(raw, start=1)) == shown(ours(raw))[1:]


def test_a_fetch_that_inflates_hugely_is_taken_in_parts():
    raw = b"".join(batch_of([Raw(bytes(9 * MIB))], "zstd", base=n) for n in range(3))
    records = ours(raw)
    assert [record.offset for record in records] == [0, 1] and records.next_fetch_offset == 2


def test_too_many_headers_or_a_damaged_record_cost_that_record_alone():
    crowded = Raw(b"x", [(b"", None)] * (kafka_batches.MOST_HEADERS + 1))
    assert shown(ours(batch_of([FIRST, crowded, LAST], "zstd"))) == [
        (0, b"first"),
        (1, b"too_large:the record has 524289 headers"),
        (2, b"last"),
    ]
    damaged = varint(4) + b"\0\0" + varint(1) + varint(50)
    raw = framed(record_bytes(0, FIRST) + damaged + record_bytes(2, LAST), 3)
    assert shown(ours(raw)) == [
        (0, b"first"),
        (1, b"malformed:the record is damaged"),
        (2, b"last"),
    ]


@pytest.mark.parametrize("codec", range(8))
def test_a_batch_that_its_codec_cannot_read_is_named_and_passed(codec):
    (first, detail), last = shown(ours(framed(b"\xff" * 30, 2, codec) + batch_of([LAST], base=2)))
    assert (first, last) == (0, (2, b"last")) and b"offsets 0 to 1 were not read" in detail


def test_a_wrong_checksum_is_raised_once_all_before_it_are_taken():
    raw = batch_of([FIRST]) + batch_of([LAST], base=1)[:-1] + b"!"
    assert shown(ours(raw)) == [(0, b"first")]
    with pytest.raises(CorruptRecordException, match=r"t partition 0 .* offset 1"):
        list(ours(raw, start=1))


def test_markers_and_aborted_batches_are_passed_over():
    def marker(base, kind):
        body = record_bytes(0, Raw(b"", key=struct.pack(">hh", 0, kind)))
        return framed(body, 1, TRANSACTIONAL | CONTROL, base=base, producer=7)

    def within(base, record):
        return framed(record_bytes(0, record), 1, TRANSACTIONAL, base=base, producer=7)

    of_a_later_kind = framed(record_bytes(0, Raw(None)), 1, CONTROL, base=4)
    raw = within(0, FIRST) + marker(1, 0) + within(2, LAST) + marker(3, 1) + of_a_later_kind
    records = ours(raw, aborted=[(7, 0)])
    assert shown(records) == [(2, b"last")] and records.next_fetch_offset == 5


@pytest.mark.parametrize(("magic", "codec"), [(0, 0), (1, 0), (1, 1)])
def test_messages_of_old_formats_are_read(magic, codec):
    builder = LegacyRecordBatchBuilder(magic, codec, 1000)
    builder.append(0, 5, None, b"old")
    records = list(ours(bytes(builder.build()) + batch_of([LAST], base=1)))
    assert shown(records) == [(0, b"old"), (1, b"last")]
    assert records[0].timestamp == 5 * magic


@pytest.mark.parametrize("time", [-1, -(2**62), 2**62])
@pytest.mark.parametrize("name", [b"a", b"\xff"])
def test_a_publishers_time_that_is_no_time_is_zero(time, name):
    (record,) = ours(batch_of([Raw(b"x", [(name, b"")])], time=time))
    assert record.timestamp == 0
