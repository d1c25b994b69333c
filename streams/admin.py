"""Creating the topics, and checking that they can keep habitus's promises."""

import asyncio
from typing import Any, NamedTuple

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAlreadyExistsError, for_code

from habitus.schemas.errors import HabitusError
from habitus.schemas.kafka import connection_options
from habitus.schemas.settings import Settings
from habitus.schemas.times import DAY, HOUR
from habitus.streams.clients import kafka_errors, running
from habitus.streams.topics import MAX_RECORD_BYTES, Topics

_TIMESTAMPS = "message.timestamp.type"


class Layout(NamedTuple):
    partitions: int
    retention_ms: int | None  # the longest among the topics read; None if it has no end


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
                f"{counts[topics.events]}: the topics that workers read need equal counts"
            )
        if configs[name].get(_TIMESTAMPS) != "LogAppendTime":
            raise HabitusError(f"{name} needs {_TIMESTAMPS}=LogAppendTime, which orders its events")
    retentions = [int(configs[name]["retention.ms"]) for name in topics.consumed]
    return Layout(counts[topics.events], None if min(retentions) < 0 else max(retentions))


def _all(topics: Topics) -> list[str]:
    return [*topics.consumed, *topics.outputs, topics.receipts]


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
