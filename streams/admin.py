"""Creating the topics, and checking that they can keep habitus's promises."""

from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions
from aiokafka.errors import GroupIdNotFound, for_code

from habitus.engine.topics import Topics
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.findings import Blocked, Finding, listed
from habitus.schemas.kafka import connection_options
from habitus.schemas.settings import Settings
from habitus.streams.clients import kafka_errors, running
from habitus.streams.cluster import cluster_of
from habitus.streams.topics.creating import send_creation, try_creating, until_known
from habitus.streams.topics.mending import mend
from habitus.streams.topics.plan import CLEANUP, RETENTION, TIMESTAMPS, make_plan
from habitus.streams.topics.review import review


class Layout(NamedTuple):
    partitions: int
    retention_ms: int | None  # the longest among the topics read; None if it has no end
    compacted: tuple[str, ...] = ()  # the topics read from which Kafka may remove any record


async def create_topics(settings: Settings) -> list[str]:
    """Creates those that are missing, mends what is safe to mend, and says what it did."""
    async with cluster_of(settings) as cluster, kafka_errors(60):
        plan = await make_plan(settings, cluster)
        trial = await try_creating(cluster, plan) if plan.missing else None
        if trial and trial.obstacle:
            raise Blocked(trial.refusal, [trial.obstacle] if trial.is_denied else [])
        done = await mend(cluster, plan)
        if trial:
            for name, error in (await send_creation(cluster, plan, trial.configs)).items():
                raise HabitusError(f"cannot create the topic {name}: {error}")
            await until_known(cluster, plan.missing)
            done += [f"Created the topic {name}." for name in plan.missing]
            if trial.left_out:
                refused = listed(sorted(trial.left_out), 9)
                done.append(f"Kafka refuses habitus's {refused}, so its own values hold.")
        return done


async def review_topics(settings: Settings) -> list[Finding]:
    async with cluster_of(settings) as cluster, kafka_errors(60):
        return review(await make_plan(settings, cluster))


async def check_topics(settings: Settings) -> Layout:
    topics = Topics(settings.topic_prefix)
    async with cluster_of(settings) as cluster, kafka_errors(60):
        found = await cluster.topics(topics.all)
    if cluster.hidden:
        raise HabitusError(f"Kafka's ACLs hide {min(cluster.hidden)}: run `habitus doctor`")
    if missing := [name for name in topics.all if name not in found]:
        raise HabitusError(f"Kafka has no topic {missing[0]}: run `habitus migrate`")
    counts = {name: len(found[name].partitions) for name in topics.consumed}
    configs = {name: found[name].config for name in topics.consumed}
    for name in topics.consumed:
        if found[name].unreadable:
            raise HabitusError(f"cannot read the settings of {name}: {found[name].unreadable}")
        if counts[name] != counts[topics.events]:
            raise HabitusError(
                f"{name} has {counts[name]} partitions and {topics.events} has "
                f"{counts[topics.events]}: the topics that workers read need equal counts; "
                + _way_out(max(counts.values()))
            )
        if configs[name].get(TIMESTAMPS) != "LogAppendTime":
            raise HabitusError(f"{name} needs {TIMESTAMPS}=LogAppendTime, which orders its events")
    retentions = [int(configs[name][RETENTION]) for name in topics.consumed]
    return Layout(
        counts[topics.events],
        None if min(retentions) < 0 else max(retentions),
        tuple(name for name in topics.consumed if "compact" in configs[name][CLEANUP]),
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
        cluster_of(settings) as cluster,
        running(AIOKafkaAdminClient(**connection_options(settings))) as admin,
        kafka_errors(60),
    ):
        found = await cluster.placements(topics.consumed)
        counts = {name: len(topic.partitions) for name, topic in found.items()}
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
            await until_known(cluster, short, lambda topic: len(topic.partitions) >= partitions)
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
