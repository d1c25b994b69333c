"""Questions to Kafka that monitoring asks, on connections of their own."""

from collections.abc import Mapping

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import GroupIdNotFound, for_code

from habitus.engine.topics import Topics
from habitus.schemas.errors import Misconfigured, Unavailable
from habitus.schemas.kafka import connection_options
from habitus.schemas.partitions import Lane
from habitus.schemas.settings import Settings
from habitus.streams.clients import (
    KeptClient,
    kafka_errors,
    new_consumer,
    new_probe,
    running,
    start,
    stop,
)
from habitus.streams.reader import partitions_of


class Pinger:
    """Keeps its connection between pings, and makes a new one after a failure."""

    def __init__(self, settings: Settings) -> None:
        self._consumer = KeptClient(lambda: new_consumer(settings))

    async def ping(self) -> None:
        async with self._consumer.use() as consumer:
            await consumer.topics()

    async def close(self) -> None:
        await self._consumer.close()


async def check_admitted(settings: Settings) -> None:
    """Raises `Misconfigured` if Kafka will not let us in. A Kafka that is away passes."""
    try:
        await stop(await start(new_consumer(settings)))
    except Misconfigured:
        raise
    except Unavailable:
        pass


async def first_after(settings: Settings, times: Mapping[Lane, int]) -> dict[Lane, int]:
    """The broker's time for each lane's first record after a time, or else that time itself."""
    topics = Topics(settings.topic_prefix)
    partitions = {
        lane: [TopicPartition(topic, lane.partition) for topic in topics.read_by[lane.side]]
        for lane in times
    }
    async with running(new_probe(settings)) as consumer, kafka_errors():
        await partitions_of(consumer, topics.consumed)  # so that it knows their leaders
        wanted = {tp: times[lane] + 1 for lane, some in partitions.items() for tp in some}
        found = await consumer.offsets_for_times(wanted)
    return {
        lane: min((found[tp].timestamp for tp in some if found[tp]), default=times[lane])
        for lane, some in partitions.items()
    }


async def count_workers(settings: Settings) -> int:
    """The members of the consumer group. A dead one counts until its session has ended."""
    async with (
        running(AIOKafkaAdminClient(**connection_options(settings))) as admin,
        kafka_errors(),
    ):
        (response,) = await admin.describe_consumer_groups([Topics(settings.topic_prefix).group])
        code, _, _, _, _, members, *_ = response.groups[0]
        if code and for_code(code) is not GroupIdNotFound:
            raise for_code(code)()
    return len(members)
