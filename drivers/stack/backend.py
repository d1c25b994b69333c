"""The service layer's backend on Kafka, Postgres and Redis."""

from collections.abc import Mapping
from functools import cached_property

from prometheus_client.core import Metric

from habitus.drivers.stack import vitals, webhook_consumer
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.findings import Blocked
from habitus.service.backend import Backend
from habitus.service.readiness import States, ask_services
from habitus.service.webhook import Webhook
from habitus.storage.postgres.connection import SQL, Database
from habitus.storage.postgres.migrate import migrate
from habitus.storage.postgres.state import Store
from habitus.storage.redis.counters import Counters
from habitus.storage.redis.rule_cache import RuleCache
from habitus.streams.admin import check_topics, create_topics, review_topics
from habitus.streams.publisher import KafkaPublisher
from habitus.streams.reader import KafkaReader


class StackBackend(Backend):
    @cached_property
    def store(self) -> Store:
        return Store(self.settings)

    @cached_property
    def publisher(self) -> KafkaPublisher:
        return KafkaPublisher(self.settings)

    @cached_property
    def log(self) -> KafkaReader:
        return KafkaReader(self.settings)

    @cached_property
    def rule_cache(self) -> RuleCache:
        return RuleCache(self.settings.address("redis_url"), self.store, self.open_database(1))

    @cached_property
    def counters(self) -> Counters:
        return Counters(self.settings.address("redis_url"), self.store)

    def open_database(self, connections: int) -> Database:
        return Database(self.settings.address("postgres_url"), connections)

    async def set_up(self) -> list[str]:
        done = [f"Applied {name}." for name in await migrate(self.store.database)]
        done += await create_topics(self.settings)
        faults = [one for one in await review_topics(self.settings) if one.level == "fault"]
        # An installation that runs is not kept from its upgrade.
        if faults and not await self.store.database.fetch(SQL["installation"]):
            raise Blocked(f"the topics need mending first: {faults[0].text}", faults)
        try:
            layout = await check_topics(self.settings)
        except Unavailable:
            raise
        except HabitusError as error:
            raise Blocked(str(error), faults) from None
        await self.store.install(layout.partitions)
        await self.store.installation()
        return done

    async def states(self) -> States:
        return await ask_services(
            kafka=self.publisher.ping(), postgres=self.store.ping(), redis=self.rule_cache.ping()
        )

    async def metrics(self) -> list[Metric]:
        return await vitals.read_vitals(self, self.store.database, self.counters)

    async def feed_webhook(self, webhook: Webhook) -> None:
        await webhook_consumer.run(self.settings, webhook)

    async def share_spending(self, spent: Mapping[str, int]) -> list[int | None]:
        return await self.counters.add_spending(self.settings.topic_prefix, spent)

    async def close(self) -> None:
        for name in ("command_feed", "publisher", "rule_cache", "counters", "store"):
            if name in vars(self):
                await getattr(self, name).close()
