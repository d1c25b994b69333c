"""Listening on Kafka for the receipts of what this process has sent."""

import asyncio
import uuid
from weakref import WeakValueDictionary

import msgspec
import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from habitus.engine.receipts import Chain, Receipt
from habitus.schemas.partitions import partition_of
from habitus.schemas.settings import Settings
from habitus.streams.clients import kafka_errors, new_consumer, start, stop

log = structlog.get_logger()
_decode_receipt = msgspec.json.Decoder(Receipt).decode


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
                    receipt = _decode_receipt(record.value)
                    if chain := self._chains.get(receipt.ticket.rpartition(":")[0]):
                        chain.take(receipt)
            except (KafkaError, msgspec.DecodeError) as error:
                log.warning("cannot read receipts", cause=type(error).__name__)
                await asyncio.sleep(0.5)
