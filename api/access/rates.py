"""A token bucket for each tenant. A request asks only this process's own."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from habitus.schemas.errors import HabitusError, Refusal
from habitus.service.access.limits import Limits

_IDLE_SECONDS = 60


class Throttled(HabitusError):
    def __init__(self, rate: float, seconds: float) -> None:
        super().__init__(f"this tenant may send {rate:g} requests or events a second")
        self.retry_after = math.ceil(seconds)


@dataclass(slots=True)
class Bucket:
    limits: Limits
    tokens: float  # below zero once the servers together have let too much through
    filled_at: float
    used_at: float
    unshared: int = 0  # spent here, and not yet told to the other servers
    total: int | None = None  # what all servers had spent when they were last heard

    def fill(self, now: float) -> None:
        earned = (now - self.filled_at) * self.limits.rate
        self.tokens, self.filled_at = min(self.limits.burst, self.tokens + earned), now


class Rates:
    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._buckets: dict[str, Bucket] = {}

    def spend(self, tenant: str, limits: Limits, count: int = 1, *, paid: int = 0) -> None:
        """`paid` of `count` were spent before its size was known. A refusal costs nothing."""
        if not limits.rate:
            return
        now = self._now()
        if (bucket := self._buckets.get(tenant)) is None or bucket.limits != limits:
            bucket = self._buckets[tenant] = Bucket(limits, limits.burst - paid, now, now)
        bucket.fill(now)
        bucket.used_at = now
        fits = count <= min(bucket.tokens + paid, limits.burst)
        spent = count - paid if fits else -paid
        bucket.tokens -= spent
        bucket.unshared += spent
        if count > limits.burst:
            raise Refusal("too_large", f"a list of this tenant's may have {limits.burst} events")
        if not fits:
            raise Throttled(limits.rate, (count - bucket.tokens) / limits.rate)

    def take_unshared(self) -> dict[str, int]:
        """What each tenant has spent here since the last call. Idle tenants are forgotten."""
        now, spent = self._now(), {}
        for tenant, bucket in list(self._buckets.items()):
            bucket.fill(now)
            if now - bucket.used_at > _IDLE_SECONDS and bucket.tokens >= bucket.limits.burst:
                del self._buckets[tenant]
            else:
                spent[tenant], bucket.unshared = bucket.unshared, 0
        return spent

    def hear(self, tenant: str, own: int, total: int | None) -> None:
        """All servers have spent `total`, the `own` just taken included. None if unknown."""
        if (bucket := self._buckets.get(tenant)) is not None:
            if total is not None and bucket.total is not None:
                bucket.tokens -= max(0, total - own - bucket.total)
            bucket.total = total
