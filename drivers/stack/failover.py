"""What lets a worker do again, with the same answers, the commits that Postgres has lost."""

import asyncio
from collections.abc import Mapping

import structlog

from habitus.engine import metrics
from habitus.engine.interfaces import Commit, Progress
from habitus.schemas.partitions import Lane
from habitus.storage.postgres.journal import Journal
from habitus.storage.postgres.state import Store
from habitus.streams.merges import MergeLog

log = structlog.get_logger()


class Failover:
    """No output leaves before Kafka has the order of its batch, and of all those before it."""

    def __init__(self, merges: MergeLog, store: Store) -> None:
        self.ahead: dict[Lane, list[dict[str, int]]] = {}  # the offsets to follow, as of the claim
        self._merges, self._store = merges, store
        self._installation = ""
        self._committed: dict[Lane, int] = {}

    async def commit(self, journal: Journal, commits: list[Commit]) -> None:
        """Both at once, so that a step waits for the slower and not for their sum."""

        async def store() -> None:
            await journal.commit(commits)
            for one in commits:
                self._committed |= {lane: step.batch for lane, step in one.progress.items()}

        steps = [s for one in commits for lane, s in one.progress.items() if lane.side == "user"]
        writes = store(), self._merges.write(self._installation, steps)
        for result in await asyncio.gather(*writes, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    async def take_up(self, journal: Journal, claimed: Mapping[Lane, Progress]) -> None:
        """Finds what Postgres lacks, and writes what Kafka lacks, of lanes just claimed."""
        if (installation := (await self._store.read_installation()).id) != self._installation:
            self._installation, self._committed = installation, {}
        of_users = {lane: step for lane, step in claimed.items() if lane.side == "user"}
        recorded = await self._merges.read(installation, of_users)
        for lane, (last, committed, _) in recorded.items():
            self._committed[lane] = max(self._committed.get(lane, 0), committed)
            if last < claimed[lane].batch:
                await self._merges.write(installation, await journal.steps(claimed[lane], last))
        self.ahead = {lane: one.ahead for lane, one in recorded.items()}
        lost = {
            lane.name: count
            for lane, step in sorted(claimed.items())
            if (count := self._committed.get(lane, 0) - step.batch) > 0
        }
        self._committed = {lane: step.batch for lane, step in claimed.items()}
        if lost:
            log.error("Postgres has lost commits, which are now done again", batches=lost)
            metrics.record_lost_commits(lost)
