"""Fetching the lanes' records from where the store says that they stand, and making batches."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import chain
from time import monotonic
from typing import Protocol

import structlog
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from habitus.engine.records import LaneBatch
from habitus.engine.topics import SERVED, Topics
from habitus.engine.urgency import is_urgent
from habitus.schemas.envelope import Side
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.partitions import Lane
from habitus.schemas.settings import Settings
from habitus.streams.clients import kafka_errors
from habitus.streams.watermark import WatermarkMerge

Offsets = Mapping[TopicPartition, int]

# How long a fetch waits: with nothing in hand, with records held back, and for what is known to be
# on its way.
_IDLE_SECONDS, _HELD_SECONDS, _ON_ITS_WAY_SECONDS = 0.5, 0.05, 0.005
_FETCHES_TO_CATCH_UP = 3
_BULK_SECONDS = 0.1  # how long records gather, if no step waits for them
log = structlog.get_logger()

# Longer than a heartbeat, so that a worker that lost its lanes hears of it before it claims again.
_RETRY_SECONDS = 1.5
_REPORT_SECONDS = 2
_STUCK_SECONDS = 60


class Fetcher:
    """It reads only when asked, so that a batch is as fresh as can be. A failure is its end."""

    def __init__(
        self,
        reader: AIOKafkaConsumer,
        probe: AIOKafkaConsumer,
        topics: Topics,
        starts: Offsets,
        limit: int,
        recorded: Mapping[Lane, list[dict[str, int]]] | None = None,
    ) -> None:
        self._reader, self._probe = reader, probe
        self._places: dict[Lane, list[TopicPartition]] = {}
        for tp in starts:
            self._places.setdefault(Lane(topics.side_of(tp.topic), tp.partition), []).append(tp)
        self._merges = {
            lane: WatermarkMerge(
                {tp.topic: starts[tp] for tp in places}, limit, (recorded or {}).get(lane, ())
            )
            for lane, places in sorted(self._places.items())
        }
        self._merge_of = {tp: self._merges[n] for n, some in self._places.items() for tp in some}
        self._positions, self._paused = dict(starts), set[TopicPartition]()
        self._wait = self._taken_at = self._roles_taken_at = 0.0
        self._is_awaited = False  # whether someone may be waiting for a record in hand
        self._roles_are_awaited, self._role_inbox = False, topics.inbox["role"]
        reader.unsubscribe()
        if starts:
            reader.assign(list(starts))
        for tp, offset in starts.items():
            reader.seek(tp, offset)

    async def batches(self) -> dict[Lane, LaneBatch]:
        """All that can be read now. With nothing, it waits a moment, and may still return none."""
        if not self._merges:
            await asyncio.sleep(_IDLE_SECONDS)
            return {}
        await self._fetch(self._wait)
        # An event that the server has answered keeps nobody waiting, so such events go in bulk.
        is_redoing = any(merge.recorded for merge in self._merges.values())
        while not (self._is_awaited or self._paused or is_redoing):
            if (left := self._taken_at + _BULK_SECONDS - monotonic()) <= 0:
                break
            await self._fetch(left)
        ends = await self._prove()
        for _ in range(_FETCHES_TO_CATCH_UP):
            if all(self._positions[tp] >= end or tp in self._paused for tp, end in ends.items()):
                break
            await self._fetch(_ON_ITS_WAY_SECONDS)
        batches = self._take("user")
        # Nobody waits for most of roles' messages, so while users keep it busy they go in bulk.
        is_time = monotonic() > self._roles_taken_at + _BULK_SECONDS
        if not batches or is_time or self._roles_are_awaited:
            batches |= self._take("role")
            self._roles_taken_at, self._roles_are_awaited = monotonic(), False
        holding = [merge for merge in self._merges.values() if merge]
        if batches:
            self._taken_at, self._is_awaited = monotonic(), self._is_awaited and bool(holding)
        stuck = not batches and not any(merge.needs_proof for merge in holding)
        self._wait = _IDLE_SECONDS if not holding else _HELD_SECONDS if stuck else 0
        return batches

    def _take(self, side: str) -> dict[Lane, LaneBatch]:
        holding = (item for item in self._merges.items() if item[0].side == side and item[1])
        return {lane: part for lane, merge in holding if (part := merge.take())}

    async def _fetch(self, seconds: float) -> None:
        full = {
            TopicPartition(topic, lane.partition)
            for lane, merge in self._merges.items()
            for topic in merge.full_topics()
        }
        self._reader.resume(*(self._paused - full))
        self._reader.pause(*(full - self._paused))
        self._paused = full
        try:
            fetched = await self._reader.getmany(timeout_ms=seconds * 1000)
        except OffsetOutOfRangeError as error:
            raise Unavailable(f"Kafka: {error}") from None  # starting over says what was lost
        self._is_awaited = self._is_awaited or not all(map(_is_served, chain(*fetched.values())))
        self._roles_are_awaited = self._roles_are_awaited or any(
            is_urgent(record.key, record.value)
            for tp, records in fetched.items()
            if tp.topic == self._role_inbox
            for record in records
        )
        for tp, before in self._positions.items():
            if (position := await self._reader.position(tp)) != before:
                self._merge_of[tp].add(tp.topic, fetched.get(tp, ()), position)
                self._positions[tp] = position

    async def _prove(self) -> Offsets:
        proofs = {lane: proof for lane, merge in self._merges.items() if (proof := merge.ask())}
        places = [tp for lane in proofs for tp in self._places[lane]]
        ends: Offsets = await self._probe.end_offsets(places) if places else {}
        for lane, proof in proofs.items():
            proof.ends = {tp.topic: ends[tp] for tp in self._places[lane]}
        return ends


def _is_served(record: ConsumerRecord) -> bool:
    return any(name == SERVED for name, _ in record.headers)


class Group(Protocol):
    async def stay(self) -> None:
        """Show the consumer group that this worker is still at work."""

    async def report(self, offsets: Offsets) -> bool:
        """Commit offsets to Kafka, or return false. Only lag tools and restores read them."""


class Owner(Protocol):
    sent: dict[Lane, Mapping[str, int]]  # the offsets up to which all is answered

    async def claim(self, lanes: set[Lane]) -> Mapping[Lane, Mapping[str, int]]:
        """Take the lanes, and say where each of their topics goes on."""

    def recorded(self, lane: Lane) -> list[dict[str, int]]:
        """The offsets after each batch that was made beyond those, and may have been answered."""

    def check(self) -> None:
        """Raises `Unavailable` if the lanes must be claimed anew."""


class Watcher(Protocol):
    def record_poll(self) -> None: ...

    def record_restart(self, cause: str) -> None: ...


@dataclass(slots=True)
class Fetched:
    """Whoever handles it sets `done` when it is ready for the next."""

    side: Side
    lanes: dict[Lane, LaneBatch]
    generation: int
    done: asyncio.Future[None] = field(default_factory=asyncio.Future)


class LaneConsumer:
    """Every failure has one cure: claim the lanes anew, and read on from their stored offsets."""

    def __init__(
        self,
        settings: Settings,
        reader: AIOKafkaConsumer,
        probe: AIOKafkaConsumer,
        owner: Owner,
        watcher: Watcher,
    ) -> None:
        self.generation = 0
        self.ready = asyncio.Event()
        self._settings, self._topics = settings, Topics(settings.topic_prefix)
        self._reader, self._probe, self._owner, self._watcher = reader, probe, owner, watcher
        self._lanes: set[Lane] = set()
        self._fetcher: Fetcher | None = None
        self._unreported: dict[TopicPartition, int] = {}
        self._reporting: asyncio.Task[None] | None = None
        self._reported_at = self._stayed_at = 0.0

    def assign(self, partitions: Collection[TopicPartition]) -> None:
        """Also called with none when a rebalance begins. Batches made before it are stale."""
        self._lanes = {Lane(self._topics.side_of(tp.topic), tp.partition) for tp in partitions}
        self._fetcher, self._unreported, self._stayed_at = None, {}, 0.0
        self.generation += 1

    async def next_batches(self, group: Group) -> list[Fetched]:
        generation = self.generation
        self._watcher.record_poll()
        try:
            async with kafka_errors():
                if monotonic() > self._stayed_at + _REPORT_SECONDS:
                    self._stayed_at = monotonic()
                    await group.stay()
                    return []  # the lanes may have changed meanwhile
                if self._fetcher is None:
                    await self._start(generation)
                    return []
                self._owner.check()
                async with asyncio.timeout(_STUCK_SECONDS):
                    batches = await self._fetcher.batches()
        except Unavailable as error:
            if generation == self.generation:
                await self._start_over(str(error))
            return []
        self._report(group)
        return [
            Fetched(side, of_side, generation)
            for side in (self._topics.read_by if generation == self.generation else ())
            if (of_side := {lane: part for lane, part in batches.items() if lane.side == side})
        ]

    async def _start_over(self, cause: str) -> None:
        log.warning("waiting", cause=cause)
        self._watcher.record_restart(cause)
        self._fetcher = None
        self.generation += 1
        await asyncio.sleep(_RETRY_SECONDS)

    async def _start(self, generation: int) -> None:
        lanes = self._lanes
        stored = await self._owner.claim(lanes)
        wanted = {tp: stored[lane].get(tp.topic) for lane in lanes for tp in self._partitions(lane)}
        first = await self._probe.beginning_offsets(list(wanted)) if wanted else {}
        ends = await self._probe.end_offsets(list(wanted)) if wanted else {}
        starts = {tp: self._checked(tp, at, first[tp], ends[tp]) for tp, at in wanted.items()}
        if generation == self.generation:
            limit = self._settings.batch_records
            recorded = {lane: self._recorded(lane, wanted, starts, ends) for lane in lanes}
            self._fetcher = Fetcher(
                self._reader, self._probe, self._topics, starts, limit, recorded
            )
            self._unreported = starts
            log.info("reading", lanes=sorted(lane.name for lane in lanes))
            self.ready.set()

    def _checked(self, tp: TopicPartition, stored: int | None, first: int, end: int) -> int:
        if stored is None or first <= stored <= end:
            return first if stored is None else stored
        fault = (
            f"{tp.topic} partition {tp.partition} holds offsets {first} to {end}, "
            f"but Postgres says to read on from {stored}"
        )
        if not self._settings.skip_lost_records:
            raise HabitusError(f"{fault}; set HABITUS_SKIP_LOST_RECORDS=true to go on regardless")
        log.error("records were lost", cause=fault)
        return first

    def _recorded(
        self,
        lane: Lane,
        stored: Mapping[TopicPartition, int | None],
        starts: Offsets,
        ends: Offsets,
    ) -> list[dict[str, int]]:
        """None of them, if Kafka does not hold the records that they were made of."""
        recorded, places = self._owner.recorded(lane), self._partitions(lane)
        is_whole = all(stored[tp] in (None, starts[tp]) for tp in places) and all(
            offsets.get(tp.topic, 0) <= ends[tp] for offsets in recorded for tp in places
        )
        return recorded if is_whole else []

    def _partitions(self, lane: Lane) -> list[TopicPartition]:
        return [TopicPartition(topic, lane.partition) for topic in self._topics.read_by[lane.side]]

    def _report(self, group: Group) -> None:
        idle = self._reporting is None or self._reporting.done()
        if not idle or monotonic() < self._reported_at + _REPORT_SECONDS:
            return
        sent, self._owner.sent = self._owner.sent, {}
        self._unreported |= {
            TopicPartition(topic, lane.partition): offset
            for lane, by_topic in sent.items()
            for topic, offset in by_topic.items()
        }
        if self._unreported:
            self._reporting = asyncio.create_task(_report(group, self._unreported))
            self._reported_at = monotonic()


async def _report(group: Group, unreported: dict[TopicPartition, int]) -> None:
    """Nothing is added meanwhile. After a failure they stay, for a lane may see no more records."""
    if await group.report(dict(unreported)):
        unreported.clear()
