"""Whether records wait for a worker, asked on connections that its reading does not use."""

from collections.abc import Collection, Mapping
from contextlib import aclosing

from aiokafka import TopicPartition

from habitus.schemas.settings import Settings
from habitus.streams.clients import (
    KeptClient,
    kafka_errors,
    new_consumer,
    new_probe,
    running,
)
from habitus.streams.reader import KafkaReader, partitions_of

Spans = Mapping[TopicPartition, tuple[int, int]]
_SECONDS = 5


class Backlog:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._probe = KeptClient(lambda: new_probe(settings))

    async def ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        """They count what lies behind an open transaction."""
        is_new = not self._probe.is_open
        async with kafka_errors(_SECONDS), self._probe.use() as probe:
            if is_new:
                await partitions_of(probe, {tp.topic for tp in partitions})
            return dict(await probe.end_offsets(list(partitions)))

    async def open_transactions(self, spans: Spans) -> dict[TopicPartition, int]:
        """The offset of each that began before its span's end."""
        async with kafka_errors(_SECONDS), running(new_consumer(self._settings)) as consumer:
            await partitions_of(consumer, {tp.topic for tp in spans})
            stable = await consumer.end_offsets(list(spans))
        return {tp: stable[tp] for tp, (_, end) in spans.items() if stable[tp] < end}

    async def has_records(self, spans: Spans) -> bool:
        """Transactions' markers and aborted records take up offsets too."""
        reading = KafkaReader(self._settings).read_spans(spans)
        async with kafka_errors(_SECONDS), aclosing(reading) as records:
            return await anext(records, None) is not None

    async def close(self) -> None:
        await self._probe.close()
