"""Reading the brokers' clocks. A broker tells its time only by stamping a record with it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.produce import ProduceRequest

from habitus.streams.cluster import AWAY, Cluster, Topic
from habitus.streams.topics.plan import TIMESTAMPS, TopicPlan

_WATCH_MS = 1500
_LATEST_TIME = slice(35, 43)  # in the header of a record batch


class Reading(NamedTuple):
    """Another clock, read between two times of ours. All are in seconds."""

    before: float
    theirs: float
    after: float

    @property
    def ahead(self) -> float:
        return self.theirs - (self.before + self.after) / 2

    @property
    def doubt(self) -> float:
        return (self.after - self.before) / 2


async def by_watching(cluster: Cluster, plan: TopicPlan) -> dict[int, Reading]:
    """Of the brokers to which someone else writes within a moment."""

    async def read(broker: int, topics: list[Topic]) -> Reading | None:
        wanted: dict[str, list[tuple[int, int, int]]] = {}
        before = time.time()
        for (name, number), end in (await cluster.ends(broker, topics)).items():
            wanted.setdefault(name, []).append((number, end, 100))
        request = FetchRequest(_WATCH_MS, 1, 100, 0, list(wanted.items()))
        answer = await cluster.ask(request, cluster.brokers[broker])
        batches = [one[-1] for _, partitions in answer.topics for one in partitions if one[-1]]
        stamps = [int.from_bytes(batch[_LATEST_TIME]) for batch in batches]
        return Reading(before, max(stamps) / 1000, time.time()) if any(stamps) else None

    return await _of_each(cluster, plan, list(plan.found), read)


async def by_writing(cluster: Cluster, plan: TopicPlan) -> dict[int, Reading]:
    """Writes an empty record to the receipts on each broker that leads some. Nobody reads it."""

    async def read(broker: int, topics: list[Topic]) -> Reading | None:
        number = next(one.number for one in topics[0].partitions if one.leader == broker)
        batch = BatchBuilder(1024, 0)
        batch.append(timestamp=None, key=b"doctor", value=b"")
        records = [(topics[0].name, [(number, bytes(batch._build()))])]
        before = time.time()
        answer = await cluster.ask(ProduceRequest(None, 1, 1000, records), cluster.brokers[broker])
        _, code, _, stamp, *_ = answer.topics[0][1][0]
        return None if code else Reading(before, stamp / 1000, time.time())

    return await _of_each(cluster, plan, [plan.topics.receipts], read)


async def _of_each(
    cluster: Cluster,
    plan: TopicPlan,
    names: list[str],
    read: Callable[[int, list[Topic]], Awaitable[Reading | None]],
) -> dict[int, Reading]:
    stamped = [
        topic
        for name, topic in plan.found.items()
        if name in names and topic.config.get(TIMESTAMPS) == "LogAppendTime"
    ]
    readings = {}

    async def one(broker: int) -> None:
        led = [topic for topic in stamped if any(p.leader == broker for p in topic.partitions)]
        with suppress(*AWAY):
            if led and (reading := await read(broker, led)):
                readings[broker] = reading

    await asyncio.gather(*map(one, cluster.brokers))
    return readings
