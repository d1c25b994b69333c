"""The Kafka clients that a worker's lanes use, and that it makes anew when it starts over."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from aiokafka import AIOKafkaConsumer

from habitus.engine.topics import Topics
from habitus.schemas.settings import Settings
from habitus.streams.clients import kafka_errors, new_consumer, new_probe, running

_FETCH_BYTES, _USUAL_RECORD_BYTES = 256 * 1024, 430  # a backlog fills a fetch for every partition


class LaneClients:
    """Each of `others` closes a client that connects again on its next use, as a producer."""

    def __init__(self, settings: Settings, *others: Callable[[], Awaitable[None]]) -> None:
        self._settings, self._others = settings, others
        self._opened = AsyncExitStack()
        self._pair: tuple[AIOKafkaConsumer, AIOKafkaConsumer] | None = None

    async def open(self) -> tuple[AIOKafkaConsumer, AIOKafkaConsumer]:
        """End offsets are asked on connections of their own, where no fetch is waiting."""
        if self._pair is None:
            settings = self._settings
            size = max(_FETCH_BYTES, settings.batch_records * _USUAL_RECORD_BYTES)
            async with AsyncExitStack() as stack:
                probe = await stack.enter_async_context(running(new_probe(settings)))
                reader = new_consumer(
                    settings, auto_offset_reset="none", max_partition_fetch_bytes=size
                )
                await stack.enter_async_context(running(reader))
                async with kafka_errors(15):  # so that a take-over need not first learn the topics
                    await probe._client.set_topics(Topics(settings.topic_prefix).consumed)
                self._pair, self._opened = (reader, probe), stack.pop_all()
        return self._pair

    async def close(self) -> None:
        self._pair = None
        await asyncio.gather(self._opened.aclose(), *(close() for close in self._others))
