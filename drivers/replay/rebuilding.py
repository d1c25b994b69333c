"""Applying the recorded batches again, to the tables that stand in for the live ones.

Messages between lanes are read from their topics as they were recorded, so each lane is replayed on
its own, and all that a replay would send is dropped.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from habitus.drivers.replay.context import ReplayContext
from habitus.drivers.replay.history import (
    Doubts,
    LaneRange,
    Lanes,
    RecordedBatch,
    at_the_beginning,
    batches_of,
    gone,
    move_lane,
    read_lanes,
    skip_ahead,
    survey,
)
from habitus.drivers.replay.repeats import CheckingStore, RepeatCheck, ReplayStore
from habitus.engine.engine import Engine
from habitus.engine.greenlets import AsyncScheduler, run_suspendable
from habitus.engine.interfaces import NullLog, Progress
from habitus.engine.ordering import in_order
from habitus.engine.records import LaneBatch

_RUN_RECORDS, _RUN_BYTES = 4000, 8 * 1024 * 1024


async def rebuild(
    context: ReplayContext,
    target: Lanes,
    doubts: Doubts,
    since: int | None = None,
    check: RepeatCheck | None = None,
) -> int:
    """Bring the tables from where their lanes stand to `target`. Returns the records read."""
    stands, spans = await read_lanes(context.database, live=False), await context.reader.spans()
    lane_ranges = [
        LaneRange(lane, stands.get(lane) or at_the_beginning(lane), end)
        for lane, end in sorted(target.items())
    ]
    for lane_range in lane_ranges:
        if doubts.allow_gaps:
            await skip_ahead(context.database, lane_range, since, doubts)
        await survey(context.database, lane_range, spans, context.policy, doubts)
    total, done = sum(lane_range.records for lane_range in lane_ranges), 0

    def advance(records: int) -> None:
        nonlocal done
        done += records
        context.progress("Replaying", done, total)

    for lane_range in lane_ranges:
        place = context.database, lane_range.lane
        store = ReplayStore(*place) if check is None else CheckingStore(*place, check)
        await _LaneReplay(context, store, lane_range, doubts, since or 0, advance).run()
    return done


class _LaneReplay:
    def __init__(
        self,
        context: ReplayContext,
        store: ReplayStore,
        lane_range: LaneRange,
        doubts: Doubts,
        since: int,
        advance: Callable[[int], None],
    ) -> None:
        self._context, self._lane_range, self._lane = context, lane_range, lane_range.lane
        self._doubts, self._since, self._advance = doubts, since, advance
        self._at, self._read_to = lane_range.start, dict[str, int]()
        self._store = store
        self._engine: Engine | None = None
        self._digest = ""  # of the settings that the engine was made with

    async def run(self) -> None:
        if firsts := {topic: span.first for topic, span in self._lane_range.held.items()}:
            self._context.reader.start(self._lane.partition, firsts)
        run: list[tuple[RecordedBatch, LaneBatch]] = []
        records = size = 0
        async for batch in batches_of(self._context.database, self._lane_range, self._doubts):
            went_back = self._go_back(batch)
            is_full = records >= _RUN_RECORDS or size >= _RUN_BYTES
            if run and (went_back or is_full or batch.digest != run[0][0].digest):
                await self._apply(run)
                run, records, size = [], 0, 0
            if not (found := await self._read(batch)).records:
                continue
            run.append((batch, found))
            for some in found.records.values():
                records += len(some)
                size += sum(len(record.value or b"") for record in some)
        if run:
            await self._apply(run)
        await move_lane(self._context.database, self._lane_range.end)

    def _go_back(self, batch: RecordedBatch) -> bool:
        """As the workers did, where a topic was made anew or cut short."""
        back = {t: at for t, (at, _) in batch.ranges.items() if at < self._read_to.get(t, 0)}
        for topic, first in back.items():
            self._context.reader.go_back(topic, first)
        return bool(back)

    async def _read(self, batch: RecordedBatch) -> LaneBatch:
        found, whole = {}, True
        for topic, (first, end) in batch.ranges.items():
            records = []
            if held := self._lane_range.held.get(topic):
                records = await self._context.reader.take(topic, first, min(end, held.end))
                self._read_to[topic] = end
            if not records or (records[0].offset, records[-1].offset + 1) != (first, end):
                whole = False
                self._doubts.gap(gone(topic, self._lane.partition))
            found[topic] = records
        if whole and found and max(some[-1].timestamp for some in found.values()) != batch.through:
            self._doubts.gap(
                f"the topics hold other records than those that {self._lane.name} read"
            )
            found = {}
        elif not whole:  # what is later than the batch has taken the place of what it read
            found = {
                t: [r for r in some if r.timestamp <= batch.through] for t, some in found.items()
            }
        if self._since:
            found = {
                t: [r for r in some if r.timestamp >= self._since] for t, some in found.items()
            }
        ends = {topic: end for topic, (_, end) in batch.ranges.items()}
        return LaneBatch({topic: some for topic, some in found.items() if some}, ends)

    async def _apply(self, run: list[tuple[RecordedBatch, LaneBatch]]) -> None:
        """Many batches cost one round of reads and one write. A batch may be a single record."""
        last, batches, offsets = run[-1][0], [batch for _, batch in run], dict(self._at.offsets)
        for batch in batches:
            offsets |= batch.offsets
        if self._engine is None or self._digest != last.digest:
            config = self._context.engine_config(self._lane_range.settings[last.digest])
            self._config = replace(config, most_output=math.inf, replaying=True)
            self._digest = last.digest
            self._engine = Engine(self._store, NullLog(), self._config, AsyncScheduler())
        topics, policy = self._config.topics, self._config.policy
        decoded = [one for batch in batches for one in in_order(batch, topics, policy)]
        self._at = Progress(self._lane.name, 1, last.number, offsets, last.through)
        async with self._context.database.transaction():
            async for some in self._store.runs(decoded, self._config):
                together = {self._lane: LaneBatch.of(some, offsets)}
                await run_suspendable(partial(self._engine.run, together))
            await move_lane(self._context.database, self._at)
        self._advance(sum(len(some) for batch in batches for some in batch.records.values()))
