"""Fetching the lanes' records, and cutting as far as their order is proved."""

import asyncio
import time
from collections.abc import Mapping

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.lanes import Lane
from habitus.streams.merge import Cut, Merge
from habitus.streams.topics import Topics

Offsets = Mapping[TopicPartition, int]

# How long a fetch waits: with nothing in hand, with records held back, and for what is known to be
# on its way.
_IDLE_SECONDS, _HELD_SECONDS, _ON_ITS_WAY_SECONDS = 0.5, 0.05, 0.005
_FETCHES_TO_CATCH_UP = 3
_ROLES_YIELD_SECONDS = 0.1


class Intake:
    """It reads only when asked, so that a cut is as fresh as can be. A failure is its end."""

    def __init__(
        self,
        reader: AIOKafkaConsumer,
        probe: AIOKafkaConsumer,
        topics: Topics,
        starts: Offsets,
        limit: int,
    ) -> None:
        self._reader, self._probe = reader, probe
        self._places: dict[Lane, list[TopicPartition]] = {}
        for tp in starts:
            self._places.setdefault(Lane(topics.side_of(tp.topic), tp.partition), []).append(tp)
        self._merges = {
            lane: Merge({tp.topic: starts[tp] for tp in places}, limit)
            for lane, places in sorted(self._places.items())
        }
        self._merge_of = {tp: self._merges[n] for n, some in self._places.items() for tp in some}
        self._positions, self._paused = dict(starts), set[TopicPartition]()
        self._wait = self._roles_cut_at = 0.0
        reader.unsubscribe()
        if starts:
            reader.assign(list(starts))
        for tp, offset in starts.items():
            reader.seek(tp, offset)

    async def cuts(self) -> dict[Lane, Cut]:
        """All that can be read now. With nothing, it waits a moment, and may still return none."""
        if not self._merges:
            await asyncio.sleep(_IDLE_SECONDS)
            return {}
        await self._fetch(self._wait)
        ends = await self._prove()
        for _ in range(_FETCHES_TO_CATCH_UP):
            if all(self._positions[tp] >= end or tp in self._paused for tp, end in ends.items()):
                break
            await self._fetch(_ON_ITS_WAY_SECONDS)
        cuts = self._cut("user")
        # Nobody's step waits for a role, so while users keep it busy their letters go in bulk.
        if not cuts or time.monotonic() > self._roles_cut_at + _ROLES_YIELD_SECONDS:
            cuts |= self._cut("role")
            self._roles_cut_at = time.monotonic()
        holding = [merge for merge in self._merges.values() if merge]
        stuck = not cuts and not any(merge.needs_proof for merge in holding)
        self._wait = _IDLE_SECONDS if not holding else _HELD_SECONDS if stuck else 0
        return cuts

    def _cut(self, side: str) -> dict[Lane, Cut]:
        holding = (item for item in self._merges.items() if item[0].side == side and item[1])
        return {lane: cut for lane, merge in holding if (cut := merge.cut())}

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
        except UnicodeDecodeError:
            raise HabitusError(
                "Kafka holds a record with a header name that is not UTF-8"
            ) from None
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
