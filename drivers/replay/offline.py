"""The engine's store for work on tables that no worker is using."""

from habitus.engine.greenlets import wait_for
from habitus.engine.interfaces import Commit
from habitus.storage.postgres.connection import Database
from habitus.storage.postgres.journal import Journal
from habitus.storage.postgres.state import PostgresSource


class OfflineStore(PostgresSource):
    """It takes no lane and records no batch, and nothing is a repeat to it."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._journal = Journal(database, {})

    def already_seen(self, fingerprints: list[bytes]) -> set[bytes]:
        return set()

    def commit(self, commit: Commit) -> None:
        wait_for(self._journal.commit([Commit({}, commit.rows, commit.seen)]))
