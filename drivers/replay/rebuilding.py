"""Applying the recorded batches again, to the tables that stand in for the live ones.

Letters between lanes are read from their topics as they were recorded, so each lane is replayed on
its own, and all that a replay would send is dropped.
"""

from collections.abc import Callable

from habitus.agents.topology import new_core
from habitus.drivers.replay.context import ReplayContext
from habitus.drivers.replay.history import (
    Doubts,
    Lanes,
    RecordedBatch,
    Stretch,
    at_the_beginning,
    batches_of,
    gone,
    move_lane,
    query,
    read_lanes,
    skip_ahead,
    survey,
)
from habitus.engine.processor import Applier, Decider
from habitus.engine.recorded import policy_of
from habitus.memory.kernel.state import State
from habitus.storage.postgres.journal import Journal, Progress
from habitus.storage.postgres.state import PostgresSource
from habitus.streams.watermark import LaneBatch

_RUN_RECORDS, _RUN_BYTES = 4000, 8 * 1024 * 1024


async def rebuild(
    context: ReplayContext, target: Lanes, doubts: Doubts, since: int | None = None
) -> int:
    """Bring the tables from where their lanes stand to `target`. Returns the records read."""
    stands, spans = await read_lanes(context.database, live=False), await context.reader.spans()
    stretches = [
        Stretch(lane, stands.get(lane) or at_the_beginning(lane), end)
        for lane, end in sorted(target.items())
    ]
    for stretch in stretches:
        if doubts.allow_gaps:
            await skip_ahead(context.database, stretch, since, doubts)
        await survey(context.database, stretch, spans, context.policy, doubts)
    total, done = sum(stretch.records for stretch in stretches), 0

    def advance(records: int) -> None:
        nonlocal done
        done += records
        context.progress("Replaying", done, total)

    for stretch in stretches:
        await _LaneReplay(context, stretch, doubts, since or 0, advance).run()
    return done


class _LaneReplay:
    def __init__(
        self,
        context: ReplayContext,
        stretch: Stretch,
        doubts: Doubts,
        since: int,
        advance: Callable[[int], None],
    ) -> None:
        self._context, self._stretch, self._lane = context, stretch, stretch.lane
        self._doubts, self._since, self._advance = doubts, since, advance
        self._at, self._read_to = stretch.start, dict[str, int]()
        self._journal = Journal(context.database, {})
        self._applier: tuple[str, Applier] | None = None  # with the digest of its settings
        self._spans: dict[str, range] = {}  # of the run in hand

    async def run(self) -> None:
        if self._stretch.firsts:
            self._context.reader.start(self._lane.partition, self._stretch.firsts)
        run: list[tuple[RecordedBatch, LaneBatch]] = []
        records = size = 0
        async for batch in batches_of(self._context.database, self._stretch, self._doubts):
            if not (cut := await self._read(batch)).records:
                continue
            if run and (
                batch.digest != run[0][0].digest or records >= _RUN_RECORDS or size >= _RUN_BYTES
            ):
                await self._apply(run)
                run, records, size = [], 0, 0
            run.append((batch, cut))
            for some in cut.records.values():
                records += len(some)
                size += sum(record.serialized_value_size for record in some)
        if run:
            await self._apply(run)
        await move_lane(self._context.database, self._stretch.end)

    async def _read(self, batch: RecordedBatch) -> LaneBatch:
        found, whole = {}, True
        for topic, (first, end) in batch.ranges.items():
            records = []
            # Offsets go back only if the topic was made anew, and then these are other records.
            if topic in self._stretch.firsts and first >= self._read_to.get(topic, 0):
                records = await self._context.reader.take(topic, first, end)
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
        if self._since:
            found = {
                t: [r for r in some if r.timestamp >= self._since] for t, some in found.items()
            }
        ends = {topic: end for topic, (_, end) in batch.ranges.items()}
        return LaneBatch({topic: some for topic, some in found.items() if some}, ends)

    async def _apply(self, run: list[tuple[RecordedBatch, LaneBatch]]) -> None:
        """Many batches cost one round of reads and one write. A batch may be a single record."""
        last, cuts, offsets = run[-1][0], [cut for _, cut in run], dict(self._at.offsets)
        self._spans = {}
        for cut in cuts:
            offsets |= cut.offsets
            for topic, some in cut.records.items():
                first = self._spans[topic].start if topic in self._spans else some[0].offset
                self._spans[topic] = range(first, some[-1].offset + 1)
        rows, seen = await self._applier_for(last.digest).redo(self._lane, cuts)
        self._at = Progress(self._lane.name, 1, last.number, offsets, last.through)
        async with self._context.database.transaction():
            await self._journal.commit([], rows, seen, [])
            await move_lane(self._context.database, self._at)
        self._advance(sum(len(some) for cut in cuts for some in cut.records.values()))

    def _applier_for(self, digest: str) -> Applier:
        if self._applier is None or self._applier[0] != digest:
            context, recorded = self._context, self._stretch.settings[digest]
            state = State(PostgresSource(context.database), context.settings.cache_rows)
            core = new_core(state, policy_of(recorded, context.policy))
            partitions = context.installation.partitions
            decider = Decider(context.topics, partitions, clock=recorded["clock_enabled"])
            self._applier = digest, Applier(core, decider, context.topics, self._repeats)
        return self._applier[1]

    async def _repeats(self, fingerprints: list[bytes]) -> set[bytes]:
        """An input counts where the workers applied it, as long as they remember where.

        Its own history cannot tell a replay when an id was forgotten, which the wall clock
        decides, nor which of two lanes met an id first.
        """
        database, name = self._context.database, self._lane.name
        return {
            fingerprint
            for fingerprint, lane, topic, offset in await database.fetch(
                query(database, "sightings"), fingerprints
            )
            if lane != name or offset not in self._spans.get(topic, ())
        }
