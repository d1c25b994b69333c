"""What a server does for access control beside its requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
from redis.asyncio import Redis
from redis.exceptions import RedisError

from habitus.api.access.keyring import Keyring
from habitus.api.access.rates import Rates
from habitus.schemas.errors import HabitusError
from habitus.schemas.ids import derive
from habitus.service.access import audit
from habitus.service.session import Gateway

log = structlog.get_logger()
_SHARE_SECONDS, _COUNT_SECONDS = 0.25, 300
_PRUNE_SECONDS = 3600


@asynccontextmanager
async def upkeep(gateway: Gateway, keyring: Keyring, rates: Rates) -> AsyncIterator[None]:
    url = gateway.settings.address("redis_url")
    redis = Redis.from_url(url, socket_timeout=1, socket_connect_timeout=1)
    tasks = [
        asyncio.create_task(keyring.keep_fresh()),
        asyncio.create_task(_share(rates, redis, gateway.settings.topic_prefix)),
        asyncio.create_task(_prune(gateway, keyring.settings.audit_days)),
    ]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=1)
        await redis.aclose()
        await keyring.database.close()


async def _share(rates: Rates, redis: Redis, installation: str) -> None:
    """Each server adds what it let through to one count, and so learns what the others did."""
    while True:
        await asyncio.sleep(_SHARE_SECONDS)
        if not (spent := rates.take_unshared()):
            continue
        calls = redis.pipeline(transaction=False)
        for tenant, count in spent.items():
            name = f"habitus:spent:{derive(installation, tenant)}"
            calls.incrby(name, count)
            calls.expire(name, _COUNT_SECONDS)
        try:
            totals = (await calls.execute())[::2]
        except (RedisError, OSError):
            totals = [None] * len(spent)
        for (tenant, count), total in zip(spent.items(), totals, strict=True):
            rates.hear(tenant, count, total)


async def _prune(gateway: Gateway, days: float) -> None:
    while True:
        try:
            await audit.prune(gateway.store.database, days)
        except HabitusError as error:
            log.warning("the audit trail was not pruned", cause=str(error))
        await asyncio.sleep(_PRUNE_SECONDS)
