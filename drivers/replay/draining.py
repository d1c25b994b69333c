"""Doing a worker's work outside the consumer group, up to given offsets."""

from collections.abc import Mapping
from contextlib import aclosing

from habitus.drivers.replay.context import ReplayContext
from habitus.drivers.stack.outbox_relay import Outbox
from habitus.drivers.stack.runner import Runner
from habitus.engine.outbox import Item, Originals, OutboxRow
from habitus.engine.recorded import RELEASE, recorded_settings
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Unavailable
from habitus.schemas.partitions import Lane
from habitus.storage.postgres.backup.taking import last_settings
from habitus.storage.postgres.connection import Database
from habitus.storage.postgres.journal import Journal
from habitus.storage.postgres.state import PostgresSource
from habitus.storage.redis.rule_cache import RuleCache
from habitus.streams.rereading import Span

_TRIES = 3  # in a row, with no record committed


class _Silent(Outbox):
    async def send(
        self, rows: list[OutboxRow], items: list[Item], originals: Originals
    ) -> list[OutboxRow]:
        return rows


class OfflineWorker:
    """It decides by the settings that the workers last used, which this shell may not have."""

    def __init__(
        self,
        context: ReplayContext,
        database: Database,
        rule_cache: RuleCache,
        recorded: Json,
        *,
        silent: bool,
    ) -> None:
        self.records, self._context = 0, context
        journal, source = Journal(database, recorded), PostgresSource(database)
        self._outbox = (_Silent if silent else Outbox)(context.settings, journal, rule_cache)
        self._runner = Runner(context.engine_config(recorded), source, journal, self._outbox)

    async def drain(self, lane: Lane, spans: Mapping[str, Span]) -> None:
        """`spans` has what is to be read of each of the lane's topics."""
        stored, failures = (await self._runner.claim({lane}))[lane], 0
        while True:
            try:
                return await self._read(lane, spans)
            except Unavailable:  # after a record that Postgres refuses, the runner finds which
                before, stored = stored, (await self._runner.claim({lane}))[lane]
                if stored != before:
                    failures = 0
                    spans = {t: span._replace(first=stored[t]) for t, span in spans.items()}
                elif (failures := failures + 1) == _TRIES:
                    raise

    async def close(self) -> None:
        await self._outbox.close()

    async def _read(self, lane: Lane, spans: Mapping[str, Span]) -> None:
        runner = self._runner
        try:
            async with aclosing(self._context.reader.batches(lane.partition, spans)) as batches:
                async for part in batches:
                    async with runner.busy:
                        await runner.run({lane: part})
                    runner.check()
                    self.records += sum(map(len, part.records.values()))
                    self._context.progress("Records applied", self.records, 0)
        finally:
            await runner.finish()
        runner.check()


async def workers_settings(context: ReplayContext) -> Json:
    own = recorded_settings(context.settings, context.policy)
    last = await last_settings(context.database)
    # An event that an earlier release applied on its own lane must not be passed on in silence.
    return own | {"signposts": not last} | last | {"release": RELEASE}
