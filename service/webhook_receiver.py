"""One signed request to the webhook's receiver, and what its answer means."""

import asyncio
import base64
import hmac
import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Literal, NamedTuple
from urllib.parse import quote

import httpx

from habitus.service.webhook_settings import WebhookSettings

LONGEST_WAIT_SECONDS = 3600
_OF_THE_MESSAGE = (400, 413, 422)
_UNAVAILABLE = (408, 429, 502, 503, 504)
_BUSY = (429, 503)


class Reply(NamedTuple):
    """The response's body is never read, since it may repeat shown values."""

    code: int | None
    error: str = ""  # the kind of failure, which never quotes the address
    retry_after: float = 0

    @property
    def status(self) -> str:
        return self.error or str(self.code)

    @property
    def outcome(self) -> Literal["delivered", "refused", "unavailable"]:
        if self.code is None or self.code in _UNAVAILABLE:
            return "unavailable"
        return "delivered" if 200 <= self.code < 300 else "refused"

    @property
    def faults_the_message(self) -> bool:
        return self.code in _OF_THE_MESSAGE

    @property
    def asks_for_a_pause(self) -> bool:
        return self.code in _BUSY and self.retry_after > 0


def signed_headers(key: bytes, message_id: str, seconds: int, body: bytes) -> dict[str, str]:
    """As Standard Webhooks lays down, so that its libraries can verify them."""
    signature = hmac.digest(key, f"{message_id}.{seconds}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(seconds),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def seconds_asked(headers: httpx.Headers, now: float) -> float:
    """By `Retry-After`, or 0. A date is held against the receiver's own clock, if it gives that."""
    asked = headers.get("retry-after", "").strip()
    if asked.isascii() and asked.isdigit():
        seconds = float(asked)
    else:
        seconds = (_moment(asked) or 0) - (_moment(headers.get("date", "")) or now)
    return max(0, min(seconds, LONGEST_WAIT_SECONDS))


def _moment(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


async def post(
    client: httpx.AsyncClient, settings: WebhookSettings, output_id: str, body: bytes
) -> Reply:
    assert settings.webhook_url is not None
    url = settings.webhook_url.get_secret_value()
    headers = signed_headers(settings.key, quote(output_id), int(time.time()), body)
    try:
        async with (
            asyncio.timeout(settings.webhook_timeout_seconds),
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            return Reply(response.status_code, "", seconds_asked(response.headers, time.time()))
    except (httpx.HTTPError, TimeoutError) as error:
        return Reply(None, type(error).__name__)
