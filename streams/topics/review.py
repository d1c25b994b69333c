"""Where the topics that exist fall short of the plan."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from habitus.schemas.findings import Finding, Level, counted, in_bytes, listed
from habitus.schemas.times import DAY
from habitus.streams.cluster import Topic
from habitus.streams.topics import commands
from habitus.streams.topics.plan import (
    CLEANUP,
    IN_SYNC,
    RETENTION,
    SIZE,
    TIMESTAMPS,
    UNCLEAN,
    TopicPlan,
)


class Rule(NamedTuple):
    check: str
    level: Level
    key: str
    is_broken: Callable[[str, str], bool]  # by the value found and the value wanted
    harm: str
    cure: str = "Set it:"


def _is_less(found: str, wanted: str) -> bool:
    return 0 <= int(found) < int(wanted)


RULES = (
    Rule(
        "timestamps",
        "fault",
        TIMESTAMPS,
        str.__ne__,
        "habitus orders and finds records by the brokers' time.",
        "Set it. Records that are already there keep their senders' times.",
    ),
    Rule(
        "record-size",
        "fault",
        SIZE,
        _is_less,
        "Larger events would be refused, and larger outputs parked.",
        "Raise it, or lower HABITUS_MAX_RECORD_BYTES to it in every process.",
    ),
    Rule(
        "compaction",
        "fault",
        CLEANUP,
        lambda found, _: "compact" in found,
        "A record's key is its user, so Kafka would keep only each user's last.",
    ),
    Rule(
        "unclean-elections",
        "fault",
        UNCLEAN,
        str.__ne__,
        "A replica that is behind could become the leader, and records would be lost.",
    ),
    Rule(
        "min-insync",
        "fault",
        IN_SYNC,
        _is_less,
        "A record that one broker alone has would be acknowledged, and lost with that broker.",
    ),
    Rule(
        "retention",
        "warning",
        RETENTION,
        _is_less,
        "Unread records are dropped after that, and no replay reaches further back.",
        "Raise it and restart the workers, or lower HABITUS_RETENTION_DAYS to it.",
    ),
    Rule(
        "retention-bytes",
        "warning",
        "retention.bytes",
        str.__ne__,
        "Under load, Kafka may drop records before they are read.",
        "Lift the limit:",
    ),
)


def broken(plan: TopicPlan, topic: Topic) -> Iterator[tuple[Rule, str]]:
    """Each rule that it breaks, with the value wanted. A host may hide any setting."""
    wanted = plan.config(topic.name, topic.copies) | {"retention.bytes": "-1"}
    for rule in RULES:
        if rule.key in topic.config and rule.is_broken(topic.config[rule.key], wanted[rule.key]):
            yield rule, wanted[rule.key]


def review(plan: TopicPlan) -> list[Finding]:
    return [*_unreadable(plan), *_settings(plan), *_partitions(plan), *_replicas(plan)]


def summary(plan: TopicPlan) -> str:
    """Of topics in which `review` finds nothing."""
    topic = plan.found.get(plan.topics.events) or next(iter(plan.found.values()))
    retention = int(topic.config.get(RETENTION, 0))
    kept = "for good" if retention < 0 else f"for {retention / DAY:g} days"
    return (
        f"The {len(plan.found)} topics have the settings that habitus needs. {topic.name} has "
        f"{counted(len(topic.partitions), 'partition')} of {counted(topic.copies, 'replica')}, "
        f"and keeps records of up to {in_bytes(plan.settings.max_record_bytes)} {kept}."
    )


def have(plan: TopicPlan, names: Sequence[str]) -> str:
    """The start of a sentence."""
    if len(names) == len(plan.topics.all):
        return f"All {len(names)} topics have"
    return f"{listed(names)} {'has' if len(names) == 1 else 'have'}"


def _unreadable(plan: TopicPlan) -> Iterator[Finding]:
    if hidden := [topic for topic in plan.found.values() if topic.unreadable]:
        names = [topic.name for topic in hidden]
        is_needed = not set(names).isdisjoint(plan.topics.consumed)
        yield Finding(
            "topic-settings",
            "fault" if is_needed else "unchecked",
            f"Could not check the settings of {listed(names)}: {hidden[0].unreadable}"
            + (" Workers do not start without reading them." if is_needed else ""),
            "Allow DescribeConfigs:",
            commands.allow(plan.settings)[:1],
        )


def _settings(plan: TopicPlan) -> Iterator[Finding]:
    alike: dict[tuple[Rule, str, str], list[str]] = {}
    for topic in plan.found.values():
        for rule, wanted in broken(plan, topic):
            alike.setdefault((rule, topic.config[rule.key], wanted), []).append(topic.name)
    for (rule, found, wanted), names in alike.items():
        yield Finding(
            rule.check,
            rule.level,
            f"{have(plan, names)} {rule.key}={found}, and not {wanted}. {rule.harm}",
            rule.cure,
            [commands.configure(plan.settings, names, rule.key, wanted)],
        )


def _partitions(plan: TopicPlan) -> Iterator[Finding]:
    counts = {name: len(topic.partitions) for name, topic in plan.found.items()}
    read = {name: counts[name] for name in plan.topics.consumed if name in counts}
    most = max([plan.partitions, *read.values()])
    if short := [name for name, count in read.items() if count < most]:
        yield Finding(
            "partitions",
            "fault",
            f"{have(plan, short)} fewer than {most} partitions. The topics that workers read "
            "need equal counts.",
            f"If workers have run, stop them and run `habitus repartition {most}`. If not:",
            [commands.grow(plan.settings, short, most)],
        )
    if short := [name for name in plan.topics.outputs if counts.get(name) == 1 < most]:
        yield Finding(
            "partitions",
            "warning",
            f"{have(plan, short)} one partition, so only one member of a group can read.",
            "Add some while its readers are not behind, since users move between partitions:",
            [commands.grow(plan.settings, short, most)],
        )


def _replicas(plan: TopicPlan) -> Iterator[Finding]:
    if short := [topic for topic in plan.found.values() if topic.copies < plan.copies]:
        names, fewest = [topic.name for topic in short], min(topic.copies for topic in short)
        text = f"{have(plan, names)} fewer than {plan.copies} replicas, so a broker's failure can "
        text += "lose records, or stop all writes."
        accept = f"To accept that, set HABITUS_REPLICATION_FACTOR={fewest}."
        if len(plan.live) < plan.copies:
            cure, steps = f"Bring {plan.copies} brokers up, and run `habitus doctor`. {accept}", []
        else:
            more = {topic.name: plan.with_more_replicas(topic) for topic in short}
            cure, steps = f"{accept} To add replicas:", commands.reassign(plan.settings, more)
        yield Finding("replicas", "fault", text, cure, steps)
    strict: dict[str, list[str]] = {}
    for topic in plan.found.values():
        wanted = plan.config(topic.name, topic.copies)[IN_SYNC]
        is_strict = int(topic.config.get(IN_SYNC, 1)) >= max(topic.copies, 2)
        if is_strict and topic not in short:
            strict.setdefault(wanted, []).append(topic.name)
    for wanted, names in strict.items():
        yield Finding(
            "min-insync",
            "warning",
            f"{have(plan, names)} a {IN_SYNC} that needs every replica, so writes stop while any "
            "broker restarts.",
            "Lower it:",
            [commands.configure(plan.settings, names, IN_SYNC, wanted)],
        )
