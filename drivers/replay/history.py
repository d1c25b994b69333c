"""The workers' record of their batches, and whether a replay can follow it."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import orjson
from aiokafka import TopicPartition

from habitus.engine.interfaces import LastRead, Progress
from habitus.engine.recorded import RELEASE, key_id
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.partitions import Lane, lane_named
from habitus.schemas.policy import Policy
from habitus.storage.postgres.connection import Pinned
from habitus.storage.sql import read_queries
from habitus.streams.continuity import Loss
from habitus.streams.rereading import Rereader, Span

QUERIES = read_queries("habitus.drivers.replay", "queries.sql")
Lanes = dict[Lane, Progress]


class Inexact(HabitusError):
    """Something that the workers read can no longer be read as they read it."""


@dataclass(slots=True)
class Doubts:
    """A gap is something left out. A caveat may explain a difference, but leaves nothing out."""

    allow_gaps: bool = False
    gaps: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    def gap(self, reason: str) -> None:
        if not self.allow_gaps:
            raise Inexact(reason)
        if reason not in self.gaps:
            self.gaps.append(reason)

    def caveat(self, reason: str) -> None:
        if reason not in self.caveats:
            self.caveats.append(reason)

    @property
    def reasons(self) -> list[str]:
        return self.gaps + self.caveats


class RecordedBatch(NamedTuple):
    number: int
    through: int
    digest: str
    ranges: dict[str, tuple[int, int]]


@dataclass(slots=True)
class LaneRange:
    """A lane's batches after `start`, through `end`."""

    lane: Lane
    start: Progress
    end: Progress
    settings: dict[str, Json] = field(default_factory=dict)  # by digest
    held: dict[str, Span] = field(default_factory=dict)  # by topic, from the first record read
    records: int = 0

    @property
    def bounds(self) -> tuple[str, int, int]:
        return self.lane.name, self.start.batch, self.end.batch


def query(database: Pinned, name: str, **names: str) -> str:
    return QUERIES[name].format(live=database.live, **names)


def at_the_beginning(lane: Lane) -> Progress:
    return Progress(lane.name, 1, 0, {}, 0)


async def read_lanes(database: Pinned, *, live: bool) -> Lanes:
    rows = await database.fetch(query(database, "live_lanes" if live else "lanes"))
    return {
        lane_named(name): Progress(name, epoch, batch, orjson.loads(offsets), through)
        for name, epoch, batch, offsets, through in rows
    }


async def live_losses(
    database: Pinned, reader: Rereader, held: Mapping[TopicPartition, Span]
) -> dict[TopicPartition, Loss]:
    """The partitions that no longer hold what the live lanes should read next."""
    stored, last_read = {}, dict[TopicPartition, LastRead]()
    for name, offsets, lasts in await database.fetch(query(database, "read_so_far")):
        partition, last_of = lane_named(name).partition, orjson.loads(lasts)
        for topic, offset in orjson.loads(offsets).items():
            if (tp := TopicPartition(topic, partition)) in held:
                stored[tp] = offset
                last_read |= {tp: last_of[topic]} if topic in last_of else {}
    return await reader.losses(stored, last_read, held)


async def move_lane(database: Pinned, to: Progress) -> None:
    offsets = orjson.dumps(to.offsets).decode()
    await database.execute(query(database, "move_lane"), to.lane, to.batch, offsets, to.through)


async def batches_of(
    database: Pinned, lane_range: LaneRange, doubts: Doubts
) -> AsyncIterator[RecordedBatch]:
    """The workers may be forgetting the oldest meanwhile."""
    name, last, end = lane_range.bounds
    while rows := await database.fetch(query(database, "merges"), name, last, end):
        for number, through, digest, ranges in rows:
            if number != last + 1:
                doubts.gap(_forgotten(lane_range))
            last = number
            yield RecordedBatch(number, through, digest, orjson.loads(ranges))
    if last != end:
        doubts.gap(_forgotten(lane_range))


async def skip_ahead(
    database: Pinned, lane_range: LaneRange, since: int | None, doubts: Doubts
) -> None:
    """To a time, and in any case past the batches of another number of partitions."""
    last = await database.value(query(database, "last_batch_before"), lane_range.lane.name, since)
    if (last := min(last, lane_range.end.batch)) > lane_range.start.batch:
        lane_range.start = replace(lane_range.start, batch=last)
        if since is None:
            doubts.gap("it leaves out all that was read before the last repartition")


async def survey(
    database: Pinned,
    lane_range: LaneRange,
    spans: Mapping[TopicPartition, Span],
    policy: Policy,
    doubts: Doubts,
) -> None:
    """Fill in what the stretch takes, and find what is missing before any work is done."""
    for digest, text in await database.fetch(
        query(database, "merged_settings"), *lane_range.bounds
    ):
        lane_range.settings[digest] = recorded = orjson.loads(text)
        judge_settings(recorded, policy, doubts)
    kept = await database.value(query(database, "merges_kept"), *lane_range.bounds)
    if kept != lane_range.end.batch - lane_range.start.batch:
        doubts.gap(_forgotten(lane_range))
    partition = lane_range.lane.partition
    ranges = await database.fetch(query(database, "merged_ranges"), *lane_range.bounds)
    for topic, first, end, records in ranges:
        held = spans.get(TopicPartition(topic, partition), Span(0, 0))
        if first < held.first or end > held.end:
            doubts.gap(gone(topic, partition))
        elif lane_range.start.offsets.get(topic, 0) < held.first and not doubts.gaps:
            doubts.caveat(
                f"the workers never read the records of {topic} partition {partition} before "
                f"offset {first}, which Kafka has dropped; the replay leaves them out too"
            )
        if first < held.end:
            lane_range.held[topic] = Span(max(first, held.first), held.end)
        lane_range.records += records


def gone(topic: str, partition: int) -> str:
    return f"Kafka no longer has all the records that were read from {topic} partition {partition}"


def _forgotten(lane_range: LaneRange) -> str:
    return f"the order in which {lane_range.lane.name} read its older records has been forgotten"


def judge_settings(recorded: Json, policy: Policy, doubts: Doubts) -> None:
    if "marker" in recorded:
        if recorded.get("gap"):
            doubts.gap(recorded["gap"])
        if recorded.get("caveat"):
            doubts.caveat(recorded["caveat"])
        return
    if recorded.get("hash_key_id", key_id(policy)) != key_id(policy):
        doubts.gap("some records were applied under another HABITUS_HASH_KEY")
    if (release := recorded.get("release", "unknown")) != RELEASE:
        doubts.caveat(
            f"some records were applied by release {release}, and {RELEASE} may decide otherwise"
        )
