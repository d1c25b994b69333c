"""A worker's lanes: taking them, and giving their batches to the engine."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from habitus.drivers.stack.alarms import Alarms
from habitus.drivers.stack.failover import Failover
from habitus.drivers.stack.outbox_relay import Outbox
from habitus.drivers.stack.pipeline import Pipeline
from habitus.engine import metrics
from habitus.engine.dispatch import EngineConfig
from habitus.engine.engine import Engine, may_be_a_records_fault
from habitus.engine.greenlets import AsyncScheduler, run_suspendable
from habitus.engine.interfaces import Commit, Progress
from habitus.engine.records import Batch
from habitus.memory.kernel.tables import Source
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.partitions import Lane
from habitus.storage.postgres.journal import Journal

Configure = Callable[[], Awaitable[tuple[EngineConfig, Journal]]]


class Runner:
    """The engine and its pipeline are made anew by each `claim`.

    `configure` says what is in force now: `habitus move` changes the hash key under a worker.
    """

    def __init__(
        self,
        config: EngineConfig,
        source: Source,
        journal: Journal,
        outbox: Outbox,
        configure: Configure | None = None,
        alarms: Alarms | None = None,
        failover: Failover | None = None,
    ) -> None:
        self._configure, self._alarms, self._failover = configure, alarms, failover
        self.sent: dict[Lane, Mapping[str, int]] = {}
        self.busy = asyncio.Lock()
        self._config, self._source, self._journal, self._outbox = config, source, journal, outbox
        # Records up to this time are committed batch by batch: one of them may be at fault.
        self._doubted_through = -1
        self._start_afresh()

    @property
    def progress(self) -> dict[Lane, Progress]:
        """As far as is decided. After a failure Postgres may be behind that, or ahead of it."""
        return self._engine.progress if self._pipeline.failure is None else {}

    async def claim(self, lanes: set[Lane]) -> dict[Lane, dict[str, int]]:
        """Take the lanes, send what their last owner left unsent, and say where they stand."""
        async with self.busy:
            await self._pipeline.drain()
            self._start_afresh()
            progress = await self._journal.claim(lanes)
            # Asked after the claim, so that any later change fences these lanes again.
            while self._configure and (now := await self._configure())[0] != self._config:
                self._config, self._journal = now
                self._start_afresh()
                progress = await self._journal.claim(lanes)
            if self._failover is not None:
                await self._failover.take_up(self._journal, progress)
            await self._outbox.recover(await self._journal.unsent(lanes))
            if self._alarms is not None:
                self._alarms.start_from(await self._journal.punctual_rows(lanes))
            self._engine.progress = progress
            return {lane: step.offsets for lane, step in progress.items()}

    def recorded(self, lane: Lane) -> list[dict[str, int]]:
        return self._failover.ahead.get(lane, []) if self._failover else []

    async def notice_lost_writes(self) -> None:
        """Or else an idle lane would stay where a failover has set it back to."""
        pipeline = self._pipeline
        if await self._journal.has_gone_back():
            pipeline.fail(Unavailable("Postgres lacks writes that it had acknowledged"))

    def check(self) -> None:
        if (error := self._pipeline.failure) is not None:
            raise Unavailable(str(error) if isinstance(error, HabitusError) else repr(type(error)))

    async def finish(self) -> None:
        """Store and send all that is decided."""
        async with self.busy:
            await self._pipeline.drain()

    async def run(self, batch: Batch) -> None:
        """Returns once it is decided; a failure shows in `check`. Call it holding `busy`."""
        try:
            await self._pipeline.room()
            self._pipeline.write_through = _earliest(batch) <= self._doubted_through
            await run_suspendable(partial(self._engine.run, batch))
        except Unavailable as error:
            self._pipeline.fail(error)

    def _start_afresh(self) -> None:
        self.sent = {}
        self._pipeline = pipeline = Pipeline(
            self._source,
            self._journal,
            self._outbox,
            self._note_sent,
            self._note_failure,
            self._failover,
        )
        self._engine = Engine(pipeline, pipeline, self._config, AsyncScheduler())

    def _note_sent(self, commit: Commit) -> None:
        self.sent |= {lane: step.offsets for lane, step in commit.progress.items()}
        metrics.record_commit(commit)
        if self._alarms is not None:
            self._alarms.follow(commit)

    def _note_failure(self, error: Exception) -> None:
        if may_be_a_records_fault(error):
            decided = self._engine.progress.values()
            self._doubted_through = max((step.through for step in decided), default=-1)


def _earliest(batch: Batch) -> int:
    return min(some[0].timestamp for part in batch.values() for some in part.records.values())
