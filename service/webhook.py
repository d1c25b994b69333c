"""Sends notifications and decision requests to the operator's webhook, signed.

It reads the outputs from the log, so it holds up no rule command, and moves on once an output is
delivered or kept. Delivery is at least once.
"""

import httpx

from habitus.engine.topics import Topics
from habitus.schemas.clock import wall_clock
from habitus.schemas.outputs import DecisionRequest, Notification
from habitus.schemas.settings import from_environment
from habitus.service.backend import Backend, Store
from habitus.service.tasks import first_to_end
from habitus.service.webhook_attempts import Attempts
from habitus.service.webhook_kept import Delivery, keep
from habitus.service.webhook_retries import Retries
from habitus.service.webhook_settings import WebhookSettings


class Webhook:
    def __init__(self, client: httpx.AsyncClient, settings: WebhookSettings, store: Store) -> None:
        self._store, self._attempts = store, Attempts(client, settings, store.database)
        self.retries = Retries(store, self._attempts, settings)

    @staticmethod
    def topics(topics: Topics) -> list[str]:
        return [topics.output_of[kind.TYPE] for kind in (Notification, DecisionRequest)]

    async def take(self, body: bytes, logged_at: int) -> None:
        """Once this has returned, the log need not give the output again."""
        now, brake = wall_clock(), self._attempts.new
        delivery = Delivery.of(body, now)
        ((paused_until, has_line),) = await self._store.database.query(
            "webhook_holds", delivery.line
        )
        must_wait = has_line or (paused_until or 0) > now or brake.seconds_left
        left = delivery if must_wait else await self._attempts.make(delivery, body, brake)
        if left is not None:
            await keep(self._store, left, logged_at)


async def run(backend: Backend) -> None:
    settings = from_environment(WebhookSettings)
    if settings.webhook_url is not None:
        async with httpx.AsyncClient(timeout=None) as client:
            webhook = Webhook(client, settings, backend.store)
            await first_to_end(backend.feed_webhook(webhook), webhook.retries.run())
