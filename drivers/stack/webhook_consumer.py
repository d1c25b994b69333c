"""The webhook's outputs from Kafka, in a consumer group of its own."""

import asyncio
import time
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from habitus.engine.topics import Topics
from habitus.schemas.settings import Settings
from habitus.service.webhook import Webhook
from habitus.streams.clients import kafka_errors, new_consumer, running

_RECORDS_A_POLL = 20
_POLL_INTERVAL_MS = 30 * 60_000  # longer than a poll's records can take


async def run(settings: Settings, webhook: Webhook) -> None:
    topics = Topics(settings.topic_prefix)
    consumer = new_consumer(
        settings,
        group_id=f"{topics.prefix}webhook",
        auto_offset_reset="earliest",
        max_poll_interval_ms=_POLL_INTERVAL_MS,
    )
    consumer.subscribe(webhook.topics(topics))
    async with running(consumer):
        poller = _Poller(consumer, webhook)
        while True:
            await poller.poll()


class _Poller:
    def __init__(self, consumer: AIOKafkaConsumer, webhook: Webhook) -> None:
        self._consumer, self._webhook = consumer, webhook
        self._backoff: dict[TopicPartition, float] = {}
        self._resume_at: dict[TopicPartition, float] = {}

    async def poll(self) -> None:
        """A partition that must wait is paused, so that this worker stays in the group."""
        paused = self._consumer.paused()
        self._consumer.resume(*(p for p in paused if self._resume_at.get(p, 0) <= time.monotonic()))
        async with kafka_errors():
            fetched = await self._consumer.getmany(timeout_ms=500, max_records=_RECORDS_A_POLL)
            await asyncio.gather(*(self._deliver_all(*batch) for batch in fetched.items()))

    async def _deliver_all(self, partition: TopicPartition, records: list[ConsumerRecord]) -> None:
        # After a rebalance the partition is another worker's, who goes on from the last commit.
        with suppress(CommitFailedError, IllegalStateError):
            for record in records:
                if record.value and (cause := await self._webhook.deliver(record.value)):
                    self._hold(partition, record.offset, cause)
                    return
                self._backoff.pop(partition, None)
                await self._consumer.commit({partition: record.offset + 1})

    def _hold(self, partition: TopicPartition, offset: int, cause: str) -> None:
        wait = self._backoff[partition] = self._webhook.back_off(
            cause, self._backoff.get(partition)
        )
        self._resume_at[partition] = time.monotonic() + wait
        self._consumer.seek(partition, offset)
        self._consumer.pause(partition)
