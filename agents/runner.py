"""One batch: decide, commit in one transaction, and then send."""

import asyncio
from dataclasses import replace

import structlog

from habitus.agents.deciding import Decider, Input
from habitus.agents.items import Forward, Item, Refuse, pack
from habitus.agents.outbox import Outbox
from habitus.agents.rendering import Originals
from habitus.memory.core import Core
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import TABLES, Row, Source
from habitus.schemas.errors import HabitusError, Refusal, Unavailable, blame
from habitus.schemas.lanes import Lane
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.storage.bridge import run_suspendable
from habitus.storage.database import Unstorable
from habitus.storage.journal import Journal, OutboxRow, Progress, Seen
from habitus.streams.arrivals import in_order, position_of
from habitus.streams.feed import Batch
from habitus.streams.halving import Cuts, count_records, halves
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
        self._core = self._new_core()

    async def claim(self, lanes: set[Lane]) -> dict[Lane, dict[str, int]]:
        """Take the lanes, send what their last owner left unsent, and say where they stand."""
        async with self.busy:
            self._core, self.progress = self._new_core(), {}
            progress = await self._journal.claim(lanes)
            await self._outbox.recover(await self._journal.unsent(lanes))
            self.progress = progress
            return {lane: step.offsets for lane, step in progress.items()}

    async def run(self, batch: Batch) -> bool:
        """False if it may not have been committed and sent. Call it while holding `busy`."""
        if not self.progress:
            return False
        try:
            await self._run(batch.cuts)
        except Unavailable as error:
            log.warning("waiting", cause=str(error))
            self.progress = {}  # the cache may be ahead of Postgres, and Postgres ahead of this
            return False
        return True

    async def _run(self, cuts: Cuts) -> None:
        """What cannot be committed is halved, until the one record at fault can be refused."""
        try:
            committed = await self._commit(cuts)
        except Exception as error:
            if isinstance(error, HabitusError) and not isinstance(error, Unstorable):
                raise
            self._core = self._new_core()
            if count_records(cuts) > 1:
                for half in halves(cuts, self._topics, self._policy):
                    await self._run(half)
                return
            committed = await self._commit(cuts, blame(error))
        await self._outbox.send(*committed)

    async def _commit(
        self, cuts: Cuts, refusal: Refusal | None = None
    ) -> tuple[list[OutboxRow], list[Item], Originals]:
        inputs = {lane: self._inputs(lane, cut, refusal) for lane, cut in cuts.items()}
        everything = [one for some in inputs.values() for one in some]
        wanted = {found for one in everything for found in (one.fingerprint, one.delivery) if found}
        known = await self._journal.already_seen(list(wanted))
        items, seen = await run_suspendable(lambda: self._decide(self._core, inputs, known))
        rows = self._core.state.take_changes()
        steps = {lane: _advance(self.progress[lane], cut) for lane, cut in cuts.items()}
        outbox = _outbox_rows(steps, items, rows)
        await self._journal.commit(list(steps.values()), rows, seen, outbox)
        self.progress |= steps

        in_a_row = [item for some in items.values() for item in some]
        originals = {}
        if any(isinstance(item, Forward | Refuse) for item in in_a_row):
            originals = {position_of(one.arrival.record): one.arrival.record for one in everything}
        return outbox, in_a_row, originals

    def _inputs(self, lane: Lane, cut: Cut, refusal: Refusal | None) -> list[Input]:
        arrivals = in_order(cut, self._topics, self._policy)
        if refusal is not None:
            return [Input(replace(arrival, event=None, refusal=refusal)) for arrival in arrivals]
        return [self._decider.sort_out(lane, arrival) for arrival in arrivals]

    def _new_core(self) -> Core:
        return Core(State(self._source, self._settings.cache_rows), self._policy)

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
