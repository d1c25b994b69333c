"""Sends notifications and decision requests to the operator's webhook, signed.

It reads the output topics in a consumer group of its own and commits an offset only once the
receiver has answered. So it holds up no rule command, and a receiver that is down loses nothing
within the topics' retention. Delivery is at least once, and in order for each user.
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
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError
from pydantic import Field, HttpUrl, SecretStr, field_validator, model_validator

from habitus.engine.topics import Topics
from habitus.schemas.decode import peek
from habitus.schemas.outputs import DecisionRequest, Notification
from habitus.schemas.settings import FromEnvironment, Settings, from_environment
from habitus.streams.clients import kafka_errors, new_consumer, running

log = structlog.get_logger()
# These find fault with one message, which no retry would mend and which must not block the rest.
_REFUSALS = (400, 413, 422)
_RECORDS_A_POLL = 20
_POLL_INTERVAL_MS = 30 * 60_000  # longer than a poll's records can take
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


async def run(settings: Settings) -> None:
    webhook = from_environment(WebhookSettings)
    if webhook.webhook_url is None:
        return
    topics = Topics(settings.topic_prefix)
    consumer = new_consumer(
        settings,
        group_id=f"{topics.prefix}webhook",
        auto_offset_reset="earliest",
        max_poll_interval_ms=_POLL_INTERVAL_MS,
    )
    consumer.subscribe([topics.output_of[kind.TYPE] for kind in (Notification, DecisionRequest)])
    async with running(consumer), httpx.AsyncClient(timeout=None) as client:
        courier = _Courier(consumer, client, webhook, webhook.webhook_url.get_secret_value())
        while True:
            await courier.poll()


class _Courier:
    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        client: httpx.AsyncClient,
        webhook: WebhookSettings,
        url: str,
    ) -> None:
        self._consumer, self._client, self._webhook, self._url = consumer, client, webhook, url
        self._backoff: dict[TopicPartition, float] = {}
        self._resume_at: dict[TopicPartition, float] = {}

    async def poll(self) -> None:
        """A partition that must wait is paused, so that this worker stays in the group."""
        paused = self._consumer.paused()
        self._consumer.resume(*(p for p in paused if self._resume_at.get(p, 0) <= time.monotonic()))
        async with kafka_errors():
            fetched = await self._consumer.getmany(timeout_ms=500, max_records=_RECORDS_A_POLL)
            await asyncio.gather(*(self._work_off(*batch) for batch in fetched.items()))

    async def _work_off(self, partition: TopicPartition, records: list[ConsumerRecord]) -> None:
        # After a rebalance the partition is another worker's, who goes on from the last commit.
        with suppress(CommitFailedError, IllegalStateError):
            for record in records:
                if record.value and (cause := await self._deliver(record.value)):
                    self._hold(partition, record.offset, cause)
                    return
                self._backoff.pop(partition, None)
                await self._consumer.commit({partition: record.offset + 1})

    def _hold(self, partition: TopicPartition, offset: int, cause: str) -> None:
        longest = self._webhook.webhook_max_backoff_seconds
        wait = self._backoff[partition] = min(2 * self._backoff.get(partition, 0.5), longest)
        self._resume_at[partition] = time.monotonic() + wait
        log.warning("the webhook failed", cause=cause, retry_in_seconds=wait)
        self._consumer.seek(partition, offset)
        self._consumer.pause(partition)

    async def _deliver(self, body: bytes) -> str | None:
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
