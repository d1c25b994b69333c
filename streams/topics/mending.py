"""Mending topics that took the brokers' defaults, as far as that can lose or reorder nothing.

What someone has set on a topic is never changed. Whatever is left, `review` names with its cure.
"""

import asyncio
from contextlib import suppress
from typing import Any

from aiokafka.errors import IncompatibleBrokerVersion
from aiokafka.protocol.admin import AlterPartitionReassignmentsRequest, CreatePartitionsRequest

from habitus.streams.cluster import AWAY, Cluster, Topic
from habitus.streams.topics.creating import until_known
from habitus.streams.topics.plan import IN_SYNC, SIZE, TIMESTAMPS, UNCLEAN, TopicPlan
from habitus.streams.topics.review import broken
from habitus.streams.wire import TOPIC, SetConfigs


async def mend(cluster: Cluster, plan: TopicPlan) -> list[str]:
    """Returns a line for each topic that it changed."""
    done = []
    for topic in plan.found.values():
        changes = []
        with suppress(IncompatibleBrokerVersion):
            if plan.is_accident(topic) and await _was_never_written(cluster, topic):
                changes += await _add_replicas(cluster, plan, topic)
                changes += await _add_partitions(cluster, plan, topic)
                wanted = plan.config(topic.name, topic.copies)
            else:
                wanted = _harmless(plan, topic)
            changes += await _configure(cluster, topic, wanted)
        if changes:
            done.append(f"Mended the topic {topic.name}: {', '.join(changes)}.")
    return done


def _harmless(plan: TopicPlan, topic: Topic) -> dict[str, str]:
    keys = {SIZE, UNCLEAN}
    if topic.name not in plan.topics.consumed:
        keys.add(TIMESTAMPS)
    if all(len(partition.in_sync) > 1 for partition in topic.partitions):
        keys.add(IN_SYNC)
    return {rule.key: value for rule, value in broken(plan, topic) if rule.key in keys - topic.own}


async def _was_never_written(cluster: Cluster, topic: Topic) -> bool:
    ends: list[int] = []
    for leader in {partition.leader for partition in topic.partitions} & {*cluster.brokers}:
        with suppress(*AWAY):
            ends += (await cluster.ends(leader, [topic])).values()
    return ends == [0] * len(topic.partitions)


async def _add_replicas(cluster: Cluster, plan: TopicPlan, topic: Topic) -> list[str]:
    if topic.copies >= plan.copies or len(plan.live) < plan.copies:
        return []
    wanted: list[Any] = [(n, brokers, {}) for n, brokers in plan.with_more_replicas(topic).items()]
    request = AlterPartitionReassignmentsRequest(_ms(cluster), [(topic.name, wanted, {})], {})
    answer = await cluster.change(request)
    if answer.error_code or any(one[1] for _, some, _ in answer.responses for one in some):
        return []
    await until_known(
        cluster,
        [topic.name],
        lambda now: all(len(partition.in_sync) >= plan.copies for partition in now.partitions),
    )
    topic.partitions = (await cluster.placements([topic.name]))[topic.name].partitions
    return [f"{plan.copies} replicas"]


async def _add_partitions(cluster: Cluster, plan: TopicPlan, topic: Topic) -> list[str]:
    if len(topic.partitions) >= (count := plan.partitions):
        return []
    request = CreatePartitionsRequest([(topic.name, (count, None))], _ms(cluster), False)
    if (await cluster.change(request)).topic_errors[0][1]:
        return []
    await until_known(cluster, [topic.name], lambda now: len(now.partitions) >= count)
    return [f"{count} partitions"]


async def _configure(cluster: Cluster, topic: Topic, wanted: dict[str, str]) -> list[str]:
    """One at a time, since a host may refuse any. Returns those that now differ."""
    taken = {}
    for key, value in wanted.items():
        request = SetConfigs([(TOPIC, topic.name, [(key, 0, value)])], False)
        if not (await cluster.change(request)).resources[0][0]:
            taken[key] = value
    for _ in range(100):  # a broker hears of it a moment later, and a host may keep its own value
        if not taken or {*taken} <= (await cluster.topics([topic.name]))[topic.name].own:
            break
        await asyncio.sleep(0.05)
    return [f"{key}={value}" for key, value in taken.items() if topic.config.get(key) != value]


def _ms(cluster: Cluster) -> int:
    return round(cluster.seconds * 1000)
