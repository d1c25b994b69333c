"""Creating the topics, and checking that they can keep habitus's promises."""

import asyncio
from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import GroupIdNotFound, TopicAlreadyExistsError, for_code

from habitus.engine.topics import MAX_RECORD_BYTES, Topics
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.kafka import connection_options
from habitus.schemas.settings import Settings
from habitus.schemas.times import DAY, HOUR
from habitus.streams.clients import kafka_errors, running

_TIMESTAMPS = "message.timestamp.type"


class Layout(NamedTuple):
    partitions: int
    retention_ms: int | None  # the longest among the topics read; None if it has no end
    compacted: tuple[str, ...] = ()  # the topics read from which Kafka may remove any record


async def create_topics(settings: Settings) -> list[str]:
    """Creates those that are missing, and returns their names. It alters none."""
    topics = Topics(settings.topic_prefix)
    async with (
        running(AIOKafkaAdminClient(**connection_options(settings))) as admin,
        kafka_errors(60),
    ):
        existing = await _partition_counts(admin, topics)
        missing = [name for name in _all(topics) if name not in existing]
        if missing:
            brokers = len((await admin.describe_cluster())["brokers"])
            partitions = existing.get(topics.events, settings.partitions)
            copies = settings.replication_factor or min(brokers, 3)
            wanted = [
                NewTopic(name, partitions, copies, topic_configs=_config(settings, name, copies))
                for name in missing
            ]
            for name, code, *message in (await admin.create_topics(wanted)).topic_errors:
                if code and for_code(code) is not TopicAlreadyExistsError:
                    raise HabitusError(
                        f"cannot create the topic {name}: {for_code(code)(*message)}"
                    )
            while len(await _partition_counts(admin, topics)) < len(_all(topics)):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
        return missing


async def check_topics(settings: Settings) -> Layout:
    topics = Topics(settings.topic_prefix)
    async with (
        running(AIOKafkaAdminClient(**connection_options(settings))) as admin,
        kafka_errors(60),
    ):
        counts = await _partition_counts(admin, topics)
        if missing := [name for name in _all(topics) if name not in counts]:
            raise HabitusError(f"Kafka has no topic {missing[0]}: run `habitus migrate`")
        configs = await _configs(admin, topics.consumed)
    for name in topics.consumed:
        if counts[name] != counts[topics.events]:
            raise HabitusError(
                f"{name} has {counts[name]} partitions and {topics.events} has "
                f"{counts[topics.events]}: the topics that workers read need equal counts; "
                + _way_out(max(counts[topic] for topic in topics.consumed))
            )
        if configs[name].get(_TIMESTAMPS) != "LogAppendTime":
            raise HabitusError(f"{name} needs {_TIMESTAMPS}=LogAppendTime, which orders its events")
    retentions = [int(configs[name]["retention.ms"]) for name in topics.consumed]
    return Layout(
        counts[topics.events],
        None if min(retentions) < 0 else max(retentions),
        tuple(name for name in topics.consumed if "compact" in configs[name]["cleanup.policy"]),
    )


def check_layout(layout: Layout, laid_out_for: int) -> None:
    if layout.partitions != laid_out_for:
        raise HabitusError(
            f"the topics have {layout.partitions} partitions, but users' state is laid out for "
            f"{laid_out_for}; {_way_out(max(layout.partitions, laid_out_for))}"
        )


async def grow_topics(settings: Settings, partitions: int) -> list[str]:
    """Adds partitions to the topics that workers read, and returns those that gained some."""
    topics = Topics(settings.topic_prefix)
    async with (
        running(AIOKafkaAdminClient(**connection_options(settings))) as admin,
        kafka_errors(60),
    ):
        counts = await _partition_counts(admin, topics)
        for name in topics.consumed:
            if name not in counts:
                raise HabitusError(f"Kafka has no topic {name}: run `habitus migrate`")
            if counts[name] > partitions:
                raise HabitusError(
                    f"{name} has {counts[name]} partitions, and Kafka cannot remove any"
                )
        short = [name for name in topics.consumed if counts[name] < partitions]
        if short:
            await admin.create_partitions({name: NewPartitions(partitions) for name in short})
        while any(counts[name] < partitions for name in short):
            await asyncio.sleep(0.1)
            counts = await _partition_counts(admin, topics)
        return short


async def check_no_workers(settings: Settings) -> None:
    async with (
        running(AIOKafkaAdminClient(**connection_options(settings))) as admin,
        kafka_errors(60),
    ):
        (response,) = await admin.describe_consumer_groups([Topics(settings.topic_prefix).group])
    code, _, _, _, _, members, *_ = response.groups[0]
    if code and for_code(code) is not GroupIdNotFound:
        raise Unavailable(f"Kafka: {for_code(code)()}")
    if members:
        raise HabitusError(
            f"stop the workers first: {len(members)} still in the consumer group "
            "(a killed one stays there until its session ends)"
        )


async def reported_offsets(settings: Settings) -> dict[TopicPartition, int]:
    """How far the workers last told Kafka that they had read and answered."""
    async with (
        running(AIOKafkaAdminClient(**connection_options(settings))) as admin,
        kafka_errors(60),
    ):
        found = await admin.list_consumer_group_offsets(Topics(settings.topic_prefix).group)
    return {tp: stored.offset for tp, stored in found.items() if stored.offset >= 0}


def _way_out(partitions: int) -> str:
    return f"stop the workers and run `habitus repartition {partitions}`"


def _all(topics: Topics) -> list[str]:
    return [*topics.consumed, *topics.outputs, topics.receipts, topics.merges]


def _config(settings: Settings, name: str, copies: int) -> dict[str, str]:
    is_receipts = name == Topics(settings.topic_prefix).receipts
    retention = HOUR if is_receipts else round(settings.retention_days * DAY)
    return {
        _TIMESTAMPS: "LogAppendTime",
        "retention.ms": str(retention),
        "segment.ms": str(min(retention, DAY)),
        "max.message.bytes": str(MAX_RECORD_BYTES),
        "min.insync.replicas": str(min(max(copies - 1, 1), 2)),
    }


async def _partition_counts(admin: Any, topics: Topics) -> dict[str, int]:
    # All topics are listed, because asking for one by name may create it, wrongly configured.
    wanted = set(_all(topics))
    described = await admin.describe_topics(None)
    return {
        t["topic"]: len(t["partitions"])
        for t in described
        if t["topic"] in wanted and t["partitions"]
    }


async def _configs(admin: Any, names: list[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    found = {}
    for response in await admin.describe_configs(resources):
        for code, message, _, name, entries in response.resources:
            if code:
                raise HabitusError(f"cannot read the settings of {name}: {for_code(code)(message)}")
            found[name] = {entry[0]: entry[1] for entry in entries}
    return found
