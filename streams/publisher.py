"""Sending events to their Kafka topics, in order, and listening for their receipts."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from weakref import WeakValueDictionary

import msgspec
import structlog
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.structs import RecordMetadata

from habitus.engine.publishing import Outgoing, Publisher
from habitus.engine.receipts import Chain, Receipt
from habitus.engine.topics import MAX_RECORD_BYTES, SEQUENCE, WAIT, Topics
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.partitions import Position, partition_of
from habitus.schemas.settings import Settings
from habitus.streams.clients import kafka_errors, new_consumer, new_producer, start, stop

log = structlog.get_logger()
_decode_receipt = msgspec.json.Decoder(Receipt).decode
_RECOUNT_SECONDS = 5


class Listener:
    """Reads the one partition of the receipts topic that holds this process's receipts."""

    def __init__(self, consumer: AIOKafkaConsumer, name: str) -> None:
        self._consumer, self._name, self._count = consumer, name, 0
        self._chains: WeakValueDictionary[str, Chain] = WeakValueDictionary()
        self._task = asyncio.create_task(self._listen())

    @classmethod
    async def open(cls, settings: Settings, topic: str, partitions: int) -> "Listener":
        name, consumer = (
            uuid.uuid4().hex,
            await start(new_consumer(settings, auto_offset_reset="earliest")),
        )
        try:
            async with kafka_errors(settings.wait_seconds):
                tp = TopicPartition(topic, partition_of(name, partitions))
                end = (await consumer.end_offsets([tp]))[tp]
                consumer.assign([tp])
                consumer.seek(tp, end)
        except BaseException:
            await stop(consumer)
            raise
        return cls(consumer, name)

    def follow(self) -> Chain:
        self._count += 1
        chain = Chain(f"{self._name}:{self._count}")
        self._chains[chain.name] = chain
        return chain

    async def close(self) -> None:
        self._task.cancel()
        await stop(self._consumer)

    async def _listen(self) -> None:
        own = self._name.encode()
        while True:
            try:
                fetched = await self._consumer.getmany(timeout_ms=1000)
                for record in (r for records in fetched.values() for r in records if r.key == own):
                    try:
                        receipt = _decode_receipt(record.value or b"")
                    except (ValueError, RecursionError):
                        continue  # no worker wrote it
                    if chain := self._chains.get(receipt.ticket.rpartition(":")[0]):
                        chain.take(receipt)
            except KafkaError as error:
                log.warning("cannot read receipts", cause=type(error).__name__)
                await asyncio.sleep(0.5)


class KafkaPublisher(Publisher):
    """It connects on first use."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._topics = Topics(settings.topic_prefix)
        self._producer: AIOKafkaProducer | None = None
        self._listener: Listener | None = None
        self._opening = asyncio.Lock()
        self._sequence, self._recount_at = 0, 0.0

    async def send(self, events: Sequence[Outgoing]) -> list[Position]:
        producer, places = await self.connect(), []
        if time.monotonic() > self._recount_at:  # topics may have grown; nothing waits for this
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
            producer.client.force_metadata_update()
        try:
            for wave in self._waves(events):
                async with kafka_errors(self._settings.wait_seconds):
                    acks = [await self._hand_over(producer, event) for event in wave]
                    places += [await acks[0]] if len(acks) == 1 else await asyncio.gather(*acks)
        except Unavailable:
            # An idempotent producer that has given up on a batch cannot be trusted with another.
            if self._producer is producer:
                self._producer = None
                await stop(producer)
            raise
        return [Position(place.topic, place.partition, place.offset) for place in places]

    async def follow(self, events: Sequence[Outgoing]) -> list[Chain]:
        listener = await self._listen()
        chains = [listener.follow() for _ in events]
        for event, chain in zip(events, chains, strict=True):
            event.headers[WAIT] = chain.ticket.encode()
        await self.send(events)
        return chains

    async def connect(self) -> AIOKafkaProducer:
        if self._producer is None:
            async with self._opening:
                if self._producer is None:
                    producer = await start(new_producer(self._settings))
                    try:
                        await self._count_partitions(producer, self._topics.events)
                    except BaseException:
                        await stop(producer)
                        raise
                    self._producer = producer
        return self._producer

    async def ping(self) -> None:
        await self._count_partitions(await self.connect(), self._topics.events)

    async def close(self) -> None:
        if self._listener is not None:
            await self._listener.close()
        if self._producer is not None:
            await stop(self._producer)

    async def _listen(self) -> Listener:
        if self._listener is None:
            producer, topic = await self.connect(), self._topics.receipts
            async with self._opening:
                if self._listener is None:
                    partitions = await self._count_partitions(producer, topic)
                    self._listener = await Listener.open(self._settings, topic, partitions)
        return self._listener

    async def _count_partitions(self, producer: AIOKafkaProducer, topic: str) -> int:
        async with kafka_errors(5):
            partitions = (await producer.client.fetch_all_metadata()).partitions_for_topic(topic)
        if not partitions:
            raise HabitusError(f"Kafka has no topic {topic}: run `habitus migrate`")
        return len(partitions)

    def _waves(self, events: Sequence[Outgoing]) -> list[list[Outgoing]]:
        """Kafka keeps order only within a topic, so a user's next topic waits for the next wave."""
        waves: list[list[Outgoing]] = []
        last: dict[str | None, tuple[str, int]] = {}
        for event in events:
            topic = self._topics.for_type(event.type)
            last_topic, wave = last.get(event.user_id, (topic, 0))
            wave += last_topic != topic
            last[event.user_id] = topic, wave
            if wave == len(waves):
                waves.append([])
            waves[wave].append(event)
        return waves

    async def _hand_over(
        self, producer: AIOKafkaProducer, event: Outgoing
    ) -> asyncio.Future[RecordMetadata]:
        topic = self._topics.for_type(event.type)
        partitions = len(await producer.partitions_for(topic))
        self._sequence = max(self._sequence + 1, time.time_ns() // 1000)
        acknowledged: asyncio.Future[RecordMetadata] = await producer.send(
            topic,
            event.raw[: MAX_RECORD_BYTES // 2],  # what is cut is far too large anyway
            key=None if event.user_id is None else event.user_id.encode(),
            partition=partition_of(event.user_id or "", partitions),
            headers=[(SEQUENCE, b"%d" % self._sequence), *event.headers.items()],
        )
        return acknowledged
