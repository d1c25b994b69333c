"""Kafka clients with habitus's settings, and their failures as errors that a person can read."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from traceback import walk_tb
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaError, ProducerClosed

from habitus.schemas.errors import Unavailable
from habitus.schemas.kafka import connection_options, raise_if_misconfigured
from habitus.schemas.kafka_client import network_of, watched
from habitus.schemas.kafka_consumer import Consumer
from habitus.schemas.settings import Settings

# A connection serves one request at a time, so this is also the longest that a seek can wait.
_FETCH_WAIT_MS = 100
_STOP_SECONDS = 2
# What aiokafka raises when a fault has upset its own book-keeping. A new client cures that.
_MIX_UPS = (AssertionError, AttributeError, LookupError, asyncio.InvalidStateError)


def new_producer(settings: Settings) -> AIOKafkaProducer:
    return AIOKafkaProducer(
        **connection_options(settings),
        enable_idempotence=True,
        max_request_size=settings.max_record_bytes,
        max_batch_size=256 * 1024,
    )


def new_consumer(settings: Settings, **options: Any) -> AIOKafkaConsumer:
    defaults = {
        "enable_auto_commit": False,
        "isolation_level": "read_committed",
        "fetch_max_wait_ms": _FETCH_WAIT_MS,
    }
    return Consumer(**connection_options(settings), **(defaults | options))


def new_probe(settings: Settings) -> AIOKafkaConsumer:
    """For asking offsets. It counts what lies behind an open transaction, which is waiting too."""
    return new_consumer(settings, isolation_level="read_uncommitted")


@asynccontextmanager
async def kafka_errors(seconds: float | None = None) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Unavailable("Kafka did not answer in time") from None
    except KafkaError as error:
        raise Unavailable(f"Kafka: {error}") from error
    except _MIX_UPS as error:
        *_, (frame, line) = walk_tb(error.__traceback__)
        if not (module := frame.f_globals["__name__"]).startswith("aiokafka."):
            raise
        raise Unavailable(f"Kafka: {type(error).__name__} in {module}, line {line}") from error


async def start(client: Any) -> Any:
    try:
        async with kafka_errors(15):
            await watched(client).start()
    except BaseException as error:
        await stop(client)
        if isinstance(error, Unavailable):
            await raise_if_misconfigured(client)
        raise
    return client


async def stop(client: Any) -> None:
    """It goes on if its caller is cancelled."""
    await asyncio.shield(_stop(client))


async def _stop(client: Any) -> None:
    """A producer would wait for ever to flush to a broker that is away."""
    closing = asyncio.ensure_future(client.stop() if hasattr(client, "stop") else client.close())
    await asyncio.wait([closing], timeout=_STOP_SECONDS)
    if not closing.done():  # cut off, or it would go on sending what its successor sends too
        if isinstance(client, AIOKafkaProducer):
            client._message_accumulator.fail_all(ProducerClosed())
            client._message_accumulator.reenqueue = lambda batch: None  # it has none left to retry
        await network_of(client).close()
        await asyncio.wait([closing], timeout=1)
    closing.cancel()
    with suppress(Unavailable, asyncio.CancelledError):
        async with kafka_errors():
            await closing


@asynccontextmanager
async def running(client: Any) -> AsyncIterator[Any]:
    await start(client)
    try:
        yield client
    finally:
        await stop(client)


class KeptClient:
    """It connects on first use, and anew after any failure: a producer's sequence numbers then no
    longer match the broker's."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._client: Any = None

    @property
    def is_open(self) -> bool:
        return self._client is not None

    @asynccontextmanager
    async def use(self, seconds: float | None = None) -> AsyncIterator[Any]:
        """For one task at a time."""
        client = self._client = self._client or await start(self._make())
        try:
            async with kafka_errors(seconds):
                yield client
        except BaseException:
            if self._client is client:  # or else it was closed, and another may be in use
                await self.close()
            raise

    async def close(self) -> None:
        if (client := self._client) is not None:
            self._client = None
            await stop(client)
