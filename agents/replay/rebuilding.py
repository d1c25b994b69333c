"""Applying the recorded batches again, to the tables that stand in for the live ones.

Letters between lanes are read from their topics as they were recorded, so each lane is replayed on
its own, and all that a replay would send is dropped.
"""

from collections.abc import Callable

from habitus.agents.applying import Applier
from habitus.agents.deciding import Decider
from habitus.agents.replay.history import (
    Batch,
    Doubts,
    Lanes,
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
from habitus.agents.replay.recorded import policy_of
from habitus.agents.replay.site import Site
from habitus.memory.core import Core
from habitus.memory.kernel.state import State
from habitus.storage.journal import Journal, Progress
from habitus.storage.source import PostgresSource
from habitus.streams.merge import Cut

_RUN_RECORDS, _RUN_BYTES = 4000, 8 * 1024 * 1024


async def rebuild(site: Site, target: Lanes, doubts: Doubts, since: int | None = None) -> int:
    """Bring the tables from where their lanes stand to `target`. Returns the records read."""
    stands, spans = await read_lanes(site.database, live=False), await site.reader.spans()
    stretches = [
        Stretch(lane, stands.get(lane) or at_the_beginning(lane), end)
        for lane, end in sorted(target.items())
    ]
    for stretch in stretches:
        if doubts.allow_gaps:
            await skip_ahead(site.database, stretch, since, doubts)
        await survey(site.database, stretch, spans, site.policy, doubts)
    total, done = sum(stretch.records for stretch in stretches), 0

    def advance(records: int) -> None:
        nonlocal done
        done += records
        site.progress("Replaying", done, total)

    for stretch in stretches:
        await _LaneReplay(site, stretch, doubts, since or 0, advance).run()
    return done


class _LaneReplay:
    def __init__(
        self,
        site: Site,
        stretch: Stretch,
        doubts: Doubts,
        since: int,
        advance: Callable[[int], None],
    ) -> None:
        self._site, self._stretch, self._lane = site, stretch, stretch.lane
        self._doubts, self._since, self._advance = doubts, since, advance
        self._at, self._read_to = stretch.start, dict[str, int]()
        self._journal = Journal(site.database, {})
        self._applier: tuple[str, Applier] | None = None  # with the digest of its settings
        self._spans: dict[str, range] = {}  # of the run in hand

    async def run(self) -> None:
        if self._stretch.firsts:
            self._site.reader.start(self._lane.partition, self._stretch.firsts)
        run: list[tuple[Batch, Cut]] = []
        records = size = 0
        async for batch in batches_of(self._site.database, self._stretch, self._doubts):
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
        await move_lane(self._site.database, self._stretch.end)

    async def _read(self, batch: Batch) -> Cut:
        found, whole = {}, True
        for topic, (first, end) in batch.ranges.items():
            records = []
            # Offsets go back only if the topic was made anew, and then these are other records.
            if topic in self._stretch.firsts and first >= self._read_to.get(topic, 0):
                records = await self._site.reader.take(topic, first, end)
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
        return Cut({topic: some for topic, some in found.items() if some}, ends)

    async def _apply(self, run: list[tuple[Batch, Cut]]) -> None:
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
        async with self._site.database.transaction():
            await self._journal.commit([], rows, seen, [])
            await move_lane(self._site.database, self._at)
        self._advance(sum(len(some) for cut in cuts for some in cut.records.values()))

    def _applier_for(self, digest: str) -> Applier:
        if self._applier is None or self._applier[0] != digest:
            site, recorded = self._site, self._stretch.settings[digest]
            state = State(PostgresSource(site.database), site.settings.cache_rows)
            core = Core(state, policy_of(recorded, site.policy))
            partitions = site.installation.partitions
            decider = Decider(site.topics, partitions, clock=recorded["clock_enabled"])
            self._applier = digest, Applier(core, decider, site.topics, self._repeats)
        return self._applier[1]

    async def _repeats(self, fingerprints: list[bytes]) -> set[bytes]:
        """An input counts where the workers applied it, as long as they remember where.

        Its own history cannot tell a replay when an id was forgotten, which the wall clock
        decides, nor which of two lanes met an id first.
        """
        database, name = self._site.database, self._lane.name
        return {
            fingerprint
            for fingerprint, lane, topic, offset in await database.fetch(
                query(database, "sightings"), fingerprints
            )
            if lane != name or offset not in self._spans.get(topic, ())
        }
