"""Attempts at deliveries, and what follows from each: its next time, a pause, or a hurry."""

import math
import time
from dataclasses import dataclass

import httpx
import structlog

from habitus.engine.metrics import tally
from habitus.schemas.clock import wall_clock
from habitus.service.backend import Database
from habitus.service.webhook_kept import Delivery
from habitus.service.webhook_receiver import Reply, post
from habitus.service.webhook_settings import WebhookSettings

log = structlog.get_logger()
ATTEMPTS_IN_PLACE = 5
FAILURES_BEFORE_BRAKING, BRAKE_SECONDS = 20, 2.0
_LONGEST_PAUSE_SECONDS = 300  # of all deliveries, for the answer to one
_HURRY_EVERY_MS, _SILENCE_MS = 10_000, 60_000


@dataclass(slots=True)
class Brake:
    """After many failures in a row, a rest follows each further one."""

    rest_seconds: float
    failures: int = 0
    failed_at: float = -math.inf

    @property
    def is_on(self) -> bool:
        return self.failures >= FAILURES_BEFORE_BRAKING

    @property
    def seconds_left(self) -> float:
        return max(0, self.failed_at + self.rest_seconds - time.monotonic()) if self.is_on else 0


class Attempts:
    """New outputs and kept ones have a brake each, so that retries never hold up what is new."""

    def __init__(
        self, client: httpx.AsyncClient, settings: WebhookSettings, database: Database
    ) -> None:
        self._client, self._settings, self._database = client, settings, database
        rest = min(BRAKE_SECONDS, settings.webhook_max_backoff_seconds)
        self.new, self.kept = Brake(rest), Brake(rest)
        self._delivered_at = self._hurried_at = 0

    async def make(self, delivery: Delivery, body: bytes, brake: Brake) -> Delivery | None:
        """None if the receiver has taken it, and else the delivery as it is to be kept."""
        reply = await post(self._client, self._settings, delivery.id, body)
        tally[f"webhook_attempts {reply.outcome}"] += 1
        now = wall_clock()
        if reply.outcome == "delivered":
            await self._note_success(delivery, now)
            return None
        brake.failures, brake.failed_at = brake.failures + 1, time.monotonic()
        if reply.asks_for_a_pause:
            pause = min(reply.retry_after, _LONGEST_PAUSE_SECONDS)
            await self._database.query("pause_webhook", now + math.ceil(pause * 1000))
        backoff = min(2 ** min(delivery.attempts, 12), self._settings.webhook_max_backoff_seconds)
        wait = max(backoff, reply.retry_after)
        log.warning("the webhook failed", id=delivery.id, cause=reply.status, retry_in_seconds=wait)
        return delivery._replace(
            attempts=delivery.attempts + 1,
            status=reply.status,
            tried_at=now,
            due_at=now + math.ceil(wait * 1000),
            not_before=now + math.ceil(reply.retry_after * 1000) if reply.retry_after else 0,
            is_aside=bool(delivery.is_aside) or self._is_at_fault(delivery, reply),
        )

    def _is_at_fault(self, delivery: Delivery, reply: Reply) -> bool:
        """A receiver that is away says nothing of one delivery, unless it has taken others."""
        if delivery.attempts + 1 < ATTEMPTS_IN_PLACE:
            return reply.faults_the_message
        return reply.outcome == "refused" or self._delivered_at > (delivery.tried_at or 0)

    async def _note_success(self, delivery: Delivery, now: int) -> None:
        """Not every success hurries the rest, or a user who is always refused had no backoff."""
        is_mended = delivery.attempts > 0 or now - self._delivered_at >= _SILENCE_MS
        self.new.failures = self.kept.failures = 0
        self._delivered_at = now
        if is_mended and abs(now - self._hurried_at) >= _HURRY_EVERY_MS:
            self._hurried_at = now
            await hurry(self._database, None)


async def hurry(database: Database, tenant: str | None) -> None:
    """End the backoff of one tenant's kept deliveries, or of all. A `Retry-After` still holds."""
    now = wall_clock()
    await database.query("hurry_deliveries", tenant, now)
    await database.query("wake_lines", tenant, now)
