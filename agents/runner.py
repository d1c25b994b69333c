"""One batch: decide, commit in one transaction, and then send."""

import asyncio
from dataclasses import replace

import structlog

from habitus.agents.deciding import Decider, Input
from habitus.agents.items import Forward, Item, Refuse, pack
from habitus.agents.outbox import Outbox
from habitus.memory.core import Core
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import TABLES, Row, Source
from habitus.schemas.errors import Unavailable
from habitus.schemas.lanes import Lane
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.storage.bridge import run_suspendable
from habitus.storage.journal import Journal, OutboxRow, Progress, Seen
from habitus.streams.arrivals import in_order, position_of
from habitus.streams.feed import Batch
from habitus.streams.merge import Cut
from habitus.streams.topics import Topics

log = structlog.get_logger()


class Runner:
    """Owns the lanes' progress and the cached state. Both are made anew by each `claim`."""

    def __init__(
        self,
        settings: Settings,
        policy: Policy,
        decider: Decider,
        source: Source,
        journal: Journal,
        outbox: Outbox,
    ) -> None:
        self.progress: dict[Lane, Progress] = {}
        self.busy = asyncio.Lock()
        self._settings, self._policy, self._topics = settings, policy, Topics(settings.topic_prefix)
        self._decider, self._source, self._journal, self._outbox = decider, source, journal, outbox
        self._core: Core | None = None

    async def claim(self, lanes: set[Lane]) -> dict[Lane, dict[str, int]]:
        """Take the lanes, send what their last owner left unsent, and say where they stand."""
        async with self.busy:
            self._core, self.progress = None, {}
            progress = await self._journal.claim(lanes)
            await self._outbox.recover(await self._journal.unsent(lanes))
            self._core = Core(State(self._source, self._settings.cache_rows), self._policy)
            self.progress = progress
            return {lane: step.offsets for lane, step in progress.items()}

    async def run(self, batch: Batch) -> bool:
        """False if it may not have been committed and sent. Call it while holding `busy`."""
        core, self._core = self._core, None  # after a failure the cache may be ahead of Postgres
        if core is None:
            return False
        try:
            await self._run(core, batch)
        except Unavailable as error:
            log.warning("waiting", cause=str(error))
            return False
        self._core = core
        return True

    async def _run(self, core: Core, batch: Batch) -> None:
        inputs = {
            lane: [
                self._decider.sort_out(lane, a) for a in in_order(cut, self._topics, self._policy)
            ]
            for lane, cut in batch.cuts.items()
        }
        fingerprints = [
            one.fingerprint for some in inputs.values() for one in some if one.fingerprint
        ]
        known = await self._journal.already_seen(fingerprints)
        items, seen = await run_suspendable(lambda: self._decide(core, inputs, known))
        rows = core.state.take_changes()
        steps = {lane: _advance(self.progress[lane], cut) for lane, cut in batch.cuts.items()}
        outbox = _outbox_rows(steps, items, rows)
        await self._journal.commit(list(steps.values()), rows, seen, outbox)
        self.progress |= steps

        in_a_row = [item for some in items.values() for item in some]
        originals = {}
        if any(isinstance(item, Forward | Refuse) for item in in_a_row):
            records = (one.arrival.record for some in inputs.values() for one in some)
            originals = {position_of(record): record for record in records}
        await self._outbox.send(outbox, in_a_row, originals)

    def _decide(
        self, core: Core, inputs: dict[Lane, list[Input]], known: set[bytes]
    ) -> tuple[dict[Lane, list[Item]], list[Seen]]:
        new = (
            one
            for some in inputs.values()
            for one in some
            if one.fingerprint and one.fingerprint not in known
        )
        core.prefetch([one.arrival.event for one in new if one.arrival.event])
        items, seen = {}, []
        for lane, some in inputs.items():
            items[lane], applied = self._decider.decide(core, lane, some, known)
            seen += applied
        return items, seen


def _advance(progress: Progress, cut: Cut) -> Progress:
    return replace(
        progress,
        batch=progress.batch + 1,
        offsets=cut.offsets,
        through=max(records[-1].timestamp for records in cut.records.values()),
        ranges={
            topic: (some[0].offset, some[-1].offset + 1) for topic, some in cut.records.items()
        },
    )


def _outbox_rows(
    steps: dict[Lane, Progress], items: dict[Lane, list[Item]], rows: list[Row]
) -> list[OutboxRow]:
    outbox = []
    mirrored = [row for row in rows if TABLES[row.address[0]].mirrored]
    for lane, step in steps.items():
        if items[lane]:
            outbox.append(OutboxRow(lane.name, "kafka", step.batch, pack(items[lane])))
        if buckets := sorted({row.address[:4] for row in mirrored if row.lane == lane}):
            outbox.append(OutboxRow(lane.name, "redis", step.batch, pack(buckets)))
    return outbox
