"""Kafka: its brokers, habitus's topics and rights, and the workers' group."""

from collections.abc import AsyncIterator, Iterator

from aiokafka.errors import GroupAuthorizationFailedError, IncompatibleBrokerVersion, KafkaError
from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.group import HeartbeatRequest
from aiokafka.protocol.metadata import MetadataRequest

from habitus.drivers.doctor.visit import Visit
from habitus.schemas.findings import Finding, Level, counted, listed
from habitus.schemas.settings import from_environment
from habitus.service.webhook_settings import WebhookSettings
from habitus.streams import clocks
from habitus.streams.cluster import Cluster, cluster_of
from habitus.streams.topics import commands
from habitus.streams.topics.creating import try_creating
from habitus.streams.topics.plan import IN_SYNC, TopicPlan, make_plan
from habitus.streams.topics.review import review, summary
from habitus.streams.wire import TopicRights

_OPERATIONS = dict(zip(commands.TOPIC_RIGHTS, (3, 4, 8, 10), strict=True))  # Kafka's numbers
_UNTOLD = -(2**31)
_DESCRIBE_CLUSTER = 60
_OFFSETS = "__consumer_offsets"


async def examine(visit: Visit) -> AsyncIterator[Finding]:
    async with cluster_of(visit.settings, visit.seconds) as cluster:
        yield await _brokers(cluster)
        yield await _version(cluster)
        plan = await make_plan(visit.settings, cluster)
        if events := plan.found.get(plan.topics.events):
            visit.topic_partitions = len(events.partitions)
        if plan.missing:
            yield await _missing(cluster, plan)
        if plan.found:
            for finding in review(plan) or [Finding("topic-settings", "ok", summary(plan))]:
                yield finding
        for finding in (*_redundancy(plan), *_in_sync(plan)):
            yield finding
        yield await _rights(cluster, plan)
        async for finding in _defaults(cluster, plan):
            yield finding
        workers = await _count_workers(cluster, plan)
        if not plan.missing and workers is not None:
            running = f"The group {plan.topics.group} has {counted(workers, 'worker')}."
            if workers:
                yield Finding("workers", "ok", running)
            else:
                yield Finding("workers", "note", running, "Run `habitus worker`.")
        readings = await clocks.by_writing(cluster, plan) if visit.may_write else {}
        if workers and len(readings) < len(plan.live):
            readings = await clocks.by_watching(cluster, plan) | readings
        visit.broker_clocks = {f"broker {n}": reading for n, reading in readings.items()}
        visit.unread_clocks = [f"broker {n}" for n in plan.live if n not in readings]


async def _brokers(cluster: Cluster) -> Finding:
    answers, fenced = await cluster.ask_all(MetadataRequest([])), await cluster.fenced()
    if silent := [f"{n} at {at}" for n, at in sorted(cluster.brokers.items()) if n not in answers]:
        return Finding(
            "brokers",
            "fault",
            f"Kafka sends clients to broker {listed(silent)}, which does not answer.",
            "Restart it if it hangs. Otherwise let this machine reach that address, or correct "
            "the broker's advertised.listeners.",
        )
    up = f"{counted(len(answers), 'broker')} {'answers' if len(answers) == 1 else 'answer'}"
    if down := [f"{n} at {at}" for n, at in sorted(fenced.items())]:
        cure = "Start it, or unregister it with kafka-cluster.sh if it is gone for good."
        return Finding("brokers", "warning", f"{up}, and broker {listed(down)} is down.", cure)
    if len(answers) > 1 and len(cluster.bootstrap) == 1:
        cure = "Unless that address leads to any of them, name several, with commas between."
        return Finding("brokers", "note", f"{up}, but HABITUS_KAFKA has one address.", cure)
    return Finding("brokers", "ok", f"{up}.")


async def _version(cluster: Cluster) -> Finding:
    """A broker does not tell its version, but the requests that it knows do."""
    newest = (await cluster.versions()).get(_DESCRIBE_CLUSTER, (-1, -1))[1]
    if newest >= 2:
        return Finding("version", "ok", "It speaks the protocol of Kafka 4.0 or later.")
    age = "a Kafka from 2.8 to 3.9" if newest >= 0 else "a Kafka before 2.8, or is another product"
    text = f"It speaks the protocol of {age}. habitus is tested with 4.1."
    return Finding("version", "note" if newest >= 0 else "warning", text, "Upgrade when you can.")


async def _missing(cluster: Cluster, plan: TopicPlan) -> Finding:
    lacks = f"Kafka lacks {listed(plan.missing)}." if plan.found else "No topic exists yet."
    try:
        trial = await try_creating(cluster, plan)
    except IncompatibleBrokerVersion:
        text = f"{lacks} Could not check whether habitus may create topics."
        steps = commands.create(plan, plan.missing)
        return Finding("create-topics", "unchecked", text, "If `habitus migrate` fails:", steps)
    if trial.obstacle:
        return trial.obstacle
    text = (
        f"{lacks} habitus may create topics, with {counted(plan.partitions, 'partition')} of "
        f"{counted(plan.copies, 'replica')}."
    )
    if trial.left_out:
        text += f" The host keeps its own {listed(sorted(trial.left_out), 9)}."
    is_in_use = any(topic.own for topic in plan.found.values())
    level: Level = "fault" if is_in_use else "note"
    return Finding("create-topics", level, text, "Create them:", ["habitus migrate"])


def _redundancy(plan: TopicPlan) -> Iterator[Finding]:
    copies = min((topic.copies for topic in plan.found.values()), default=plan.copies)
    if plan.copies <= copies < 3:
        harm = "stops habitus, and a lost disk loses events" if copies == 1 else "can lose records"
        yield Finding(
            "replicas",
            "warning",
            f"With {counted(copies, 'replica')} of each partition, a broker's failure {harm}.",
            "For production, run three brokers and leave HABITUS_REPLICATION_FACTOR unset. "
            "`habitus doctor` then prints how to add replicas.",
        )


def _in_sync(plan: TopicPlan) -> Iterator[Finding]:
    stopped, behind, brokers = [], [], set()
    for topic in plan.found.values():
        for number, leader, replicas, in_sync in topic.partitions:
            brokers |= {*replicas} - {*in_sync}
            if leader < 0 or len(in_sync) < min(int(topic.config.get(IN_SYNC, 1)), len(replicas)):
                stopped.append(f"{topic.name}-{number}")
                brokers |= {*replicas} - {*plan.live}
            elif len(in_sync) < len(replicas):
                behind.append(f"{topic.name}-{number}")
    cure = f"Start broker {listed(sorted(brokers))}, or see in its log why it does not keep up."
    if stopped:
        text = f"No leader, or too few replicas in sync to take writes: {listed(stopped)}."
        yield Finding("in-sync", "fault", text, cure)
    if behind:
        text = f"Under-replicated, so one more failure stops writes: {listed(behind)}."
        yield Finding("in-sync", "warning", text, cure)
    if not (stopped or behind) and any(topic.copies > 1 for topic in plan.found.values()):
        yield Finding("in-sync", "ok", "Every replica is in sync.")


async def _rights(cluster: Cluster, plan: TopicPlan) -> Finding:
    """Those of a worker, which needs all that a server does."""
    lacking, groups = [], [plan.topics.group]
    if from_environment(WebhookSettings).webhook_url:
        groups.append(f"{plan.topics.prefix}webhook")
    for group in groups:
        # Any broker checks the right first, and none knows this member.
        code = (await cluster.ask(HeartbeatRequest(group, -1, "doctor"))).error_code
        if code == GroupAuthorizationFailedError.errno:
            lacking.append(f"Read on the group {group}")
    try:
        told = (await cluster.ask(TopicRights(plan.topics.all, False, False, True))).topics
    except KafkaError:
        told = []
    rights = {name: bits for _, name, _, _, bits in told if bits != _UNTOLD}
    rights |= dict.fromkeys(cluster.hidden, 0)
    alike: dict[str, list[str]] = {}
    for name in plan.topics.all:
        if denied := [one for one, n in _OPERATIONS.items() if not rights.get(name, -1) >> n & 1]:
            alike.setdefault(listed(denied), []).append(name)
    lacking += [f"{denied} on {listed(names, 3)}" for denied, names in alike.items()]
    allow = commands.allow(plan.settings)
    if lacking:
        cure = "Ask an administrator of Kafka to run these, and to remove any ACL that denies it:"
        return Finding("acls", "fault", f"habitus lacks {'; '.join(lacking)}.", cure, allow)
    if len(rights) < len(plan.topics.all):
        text = "Could not check the rights on the topics: this Kafka does not tell them."
        return Finding("acls", "unchecked", text, "These are all that habitus needs:", allow)
    return Finding("acls", "ok", "habitus may read and write its topics, and join its group.")


async def _defaults(cluster: Cluster, plan: TopicPlan) -> AsyncIterator[Finding]:
    defaults = await cluster.defaults() or {}
    if (is_automatic := defaults.get("auto.create.topics.enable")) is None:
        text = "Could not check whether the brokers create topics by themselves."
        yield Finding("auto-create", "unchecked", text, "Ask for auto.create.topics.enable=false.")
    elif is_automatic == "true":
        yield Finding(
            "auto-create",
            "warning",
            "The brokers create any topic that a client asks for, with their own defaults. An "
            "engine that starts before `habitus migrate` would so get a wrong one.",
            "Set auto.create.topics.enable=false in each broker's properties, and restart it.",
        )
    offsets = (await cluster.placements([_OFFSETS])).get(_OFFSETS)
    wanted = int(defaults.get("offsets.topic.replication.factor", 0))
    size = len(plan.live) + len(await cluster.fenced())
    if offsets and offsets.copies < plan.copies:
        yield Finding(
            "group-offsets",
            "warning",
            f"{_OFFSETS} has {counted(offsets.copies, 'replica')}, so workers may lose their "
            "group with a broker.",
            "Add replicas to it with kafka-reassign-partitions.sh.",
        )
    elif not offsets and _OFFSETS not in cluster.hidden and wanted > size:
        yield Finding(
            "group-offsets",
            "fault",
            f"No worker can join a group: offsets.topic.replication.factor is {wanted}, with "
            f"{counted(size, 'broker')}.",
            "Start more brokers, or lower it in each broker's properties.",
        )


async def _count_workers(cluster: Cluster, plan: TopicPlan) -> int | None:
    """Every broker is asked, since asking which one keeps the group can create a topic."""
    answers = await cluster.ask_all(DescribeGroupsRequest([plan.topics.group]))
    groups = [answer.groups[0] for answer in answers.values()]
    is_hidden = any(group[0] == GroupAuthorizationFailedError.errno for group in groups)
    members = sum(len(group[5]) for group in groups)
    return None if is_hidden or (not members and len(groups) < len(plan.live)) else members
