"""Sends notifications and decision requests to the operator's webhook, signed.

It reads the outputs from the log, and moves on only once the receiver has answered. So it holds
up no rule command, and a receiver that is down loses nothing within the log's retention.
Delivery is at least once, and in order for each user.
"""

import asyncio
import base64
import hmac
import time
from contextlib import suppress
from typing import Annotated, Self
from urllib.parse import quote

import httpx
import structlog
from pydantic import Field, HttpUrl, SecretStr, field_validator, model_validator

from habitus.engine.topics import Topics
from habitus.schemas.decode import peek
from habitus.schemas.outputs import DecisionRequest, Notification
from habitus.schemas.settings import FromEnvironment, from_environment
from habitus.service.backend import Backend

log = structlog.get_logger()
# These find fault with one message, which no retry would mend and which must not block the rest.
_REFUSALS = (400, 413, 422)
_SECRET_PREFIX = "whsec_"
_SHORTEST_KEY = 16


class WebhookSettings(FromEnvironment):
    webhook_url: SecretStr | None = None  # it may hold a token
    webhook_secret: SecretStr | None = None
    webhook_timeout_seconds: Annotated[float, Field(gt=0, le=60)] = 10
    webhook_max_backoff_seconds: Annotated[float, Field(gt=0, le=3600)] = 60

    @field_validator("webhook_url")
    @classmethod
    def _is_a_web_address(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None:
            return None
        try:
            return SecretStr(str(HttpUrl(url.get_secret_value())))
        except ValueError:
            raise ValueError("not an http or https address") from None

    @model_validator(mode="after")
    def _can_sign(self) -> Self:
        if self.webhook_url is not None and len(self.key) < _SHORTEST_KEY:
            raise ValueError(
                f"HABITUS_WEBHOOK_SECRET: a webhook needs one of {_SHORTEST_KEY} bytes or more, "
                f"as text or as {_SECRET_PREFIX} and base64"
            )
        return self

    @property
    def key(self) -> bytes:
        secret = self.webhook_secret.get_secret_value() if self.webhook_secret else ""
        if not secret.startswith(_SECRET_PREFIX):
            return secret.encode()
        with suppress(ValueError):
            return base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)
        return b""


def signed_headers(key: bytes, message_id: str, seconds: int, body: bytes) -> dict[str, str]:
    """As Standard Webhooks lays down, so that its libraries can verify them."""
    signature = hmac.digest(key, f"{message_id}.{seconds}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(seconds),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


class Webhook:
    def __init__(self, client: httpx.AsyncClient, settings: WebhookSettings, url: str) -> None:
        self._client, self._webhook, self._url = client, settings, url

    @staticmethod
    def topics(topics: Topics) -> list[str]:
        return [topics.output_of[kind.TYPE] for kind in (Notification, DecisionRequest)]

    def back_off(self, cause: str, last_wait: float | None) -> float:
        """How many seconds to wait after this failure."""
        wait = min(2 * (last_wait or 0.5), self._webhook.webhook_max_backoff_seconds)
        log.warning("the webhook failed", cause=cause, retry_in_seconds=wait)
        return wait

    async def deliver(self, body: bytes) -> str | None:
        """Why it must be sent again, if it must. The cause never quotes the address."""
        message_id = quote(peek(body).get("id", ""))
        headers = signed_headers(self._webhook.key, message_id, int(time.time()), body)
        try:
            async with (
                asyncio.timeout(self._webhook.webhook_timeout_seconds),
                self._client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                status = response.status_code
        except (httpx.HTTPError, TimeoutError) as error:
            return type(error).__name__
        if status in _REFUSALS:
            log.error("the webhook refused a message", id=message_id, status=status)
        elif not response.is_success:
            return f"status {status}"
        return None


async def run(backend: Backend) -> None:
    settings = from_environment(WebhookSettings)
    if settings.webhook_url is not None:
        async with httpx.AsyncClient(timeout=None) as client:
            url = settings.webhook_url.get_secret_value()
            await backend.feed_webhook(Webhook(client, settings, url))
