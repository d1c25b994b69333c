"""The webhook's outputs from Kafka, in a consumer group of its own."""

from contextlib import suppress

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from habitus.engine.topics import Topics
from habitus.schemas.settings import Settings
from habitus.service.tasks import all_to_end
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
        while True:
            async with kafka_errors():
                fetched = await consumer.getmany(timeout_ms=500, max_records=_RECORDS_A_POLL)
                await all_to_end(_hand_over(consumer, webhook, *one) for one in fetched.items())


async def _hand_over(
    consumer: AIOKafkaConsumer,
    webhook: Webhook,
    partition: TopicPartition,
    records: list[ConsumerRecord],
) -> None:
    # After a rebalance the partition is another worker's, who goes on from the last commit.
    with suppress(CommitFailedError, IllegalStateError):
        for record in records:
            if record.value:
                await webhook.take(record.value, record.timestamp)
            await consumer.commit({partition: record.offset + 1})
