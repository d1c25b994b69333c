"""The topic that records how each batch of a user lane merged its topics.

Postgres has the same in its table `merges`, but a failover may lose the last commits after their
answers have gone out. With this topic they are done again in the same order, and so give the same
answers. A role lane reads one topic, whose order is fixed.
"""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from aiokafka import AIOKafkaProducer

from habitus.engine.interfaces import Progress
from habitus.engine.topics import Topics
from habitus.schemas.errors import Unavailable
from habitus.schemas.partitions import Lane, partition_of
from habitus.schemas.settings import Settings
from habitus.streams.clients import kafka_errors, new_producer, start, stop
from habitus.streams.reader import KafkaReader

_SKEW_MS = 10_000  # between brokers' clocks
_WRITE_SECONDS = 15


class Merge(msgspec.Struct, array_like=True, gc=False):
    """It is written beside its commit, which may yet fail. Following it then does no harm."""

    epoch: int
    batch: int
    committed: int  # the last batch that Postgres had acknowledged
    offsets: list[int]  # where the lane's topics go on, in the order of `Topics.read_by`


_decode = msgspec.json.Decoder(Merge).decode


class Recorded(NamedTuple):
    """What the topic says of a lane, around the batch at which Postgres has it."""

    last: int  # the last batch up to that one which it has, or 0
    committed: int
    ahead: list[dict[str, int]]  # the offsets after each later batch


class MergeLog:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._topics = settings, Topics(settings.topic_prefix)
        self._producer: AIOKafkaProducer | None = None

    async def write(self, installation: str, steps: Iterable[Progress]) -> None:
        """`steps` are of user lanes. Postgres has acknowledged those before each lane's first."""
        names, first, records = self._topics.read_by["user"], dict[str, int](), []
        for step in steps:
            committed = first.setdefault(step.lane, step.batch) - 1
            merge = Merge(
                step.epoch, step.batch, committed, [step.offsets.get(t, 0) for t in names]
            )
            records.append((_key(installation, step.lane), msgspec.json.encode(merge)))
        if not records:
            return
        producer = self._producer = self._producer or await start(new_producer(self._settings))
        try:
            async with kafka_errors(_WRITE_SECONDS):
                topic = self._topics.merges
                count = len(await producer.partitions_for(topic))
                acks = [
                    await producer.send(topic, value, key.encode(), partition_of(key, count))
                    for key, value in records
                ]
                await asyncio.gather(*acks)
        except (Unavailable, asyncio.CancelledError):
            await self.close()  # its sequence numbers no longer match the broker's
            raise

    async def read(
        self, installation: str, stored: Mapping[Lane, Progress]
    ) -> dict[Lane, Recorded]:
        """Of user lanes."""
        lanes = {_key(installation, lane.name): lane for lane in stored}
        since = {key: stored[lane].through - _SKEW_MS for key, lane in lanes.items()}
        found: dict[bytes, list[Merge]] = {key.encode(): [] for key in lanes}
        async for record in KafkaReader(self._settings).read_keys(self._topics.merges, since):
            if (merges := found.get(record.key)) is not None:
                with suppress(msgspec.DecodeError):
                    merges.append(_decode(record.value or b""))
        names = self._topics.read_by["user"]
        return {
            lane: around(stored[lane].batch, found[key.encode()], names)
            for key, lane in lanes.items()
        }

    async def close(self) -> None:
        if (producer := self._producer) is not None:
            self._producer = None
            await stop(producer)


def around(batch: int, merges: list[Merge], topics: list[str]) -> Recorded:
    """Of those with one number, the latest owner's last holds: the others were never committed."""
    by_batch = {merge.batch: merge for merge in sorted(merges, key=lambda merge: merge.epoch)}
    ahead: list[dict[str, int]] = []
    while merge := by_batch.get(batch + len(ahead) + 1):
        ahead.append(dict(zip(topics, merge.offsets, strict=False)))
    return Recorded(
        max((number for number in by_batch if number <= batch), default=0),
        max((merge.committed for merge in merges), default=0),
        ahead,
    )


def _key(installation: str, lane: str) -> str:
    """A restore gives the installation a new id, and may number its batches anew."""
    return f"{installation[:8]} {lane}"
