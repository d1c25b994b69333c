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

from habitus.engine.interfaces import Progress
from habitus.engine.topics import Topics
from habitus.schemas.partitions import Lane, lane_named
from habitus.schemas.settings import Settings
from habitus.streams.clients import KeptClient, new_producer
from habitus.streams.reader import KafkaReader

_SKEW_MS = 10_000  # between brokers' clocks
_WRITE_SECONDS = 25  # longer than Kafka takes to replace a controller and then a leader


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
        self._producer = KeptClient(lambda: new_producer(settings))

    async def write(self, installation: str, steps: Iterable[Progress]) -> None:
        """`steps` are of user lanes. Postgres has acknowledged those before each lane's first."""
        names, first, records = self._topics.read_by["user"], dict[str, int](), []
        for step in steps:
            committed = first.setdefault(step.lane, step.batch) - 1
            merge = Merge(
                step.epoch, step.batch, committed, [step.offsets.get(t, 0) for t in names]
            )
            records.append((lane_named(step.lane), msgspec.json.encode(merge)))
        if not records:
            return
        async with self._producer.use(_WRITE_SECONDS) as producer:
            topic = self._topics.merges
            count = len(await producer.partitions_for(topic))
            acks = [
                await producer.send(topic, value, _key(installation, lane), lane.partition % count)
                for lane, value in records
            ]
            await asyncio.gather(*acks)

    async def read(
        self, installation: str, stored: Mapping[Lane, Progress]
    ) -> dict[Lane, Recorded]:
        """Of user lanes."""
        lanes = {_key(installation, lane): lane for lane in stored}
        since = {lane.partition: step.through - _SKEW_MS for lane, step in stored.items()}
        found: dict[bytes, list[Merge]] = {key: [] for key in lanes}
        reader, topic = KafkaReader(self._settings), self._topics.merges
        async for record in reader.read_back(topic, since, _prefix(installation)):
            if (merges := found.get(record.key)) is not None:
                with suppress(msgspec.DecodeError):
                    merges.append(_decode(record.value or b""))
        names = self._topics.read_by["user"]
        return {
            lane: around(stored[lane].batch, found[key][::-1], names) for key, lane in lanes.items()
        }

    async def close(self) -> None:
        await self._producer.close()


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


def _key(installation: str, lane: Lane) -> bytes:
    return _prefix(installation) + lane.name.encode()


def _prefix(installation: str) -> bytes:
    """A restore gives the installation a new id, and may number its batches anew."""
    return f"{installation[:8]} ".encode()
