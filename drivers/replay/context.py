"""What every replay works with."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from habitus.engine.dispatch import EngineConfig
from habitus.engine.recorded import key_id, policy_of
from habitus.engine.topics import Topics
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.storage.postgres.backup.taking import last_settings
from habitus.storage.postgres.connection import Pinned, pinned
from habitus.storage.postgres.state import Installation, Store
from habitus.streams.rereading import Rereader, rereading

Report = Callable[[str, int, int], None]  # what is being done, and to how many of how many


@dataclass(slots=True)
class ReplayContext:
    settings: Settings
    installation: Installation
    policy: Policy
    database: Pinned
    reader: Rereader
    progress: Report

    @property
    def topics(self) -> Topics:
        return Topics(self.settings.topic_prefix)

    def engine_config(self, recorded: Json) -> EngineConfig:
        """That of a worker which recorded these settings."""
        return EngineConfig(
            policy_of(recorded, self.policy),
            self.topics,
            self.installation.partitions,
            recorded["clock_enabled"],
            self.settings.cache_rows,
            signposts=recorded.get("signposts", False),
        )

    async def check_hash_key(self) -> None:
        """Under another, a state would be of no use to the workers, and no erasure would match."""
        own = key_id(self.policy)
        if (await last_settings(self.database)).get("hash_key_id", own) != own:
            raise HabitusError("HABITUS_HASH_KEY: is not the one that the workers last used")


@asynccontextmanager
async def open_context(
    settings: Settings, store: Store, progress: Report
) -> AsyncIterator[ReplayContext]:
    installation, policy = await store.installation(), await store.policy()
    async with pinned(settings.address("postgres_url")) as database, rereading(settings) as reader:
        yield ReplayContext(settings, installation, policy, database, reader, progress)
