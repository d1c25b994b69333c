"""Reading a lane's topics outside the workers' group: by recorded ranges, or merged anew."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from habitus.engine.records import LaneBatch
from habitus.engine.topics import Topics
from habitus.schemas.errors import Unavailable
from habitus.schemas.settings import Settings
from habitus.streams.clients import kafka_errors, new_consumer, running
from habitus.streams.continuity import LastReads, Loss, find_losses
from habitus.streams.reader import partitions_of
from habitus.streams.watermark import WatermarkMerge

_SECONDS = 30
_RECORDS_A_BATCH = 2000


class Span(NamedTuple):
    """The offsets that a partition holds: the first, and the one after the last."""

    first: int
    end: int


class Rereader:
    """It reads one lane at a time, and holds no more than a fetch of each topic."""

    def __init__(self, consumer: AIOKafkaConsumer, settings: Settings) -> None:
        self._consumer, self._settings = consumer, settings
        self._topics = Topics(settings.topic_prefix)
        self._partition = 0
        self._fetched: dict[str, deque[ConsumerRecord]] = {}

    async def spans(self) -> dict[TopicPartition, Span]:
        async with kafka_errors(_SECONDS):
            partitions = await partitions_of(self._consumer, self._topics.consumed)
            firsts = await self._consumer.beginning_offsets(partitions)
            ends = await self._consumer.end_offsets(partitions)
        return {tp: Span(firsts[tp], ends[tp]) for tp in partitions}

    async def first_since(self, time: int) -> dict[TopicPartition, int]:
        """The offset of the first record from then on, of each partition that has one."""
        async with kafka_errors(_SECONDS):
            partitions = await partitions_of(self._consumer, self._topics.consumed)
            found = await self._consumer.offsets_for_times(dict.fromkeys(partitions, time))
        return {tp: at.offset for tp, at in found.items() if at is not None}

    async def losses(
        self,
        stored: Mapping[TopicPartition, int],
        last_read: LastReads,
        held: Mapping[TopicPartition, Span],
    ) -> dict[TopicPartition, Loss]:
        async with kafka_errors(_SECONDS):
            return await find_losses(self._settings, self._consumer, stored, last_read, held)

    def start(self, partition: int, offsets: Mapping[str, int]) -> None:
        self._partition, self._fetched = partition, {topic: deque() for topic in offsets}
        self._consumer.assign([TopicPartition(topic, partition) for topic in offsets])
        for topic, offset in offsets.items():
            self._consumer.seek(TopicPartition(topic, partition), offset)

    def go_back(self, topic: str, offset: int) -> None:
        self._fetched[topic].clear()
        self._consumer.seek(TopicPartition(topic, self._partition), offset)

    async def take(self, topic: str, first: int, end: int) -> list[ConsumerRecord]:
        """Those of the records that Kafka still has. Ranges are asked for in rising order."""
        fetched = self._fetched[topic]
        taken: list[ConsumerRecord] = []
        while True:
            while fetched and fetched[0].offset < end:
                if (record := fetched.popleft()).offset >= first:
                    taken.append(record)
            if fetched or (taken and taken[-1].offset == end - 1):
                return taken
            records, _ = await self._fetch(topic, end)
            if not records:
                return taken
            fetched.extend(records)

    async def batches(
        self, partition: int, spans: Mapping[str, Span]
    ) -> AsyncGenerator[LaneBatch, None]:
        """The records of these spans, merged as a worker would merge them."""
        positions = {topic: span.first for topic, span in spans.items()}
        ends = {topic: span.end for topic, span in spans.items()}
        merge = WatermarkMerge(positions, _RECORDS_A_BATCH)
        if unread := {topic: at for topic, at in positions.items() if at < ends[topic]}:
            self.start(partition, unread)
        while unread or merge:
            for topic in unread.keys() - merge.full_topics():
                records, position = await self._fetch(topic, end := ends[topic])
                merge.add(topic, [r for r in records if r.offset < end], min(position, end))
                if position >= end:
                    del unread[topic]
            while (part := merge.take(ends)) is not None:
                yield part

    async def _fetch(self, topic: str, end: int) -> tuple[list[ConsumerRecord], int]:
        """The next records and the position after them. There are none only if `end` is reached."""
        tp = TopicPartition(topic, self._partition)
        records: list[ConsumerRecord] = []
        for _ in range(_SECONDS * 10):
            async with kafka_errors(_SECONDS):
                position = await self._consumer.position(tp)
                if records or position >= end:
                    return records, position
                records = (await self._consumer.getmany(tp, timeout_ms=100)).get(tp, [])
        raise Unavailable(f"Kafka did not give offset {position} of {topic} in time")


@asynccontextmanager
async def rereading(settings: Settings) -> AsyncIterator[Rereader]:
    # A fetch that waits for an idle topic would hold up the one that is wanted.
    consumer = new_consumer(settings, auto_offset_reset="earliest", fetch_max_wait_ms=20)
    async with running(consumer):
        yield Rereader(consumer, settings)
