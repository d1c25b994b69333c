"""The service layer's backend on one SQLite file."""

from typing import TYPE_CHECKING, Self

from habitus.drivers.embedded.access import FileAccess, FileLog, FilePublisher, FileStore
from habitus.drivers.embedded.clock import Clock
from habitus.drivers.embedded.writer import TOPICS, Writer
from habitus.engine.metrics import as_metrics, tally
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import Settings
from habitus.service.backend import Backend
from habitus.service.readiness import States, ask_services
from habitus.storage.sqlite.file import SqliteFile

if TYPE_CHECKING:
    from prometheus_client.core import Metric

    from habitus.service.webhook import Webhook


class EmbeddedBackend(Backend):
    clock_skew_ms, tail_seconds = 0, 1

    def __init__(self, settings: Settings) -> None:
        assert settings.database is not None
        super().__init__(settings.model_copy(update={"topic_prefix": TOPICS.prefix}))
        self.file = SqliteFile(settings.database, settings.wait_seconds)
        self._access, self._writer = FileAccess(self.file), Writer(self.file, self.settings)
        self._store, self._log = FileStore(self._access, self.settings), FileLog(self._access)
        self._publisher = FilePublisher(self._store, self._writer, self.settings)
        self._clock = Clock(self._access.writes, self._writer, self.settings)

    @property
    def store(self) -> FileStore:
        return self._store

    @property
    def publisher(self) -> FilePublisher:
        return self._publisher

    @property
    def log(self) -> FileLog:
        return self._log

    def open_database(self, connections: int) -> FileAccess:
        return FileAccess(SqliteFile(self.file.path, self.settings.wait_seconds))

    async def set_up(self) -> list[str]:
        """Opening the file has done it."""
        return []

    async def states(self) -> States:
        return await ask_services(database=self.store.policy())

    async def metrics(self) -> list["Metric"]:
        """The counts are this process's."""
        from prometheus_client.core import GaugeMetricFamily

        up = GaugeMetricFamily(
            "habitus_service_up", "Whether the service answers this server.", labels=["service"]
        )
        for name, state in (await self.states()).items():
            up.add_metric([name], state == "ok")
        return [up, *as_metrics(tally.copy(), "habitus_")]

    async def feed_webhook(self, webhook: "Webhook") -> None:
        from habitus.drivers.embedded import webhook_feed

        await webhook_feed.run(self._access, webhook)

    def start_clock(self) -> None:
        """From now until it is closed, it ticks and trims the log. Call it on the event loop."""
        self._clock.start()

    async def close(self) -> None:
        await self.command_feed.close()
        await self._clock.stop()
        await self._access.close()

    async def __aenter__(self) -> Self:
        try:
            await self.store.policy()  # a wrong file is an error at once
        except HabitusError:
            await self.close()
            raise
        await self._clock.keep_up()  # so that even the first read finds nothing overdue
        self.start_clock()
        return self
