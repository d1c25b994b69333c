"""Sending what was committed: to Redis first, so that whoever hears of a rule can read it there."""

import asyncio
from typing import Any

import structlog
from aiokafka import AIOKafkaProducer
from aiokafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

from habitus.engine.outbox import (
    Forward,
    Item,
    Originals,
    OutboxRow,
    Refuse,
    Rendered,
    pack,
    refused_instead,
    render,
    unpack_items,
)
from habitus.engine.topics import Topics
from habitus.schemas.errors import Unavailable
from habitus.schemas.partitions import partition_of
from habitus.schemas.settings import Settings
from habitus.storage.postgres.journal import Journal
from habitus.storage.redis.rule_cache import RuleCache
from habitus.streams.clients import KeptClient, new_producer
from habitus.streams.reader import KafkaReader

log = structlog.get_logger()
_NEVER_ACCEPTED = (MessageSizeTooLargeError, RecordListTooLargeError)
_SEND_SECONDS = 60


class Outbox:
    """At least once, in order, and always with the same ids. Redis may lag; it holds nothing up."""

    def __init__(self, settings: Settings, journal: Journal, rule_cache: RuleCache) -> None:
        self._settings, self._topics = settings, Topics(settings.topic_prefix)
        self._journal, self._rule_cache = journal, rule_cache
        self._producer = KeptClient(lambda: new_producer(settings))
        self._producing = asyncio.Lock()

    async def send(
        self, rows: list[OutboxRow], items: list[Item], originals: Originals
    ) -> list[OutboxRow]:
        """`items` are those of the Kafka rows, in order. Returns the rows to be marked as sent."""
        await self._rule_cache.refresh({row.lane for row in rows if row.sink == "redis"})
        for records in render(items, originals, self._topics, self._settings.max_record_bytes):
            await self.produce(records)
        return [row for row in rows if row.sink == "kafka"]

    async def recover(self, rows: list[OutboxRow]) -> None:
        """Send what was left when these lanes were last given up."""
        items = [item for row in rows if row.sink == "kafka" for item in unpack_items(row.payload)]
        wanted = [item.position for item in items if isinstance(item, Forward | Refuse)]
        originals = await KafkaReader(self._settings).read_positions(wanted)
        await self._journal.mark_sent(await self.send(rows, items, originals))

    async def produce(self, records: list[Rendered]) -> None:
        if not records:
            return
        async with self._producing:
            if await self._try(records) is None:
                return
            for record in records:  # to find those at fault
                error = await self._try([record])
                if error is not None and (letter := refused_instead(record, self._topics)):
                    record, error = letter, await self._try([letter])
                if error is not None:
                    log.error("parked an output", topic=record.topic, cause=error)
                    await self._journal.park(record.topic, error, pack(record.item))

    async def close(self) -> None:
        await self._producer.close()

    async def _try(self, records: list[Rendered]) -> str | None:
        """The fault, if Kafka will never accept one of them. Any other failure is raised."""
        try:
            async with self._producer.use(_SEND_SECONDS) as producer:
                await _produce(producer, records)
        except Unavailable as error:
            if isinstance(error.__cause__, _NEVER_ACCEPTED):
                return type(error.__cause__).__name__
            raise
        return None


async def _produce(producer: AIOKafkaProducer, records: list[Rendered]) -> None:
    """Whole record batches are handed over, which costs far less than a call for each record."""
    counts = {
        topic: len(await producer.partitions_for(topic)) for topic in {r.topic for r in records}
    }
    batches: dict[tuple[str, int], list[Any]] = {}
    for record in records:
        topic, partition = record.topic, record.partition
        place = topic, partition_of(record.key, counts[topic]) if partition is None else partition
        filling = batches.get(place) or batches.setdefault(place, [producer.create_batch()])
        key, value, headers = record.key.encode(), record.value, record.headers
        # An empty batch takes a record of any size.
        while filling[-1].append(timestamp=None, key=key, value=value, headers=headers) is None:
            filling.append(producer.create_batch())

    async def send_in_turn(topic: str, partition: int) -> None:
        for batch in batches[topic, partition]:
            await (await producer.send_batch(batch, topic, partition=partition))

    results = await asyncio.gather(
        *(send_in_turn(*place) for place in batches), return_exceptions=True
    )
    for result in results:
        if isinstance(result, BaseException):
            raise result
