"""Kafka clients with habitus's settings, and their failures as errors that a person can read."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaError

from habitus.engine.topics import MAX_RECORD_BYTES
from habitus.schemas.errors import Unavailable
from habitus.schemas.kafka import connection_options, raise_if_misconfigured
from habitus.schemas.kafka_consumer import Consumer
from habitus.schemas.settings import Settings

# A connection serves one request at a time, so this is also the longest that a seek can wait.
_FETCH_WAIT_MS = 100


def new_producer(settings: Settings) -> AIOKafkaProducer:
    return AIOKafkaProducer(
        **connection_options(settings),
        enable_idempotence=True,
        max_request_size=MAX_RECORD_BYTES,
        max_batch_size=256 * 1024,
    )


def new_consumer(settings: Settings, **options: Any) -> AIOKafkaConsumer:
    defaults = {
        "enable_auto_commit": False,
        "isolation_level": "read_committed",
        "fetch_max_wait_ms": _FETCH_WAIT_MS,
    }
    return Consumer(**connection_options(settings), **(defaults | options))


@asynccontextmanager
async def kafka_errors(seconds: float | None = None) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Unavailable("Kafka did not answer in time") from None
    except KafkaError as error:
        raise Unavailable(f"Kafka: {error}") from error


async def start(client: Any) -> Any:
    try:
        async with kafka_errors(15):
            await client.start()
    except BaseException as error:
        await stop(client)
        if isinstance(error, Unavailable):
            await raise_if_misconfigured(client)
        raise
    return client


async def stop(client: Any) -> None:
    """A producer would wait for ever to flush to a broker that is away."""
    closing = asyncio.ensure_future(client.stop() if hasattr(client, "stop") else client.close())
    await asyncio.wait([closing], timeout=3)
    closing.cancel()
    with suppress(KafkaError, asyncio.CancelledError):
        await closing


@asynccontextmanager
async def running(client: Any) -> AsyncIterator[Any]:
    await start(client)
    try:
        yield client
    finally:
        await stop(client)
