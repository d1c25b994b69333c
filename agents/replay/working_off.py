"""Doing a worker's work outside the consumer group, up to given offsets."""

from collections.abc import Mapping
from contextlib import aclosing

from habitus.agents.deciding import Decider
from habitus.agents.items import Item
from habitus.agents.outbox import Outbox
from habitus.agents.rendering import Originals
from habitus.agents.replay.recorded import RELEASE, policy_of, recorded_settings
from habitus.agents.replay.site import Site
from habitus.agents.runner import Runner
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Unavailable
from habitus.schemas.lanes import Lane
from habitus.storage.backup.taking import last_settings
from habitus.storage.database import Database
from habitus.storage.journal import Journal, OutboxRow
from habitus.storage.mirror import Mirror
from habitus.storage.source import PostgresSource
from habitus.streams.rereading import Span

_TRIES = 3  # in a row, with no record committed


class _Silent(Outbox):
    async def send(
        self, rows: list[OutboxRow], items: list[Item], originals: Originals
    ) -> list[OutboxRow]:
        return rows


class StandIn:
    """It decides by the settings that the workers last used, which this shell may not have."""

    def __init__(
        self, site: Site, database: Database, mirror: Mirror, recorded: Json, *, silent: bool
    ) -> None:
        self.records, self._site = 0, site
        journal, source = Journal(database, recorded), PostgresSource(database)
        self._outbox = (_Silent if silent else Outbox)(site.settings, journal, mirror)
        partitions, policy = site.installation.partitions, policy_of(recorded, site.policy)
        decider = Decider(site.topics, partitions, clock=recorded["clock_enabled"])
        self._runner = Runner(site.settings, policy, decider, source, journal, self._outbox)

    async def work_off(self, lane: Lane, spans: Mapping[str, Span]) -> None:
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
            async with aclosing(self._site.reader.cuts(lane.partition, spans)) as cuts:
                async for cut in cuts:
                    async with runner.busy:
                        await runner.run({lane: cut})
                    runner.check()
                    self.records += sum(map(len, cut.records.values()))
                    self._site.progress("Records applied", self.records, 0)
        finally:
            await runner.finish()
        runner.check()


async def workers_settings(site: Site) -> Json:
    own = recorded_settings(site.settings, site.policy)
    return own | await last_settings(site.database) | {"release": RELEASE}
