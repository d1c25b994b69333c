"""Fetching records and proving their order without pause, so a cut is ready when the worker is."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Protocol

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from habitus.schemas.errors import Unavailable
from habitus.schemas.lanes import Lane
from habitus.streams.merge import Cut, Merge
from habitus.streams.topics import Topics

Offsets = Mapping[TopicPartition, int]

_IDLE_SECONDS = 0.5
# A position can move, or a paused topic be wanted again, with no record to say so.
_BUSY_SECONDS = 0.05
_STUCK_SECONDS = 60  # the feed goes on polling, so nothing else would notice


class Fetcher(Protocol):
    async def fetch(
        self, seconds: float, paused: Collection[TopicPartition]
    ) -> tuple[dict[TopicPartition, list[ConsumerRecord]], Offsets]:
        """Records, and the position of every partition after them."""


class Intake:
    """It runs from its making until `stop`. After a failure it is of no more use."""

    def __init__(
        self, fetcher: Fetcher, probe: AIOKafkaConsumer, topics: Topics, starts: Offsets, limit: int
    ) -> None:
        self._fetcher, self._probe = fetcher, probe
        self._places: dict[Lane, list[TopicPartition]] = {}
        for tp in starts:
            self._places.setdefault(Lane(topics.side_of(tp.topic), tp.partition), []).append(tp)
        self._merges = {
            lane: Merge({tp.topic: starts[tp] for tp in places}, limit)
            for lane, places in sorted(self._places.items())
        }
        self._merge_of = {tp: self._merges[n] for n, some in self._places.items() for tp in some}
        self._positions = dict(starts)
        self._failure: BaseException | None = None
        self._fetched, self._changed = asyncio.Event(), asyncio.Event()
        self._tasks = [asyncio.create_task(work) for work in (self._fetch(), self._prove())]
        for task in self._tasks:
            task.add_done_callback(self._note_end)

    async def cuts(self) -> dict[Lane, Cut]:
        """All that can be read now. With nothing, it waits a moment, and may still return none."""
        cuts: dict[Lane, Cut] = {}
        with suppress(TimeoutError):
            async with asyncio.timeout(_IDLE_SECONDS):
                while self._failure is None and not (cuts := self._cut()):
                    self._changed.clear()
                    await self._changed.wait()
        if self._failure is not None:
            raise self._failure
        return cuts

    def stop(self) -> None:
        self._merges = {}
        for task in self._tasks:
            task.cancel()

    def _cut(self) -> dict[Lane, Cut]:
        return {lane: cut for lane, merge in self._merges.items() if merge and (cut := merge.cut())}

    def _note_end(self, task: asyncio.Task[None]) -> None:
        error = Unavailable("Kafka: a read was cancelled") if task.cancelled() else task.exception()
        self._failure = self._failure or error
        self._changed.set()

    async def _fetch(self) -> None:
        while True:
            holding = [(lane, merge) for lane, merge in self._merges.items() if merge]
            paused = [
                TopicPartition(topic, lane.partition)
                for lane, merge in holding
                for topic in merge.full_topics()
            ]
            try:
                seconds = _BUSY_SECONDS if holding else _IDLE_SECONDS
                async with asyncio.timeout(_STUCK_SECONDS):
                    fetched, positions = await self._fetcher.fetch(seconds, paused)
            except OffsetOutOfRangeError as error:
                raise Unavailable(f"Kafka: {error}") from None  # starting over says what was lost
            for tp, position in positions.items():
                if tp in fetched or position != self._positions[tp]:
                    self._merge_of[tp].add(tp.topic, fetched.get(tp, ()), position)
                    self._positions[tp] = position
                    self._fetched.set()
                    self._changed.set()

    async def _prove(self) -> None:
        while True:
            await self._fetched.wait()
            self._fetched.clear()
            proofs = {lane: proof for lane, m in self._merges.items() if (proof := m.ask())}
            if proofs:
                places = [tp for lane in proofs for tp in self._places[lane]]
                async with asyncio.timeout(_STUCK_SECONDS):
                    ends = await self._probe.end_offsets(places)
                for lane, proof in proofs.items():
                    proof.ends = {tp.topic: ends[tp] for tp in self._places[lane]}
                self._changed.set()
