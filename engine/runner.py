"""A worker's lanes: taking them, and putting each batch through the core and the pipeline."""

import asyncio
import time
from collections.abc import Mapping
from functools import partial

from habitus.agents.topology import new_core
from habitus.drivers.stack.outbox_relay import Outbox
from habitus.engine import metrics
from habitus.engine.ordering import Batch, bisect_batch, count_records
from habitus.engine.pipeline import Pipeline, store
from habitus.engine.processor import Applier, Commit, Decider
from habitus.engine.topics import Topics
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Source
from habitus.schemas.errors import HabitusError, Unavailable, blame
from habitus.schemas.partitions import Lane
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.storage.postgres.connection import Unstorable
from habitus.storage.postgres.journal import Journal, Progress


class Runner:
    """The lanes' progress, the cached state and the pipeline are made anew by each `claim`."""

    def __init__(
        self,
        settings: Settings,
        policy: Policy,
        decider: Decider,
        source: Source,
        journal: Journal,
        outbox: Outbox,
    ) -> None:
        self.progress: dict[Lane, Progress] = {}  # as far as is decided
        self.sent: dict[Lane, Mapping[str, int]] = {}
        self.busy = asyncio.Lock()
        self._settings, self._policy, self._topics = settings, policy, Topics(settings.topic_prefix)
        self._decider, self._source, self._journal, self._outbox = decider, source, journal, outbox
        # Records up to this time are committed batch by batch: one of them may be at fault.
        self._doubted_through = -1
        self._pipeline = self._new_pipeline()
        self._applier = self._new_applier()

    async def claim(self, lanes: set[Lane]) -> dict[Lane, dict[str, int]]:
        """Take the lanes, send what their last owner left unsent, and say where they stand."""
        async with self.busy:
            await self._pipeline.drain()
            self.progress, self.sent, self._pipeline = {}, {}, self._new_pipeline()
            self._applier = self._new_applier()
            progress = await self._journal.claim(lanes)
            await self._outbox.recover(await self._journal.unsent(lanes))
            self.progress = progress
            return {lane: step.offsets for lane, step in progress.items()}

    def check(self) -> None:
        if (error := self._pipeline.failure) is not None:
            raise Unavailable(str(error) if isinstance(error, HabitusError) else repr(type(error)))

    async def finish(self) -> None:
        """Store and send all that is decided."""
        async with self.busy:
            await self._pipeline.drain()

    async def run(self, cuts: Batch) -> None:
        """Returns once they are decided; a failure shows in `check`. Call it holding `busy`."""
        try:
            await self._pipeline.room()
            if _earliest(cuts) <= self._doubted_through or not await self._run_ahead(cuts):
                await self._pipeline.drain()
                self.check()
                await self._run_alone(cuts)
        except Unavailable as error:
            self._pipeline.fail(error)

    async def _run_ahead(self, cuts: Batch) -> bool:
        began = time.monotonic()
        try:
            commit = await self._applier.apply(cuts, self.progress)
        except Exception as error:
            if not _may_be_a_records_fault(error):
                raise
            self._applier = self._new_applier()
            return False
        if self._pipeline.failure is None:
            self.progress |= commit.steps
            self._pipeline.add(commit, partial(self._note_sent, commit, began))
        return True

    async def _run_alone(self, cuts: Batch) -> None:
        """What cannot be committed is halved, until the one record at fault can be refused."""
        began = time.monotonic()
        try:
            commit = await self._applier.apply(cuts, self.progress)
            await store(self._journal, [commit])
        except Exception as error:
            if not _may_be_a_records_fault(error):
                raise
            self._applier = self._new_applier()
            if count_records(cuts) > 1:
                for half in bisect_batch(cuts, self._topics, self._policy):
                    await self._run_alone(half)
                return
            commit = await self._applier.apply(cuts, self.progress, blame(error))
            await store(self._journal, [commit])
        self.progress |= commit.steps
        sent = await self._outbox.send(commit.outbox, commit.items, commit.originals)
        await self._journal.mark_sent(sent)
        self._note_sent(commit, began)

    def _note_sent(self, commit: Commit, began: float) -> None:
        self.sent |= {lane: step.offsets for lane, step in commit.steps.items()}
        side, seconds = next(iter(commit.steps)).side, time.monotonic() - began
        metrics.record_batch(side, commit.times, commit.verdicts, commit.dead_letters, seconds)

    def _note_failure(self, error: Exception) -> None:
        if _may_be_a_records_fault(error):
            self._doubted_through = max((p.through for p in self.progress.values()), default=-1)
        self.progress = {}  # the cache may be ahead of Postgres, and Postgres ahead of this

    def _new_pipeline(self) -> Pipeline:
        return Pipeline(self._source, self._journal, self._outbox, self._note_failure)

    def _new_applier(self) -> Applier:
        overlay = self._pipeline.overlay
        core = new_core(State(overlay, self._settings.cache_rows), self._policy)
        return Applier(core, self._decider, self._topics, overlay.already_seen)


def _may_be_a_records_fault(error: Exception) -> bool:
    return isinstance(error, Unstorable) or not isinstance(error, HabitusError)


def _earliest(cuts: Batch) -> int:
    return min(int(some[0].timestamp) for cut in cuts.values() for some in cut.records.values())
