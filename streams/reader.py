"""Reading topics outside the workers' group: by position, by time, or as they grow."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.partitions import Position, partition_of
from habitus.schemas.settings import Settings
from habitus.streams.clients import kafka_errors, new_consumer, new_probe, running

_SECONDS = 30
_PAGE = 5000  # records


class KafkaReader:
    name = "Kafka"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def held(
        self, topics: Collection[str], key: str | None = None
    ) -> dict[TopicPartition, tuple[int, int]]:
        async with running(new_probe(self._settings)) as consumer, kafka_errors(_SECONDS):
            partitions = await partitions_of(consumer, topics, key)
            firsts = await consumer.beginning_offsets(partitions)
            ends = await consumer.end_offsets(partitions)
        return {tp: (firsts[tp], ends[tp]) for tp in partitions}

    async def read_positions(
        self, positions: Collection[Position]
    ) -> dict[Position, ConsumerRecord]:
        spans: dict[TopicPartition, tuple[int, int]] = {}
        wanted = {one for one in positions if one.offset >= 0}  # the others were in a moved file
        for topic, partition, offset in wanted:
            first, end = spans.get(tp := TopicPartition(topic, partition), (offset, offset))
            spans[tp] = min(first, offset), max(end, offset + 1)
        if not spans:
            return {}
        async with running(_reader(self._settings)) as consumer:
            async with kafka_errors(_SECONDS):  # a topic that was made anew may end before them
                partitions = await partitions_of(consumer, {tp.topic for tp in spans})
                ends = await consumer.end_offsets(list(spans.keys() & partitions))
            spans = {tp: (first, min(end, ends.get(tp, 0))) for tp, (first, end) in spans.items()}
            return {
                position: record
                async for record in _read(consumer, spans)
                if (position := Position(record.topic, record.partition, record.offset)) in wanted
            }

    async def read_spans(
        self, spans: Mapping[tuple[str, int], tuple[int, int]]
    ) -> AsyncGenerator[ConsumerRecord, None]:
        if spans:
            async with running(_reader(self._settings)) as consumer:
                async for record in _read(
                    consumer, {TopicPartition(*tp): span for tp, span in spans.items()}
                ):
                    yield record

    async def read_since(
        self,
        topics: Collection[str],
        since: int,
        *,
        key: str | None = None,
        follow: bool = False,
    ) -> AsyncGenerator[ConsumerRecord, None]:
        async with running(_reader(self._settings)) as consumer:
            async with kafka_errors(_SECONDS):
                partitions = await partitions_of(consumer, topics, key)
                spans = await _spans_since(consumer, dict.fromkeys(partitions, since))
            if follow:
                spans = {tp: (first, 2**63) for tp, (first, _) in spans.items()}
            async with aclosing(_read(consumer, spans, patient=follow)) as records:
                async for record in records:
                    yield record

    async def read_back(
        self, topic: str, since: Mapping[int, int], prefix: bytes
    ) -> AsyncGenerator[ConsumerRecord, None]:
        """The records whose keys begin so, the latest first. `since` has a time for each partition,
        whose numbers wrap around. One is read back to that time, or to a page with none of them."""
        if not since:
            return
        async with running(_reader(self._settings)) as consumer:
            async with kafka_errors(_SECONDS):
                partitions = await partitions_of(consumer, [topic])
                latest_first = sorted(since, key=since.__getitem__, reverse=True)
                times = {partitions[n % len(partitions)]: since[n] for n in latest_first}
                spans = await _spans_since(consumer, times)
            while pages := {
                tp: (max(first, end - _PAGE), end)
                for tp, (first, end) in spans.items()
                if first < end
            }:
                found = [
                    r async for r in _read(consumer, pages) if (r.key or b"").startswith(prefix)
                ]
                for record in reversed(found):
                    yield record
                going_on = {TopicPartition(topic, record.partition) for record in found}
                spans = {tp: (spans[tp][0], pages[tp][0]) for tp in going_on}

    async def tail(self, topic: str) -> AsyncGenerator[list[ConsumerRecord], None]:
        async with running(_reader(self._settings)) as consumer:
            async with kafka_errors(_SECONDS):
                ends = await consumer.end_offsets(await partitions_of(consumer, [topic]))
            consumer.assign(list(ends))
            for tp, end in ends.items():
                consumer.seek(tp, end)
            yield []
            while True:
                async with kafka_errors():
                    fetched = await consumer.getmany(timeout_ms=1000)
                yield [record for records in fetched.values() for record in records]


async def partitions_of(
    consumer: AIOKafkaConsumer, topics: Collection[str], key: str | None = None
) -> list[TopicPartition]:
    cluster = await consumer._client.fetch_all_metadata()
    if missing := set(topics) - cluster.topics():
        raise HabitusError(f"Kafka has no topic {min(missing)}: run `habitus migrate`")
    # Or else offsets are asked for a topic at a time, with a pause after each.
    await asyncio.gather(*map(consumer._client.add_topic, topics))
    counts = {topic: len(cluster.partitions_for_topic(topic)) for topic in topics}
    if key is not None:
        return [TopicPartition(topic, partition_of(key, count)) for topic, count in counts.items()]
    return [TopicPartition(topic, n) for topic, count in counts.items() for n in range(count)]


async def _spans_since(
    consumer: AIOKafkaConsumer, times: Mapping[TopicPartition, int]
) -> dict[TopicPartition, tuple[int, int]]:
    ends = await consumer.end_offsets(list(times))
    found = await consumer.offsets_for_times({tp: max(time, 0) for tp, time in times.items()})
    return {tp: (at.offset if (at := found.get(tp)) else end, end) for tp, end in ends.items()}


def _reader(settings: Settings) -> AIOKafkaConsumer:
    return new_consumer(settings, auto_offset_reset="earliest")


async def _read(
    consumer: AIOKafkaConsumer,
    spans: Mapping[TopicPartition, tuple[int, int]],
    patient: bool = False,
) -> AsyncGenerator[ConsumerRecord, None]:
    ends = {tp: end for tp, (first, end) in spans.items() if first < end}
    consumer.assign(list(ends))
    for tp in ends:
        consumer.seek(tp, spans[tp][0])
    quiet = 0
    while ends:
        async with kafka_errors():
            fetched = await consumer.getmany(timeout_ms=1000)
        quiet = 0 if fetched or patient else quiet + 1
        if quiet > _SECONDS:
            raise Unavailable("Kafka did not answer in time")
        for tp, records in fetched.items():
            for record in records:
                if record.offset < ends.get(tp, 0):
                    yield record
        async with kafka_errors(None if patient else _SECONDS):
            for tp, end in list(ends.items()):
                if await consumer.position(tp) >= end:
                    consumer.pause(tp)
                    del ends[tp]
