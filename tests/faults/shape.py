"""Services as production has them: three brokers, a pooled pair of Postgres servers, and Redis."""

from contextlib import closing, contextmanager
from dataclasses import dataclass

from tests.support.brokers import Brokers
from tests.support.postgres_pair import Pair, postgres_pair
from tests.support.redis_servers import RedisServer
from tests.support.services import Services
from tests.support.wire import Wire


@dataclass
class Shape:
    brokers: Brokers
    postgres: Pair
    redis: RedisServer
    redis_wire: Wire

    @property
    def services(self):
        """For habitus. Every connection passes a relay, which a fault can silence."""
        redis_url = self.redis.url.replace(str(self.redis.port), str(self.redis_wire.port))
        return Services(self.brokers.relayed, self.postgres.pooled_url, redis_url)

    @property
    def direct(self):
        """For the test's own eyes. After a failover it names the new primary."""
        return Services(self.brokers.address, self.postgres.primary.url, self.redis.url)


@contextmanager
def shape_around(brokers, folder):
    with (
        postgres_pair() as postgres,
        RedisServer(folder) as redis,
        closing(Wire(redis.port)) as wire,
    ):
        yield Shape(brokers, postgres, redis, wire)
