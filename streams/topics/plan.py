"""How the topics should be, given the settings and the real size of the cluster."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from habitus.engine.topics import Topics
from habitus.schemas.findings import listed
from habitus.schemas.settings import Settings
from habitus.schemas.times import DAY, HOUR
from habitus.streams.cluster import Cluster, Topic

TIMESTAMPS, SIZE, RETENTION = "message.timestamp.type", "max.message.bytes", "retention.ms"
IN_SYNC, UNCLEAN, CLEANUP = (
    "min.insync.replicas",
    "unclean.leader.election.enable",
    "cleanup.policy",
)
_USUAL_COPIES = 3
_OFFSETS = "__consumer_offsets"


@dataclass(frozen=True)
class TopicPlan:
    settings: Settings
    found: Mapping[str, Topic]
    live: list[int]  # the brokers
    copies: int
    why_more: str = ""  # what tells of more brokers than are live

    @property
    def topics(self) -> Topics:
        return Topics(self.settings.topic_prefix)

    @property
    def missing(self) -> list[str]:
        return [name for name in self.topics.all if name not in self.found]

    @property
    def partitions(self) -> int:
        """Those of `events`, unless that was made by accident."""
        read = [self.found.get(name) for name in (self.topics.events, *self.topics.consumed)]
        meant = (len(one.partitions) for one in read if one and not self.is_accident(one))
        return next(meant, self.settings.partitions)

    def config(self, name: str, copies: int | None = None) -> dict[str, str]:
        is_receipts = name == self.topics.receipts
        retention = HOUR if is_receipts else round(self.settings.retention_days * DAY)
        return {
            TIMESTAMPS: "LogAppendTime",
            RETENTION: str(retention),
            "segment.ms": str(min(retention, DAY)),
            SIZE: str(self.settings.max_record_bytes),
            IN_SYNC: "2" if (copies or self.copies) >= _USUAL_COPIES else "1",
            UNCLEAN: "false",
            CLEANUP: "delete",
        }

    def is_accident(self, topic: Topic) -> bool:
        """One that a broker made when a client asked for it has no setting of its own. But if
        most of the topics that workers read are fit for that, someone has made those so."""
        if topic.own or topic.unreadable:
            return False
        read = self.topics.consumed
        fit = [n for n, one in self.found.items() if one.config.get(TIMESTAMPS) == "LogAppendTime"]
        return not (
            topic.name in read and topic.name in fit and len({*fit} & {*read}) > len(read) / 2
        )

    def with_more_replicas(self, topic: Topic) -> dict[int, list[int]]:
        """For the partitions that have too few. None moves, so no leader changes."""
        spread = {}
        for number, _, replicas, _ in topic.partitions:
            turn = number % len(self.live)
            others = [n for n in self.live[turn:] + self.live[:turn] if n not in replicas]
            if len(replicas) < self.copies:
                spread[number] = [*replicas, *others][: self.copies]
        return spread


async def make_plan(settings: Settings, cluster: Cluster) -> TopicPlan:
    found = await cluster.topics(Topics(settings.topic_prefix).all)
    live = sorted(cluster.brokers)
    if settings.replication_factor or len(live) >= _USUAL_COPIES:
        return TopicPlan(settings, found, live, settings.replication_factor or _USUAL_COPIES)
    is_new = not any(topic.own for topic in found.values())
    size, why = max(await _sizes(cluster, is_new), key=lambda sign: sign[0])
    return TopicPlan(settings, found, live, min(size, _USUAL_COPIES), why)


async def _sizes(cluster: Cluster, is_new: bool) -> list[tuple[int, str]]:
    """Metadata lists only the live brokers, so each sign of others counts."""
    everything = await cluster.placements(None)
    placed = {n for topic in everything.values() for one in topic.partitions for n in one.replicas}
    down = sorted({*placed, *await cluster.fenced()} - {*cluster.brokers})
    sizes = [
        (len(cluster.brokers), ""),
        (len(cluster.brokers) + len(down), f"broker {listed(down)} is down"),
    ]
    if not is_new:  # the other signs can mislead, and must not stop an upgrade
        return sizes
    defaults = await cluster.defaults() or {}
    names = ["default.replication.factor"]
    names += [] if _OFFSETS in everything else ["offsets.topic.replication.factor"]
    sizes += [(int(defaults[n]), f"{n} is {defaults[n]}") for n in names if n in defaults]
    others = [one for one in cluster.bootstrap if one not in cluster.brokers.values()]
    answers = await asyncio.gather(*map(cluster.answers, others))
    silent = sorted({one for one, answered in zip(others, answers, strict=True) if not answered})
    why = f"{listed(silent)} of HABITUS_KAFKA does not answer"
    return [*sizes, (len(cluster.brokers) + len(silent), why)]
