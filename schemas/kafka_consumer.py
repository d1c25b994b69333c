"""aiokafka's consumer, which no record can stop. It overrides how fetched bytes become records."""

import math
from collections.abc import Iterator
from functools import partial
from time import monotonic
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED, FetchResult, PartitionRecords
from aiokafka.errors import CorruptRecordException
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.default_records import DefaultRecordBatch

from habitus.schemas.kafka_batches import unpack, unpack_legacy

_LENGTH_AT, _LENGTH_END, _MAGIC_AT = 8, 12, 16
_BYTES_A_FETCH = 16 * 1024 * 1024  # of a partition, inflated. The batches after are fetched again.
_LAPSE_SECONDS = 0.4


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    """`lapsed` gains each partition that it has lost sight of, by a fault or a pause between two
    fetches. The same offsets may since have come to hold other records."""

    def __init__(self, *topics: str, **options: Any) -> None:
        self.lapsed: set[TopicPartition] = set()
        self._results = _Results()
        self._asked_at: dict[tuple[int, str, int], float] = {}  # by the last fetch that went well
        super().__init__(*topics, **options)
        self._client.send = partial(self._send, self._client.send)

    async def _send(self, send: Any, node: int, request: Any, **options: Any) -> Any:
        if not isinstance(request, FetchRequest):
            return await send(node, request, **options)
        if self._fetcher._records is not self._results:  # it is made when the consumer starts
            self._results.update(self._fetcher._records)
            self._fetcher._records = self._results
        began, asked_at = monotonic(), self._asked_at
        places = [(node, topic, one[0]) for topic, some in request.topics for one in some]
        before = {place: asked_at.pop(place, -math.inf) for place in places}
        response = await send(node, request, **options)
        lately, fetched = monotonic() - _LAPSE_SECONDS, {}
        for topic, partitions in response.topics:
            for answer in partitions:
                partition, error, raw = answer[0], answer[1], answer[-1]
                if not error:
                    asked_at[place := (node, topic, partition)] = began
                    if before[place] < lately:
                        self.lapsed.add(TopicPartition(topic, partition))
                    if raw:
                        fetched[topic, partition] = raw
        self._results.fetched = fetched  # aiokafka files them before anything else can run
        return response


class _Results(dict[TopicPartition, Any]):
    """What is fetched and not yet taken. aiokafka's own parser keeps its bytes to itself."""

    fetched: dict[tuple[str, int], bytes]

    def __setitem__(self, tp: TopicPartition, result: Any) -> None:
        if isinstance(result, FetchResult):
            result._partition_records = _Records(result._partition_records, self.fetched.pop(tp))
        super().__setitem__(tp, result)


class _Records(PartitionRecords):  # type: ignore[misc]
    _tp: TopicPartition
    next_fetch_offset: int

    def __init__(self, theirs: PartitionRecords, raw: bytes) -> None:
        aborted, start = theirs._aborted_transactions, theirs.next_fetch_offset
        super().__init__(theirs._tp, raw, aborted, start, None, None, True, theirs._isolation_level)

    def __iter__(self) -> Any:
        return self._records_iterator

    def _unpack_records(self) -> Iterator[ConsumerRecord]:
        tp, start, held = self._tp, self.next_fetch_offset, 0
        for raw in _batches(self._records):
            if raw[_MAGIC_AT] < 2:
                records, size, end = unpack_legacy(tp, raw), 0, int.from_bytes(raw[:_LENGTH_AT]) + 1
            elif (batch := DefaultRecordBatch(raw)).validate_crc():
                records, size = unpack(tp, batch, raw) if self._is_wanted(batch) else ([], 0)
                end = batch.next_offset
            elif self.next_fetch_offset == start:  # a disk's fault or a network's, and no record's
                raise CorruptRecordException(
                    f"{tp.topic} partition {tp.partition} fails its checksum at offset {start}"
                )
            else:
                return
            for record in records:
                if record.offset >= self.next_fetch_offset:
                    self.next_fetch_offset = record.offset + 1
                    yield record
            self.next_fetch_offset = max(end, self.next_fetch_offset)
            if (held := held + size) > _BYTES_A_FETCH:
                return

    def _is_wanted(self, batch: Any) -> bool:
        if batch.is_transactional and self._isolation_level == READ_COMMITTED:
            self._consume_aborted_up_to(batch.base_offset)
            if batch.is_control_batch:  # it ends the transaction, even if compaction has emptied it
                self._aborted_producers.discard(batch.producer_id)
            elif batch.producer_id in self._aborted_producers:
                return False
        return not batch.is_control_batch


def _batches(fetched: bytes) -> Iterator[bytes]:
    """A fetch may end in the middle of one."""
    at = 0
    while True:
        end = at + _LENGTH_END + int.from_bytes(fetched[at + _LENGTH_AT : at + _LENGTH_END])
        if not at + _MAGIC_AT < end <= len(fetched):
            return
        yield fetched[at:end]
        at = end
