"""Sums over all workers and servers, in Redis. If they are lost, Prometheus sees a reset."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from redis.exceptions import RedisError

from habitus.engine.metrics import Tally
from habitus.schemas.ids import derive
from habitus.storage.postgres.state import Store
from habitus.storage.redis.connection import connect, fault_of

_KEPT_SECONDS = 30 * 24 * 3600  # after the last count
_SPENDING_SECONDS = 300


class Counters:
    def __init__(self, url: str, store: Store) -> None:
        self._redis = connect(url, retries=0)
        self._store = store
        self._added: Tally = {}
        self._last: Tally = {}
        self._base: Tally = {}
        self._reading = asyncio.Lock()

    async def add(self, own: Tally) -> None:
        """Add what this process has counted since the last call that succeeded."""
        if more := {name: n for name in own if (n := own[name] - self._added.get(name, 0))}:
            async with self._key() as key, self._redis.pipeline() as calls:
                for name, amount in more.items():
                    calls.hincrbyfloat(key, name, amount)
                calls.expire(key, _KEPT_SECONDS)
                await calls.execute()
                self._added = dict(own)

    async def total(self) -> Tally:
        """Once Redis has gone back, they start from zero. Prometheus takes any fall for a reset,
        and would count all that is left as new."""
        async with self._key() as key, self._reading:
            stored: dict[Any, Any] = await self._redis.hgetall(key)
            sums = {name.decode(): float(value) for name, value in stored.items()}
            if any(sums.get(name, 0) < value for name, value in self._last.items()):
                self._base = sums
            self._last = sums
        return {name: value - self._base.get(name, 0) for name, value in sums.items()}

    async def add_spending(self, installation: str, spent: Mapping[str, int]) -> list[int | None]:
        """Each server adds what it let through to one count, and so learns what the others did."""
        calls = self._redis.pipeline(transaction=False)
        for tenant, count in spent.items():
            name = f"habitus:spent:{derive(installation, tenant)}"
            calls.incrby(name, count)
            calls.expire(name, _SPENDING_SECONDS)
        try:
            return list(await calls.execute())[::2]
        except (RedisError, OSError):
            return [None] * len(spent)

    async def close(self) -> None:
        await self._redis.aclose()

    @asynccontextmanager
    async def _key(self) -> AsyncIterator[str]:
        key = f"habitus:{(await self._store.installation()).id[:8]}:tally"
        try:
            yield key
        except (RedisError, OSError) as error:
            raise fault_of(error) from None
