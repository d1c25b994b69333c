"""The feed keeps polling whatever becomes of its intake, so a dead intake must say so."""

import asyncio

import pytest
from aiokafka import ConsumerRecord, TopicPartition

from habitus.schemas.errors import Unavailable
from habitus.streams import intake
from habitus.streams.clients import kafka_errors
from habitus.streams.topics import Topics

TOPICS = Topics("t.")
PLACES = [TopicPartition(topic, 0) for topic in TOPICS.read_by["user"]]


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("call", ["fetch", "end_offsets"])
async def test_a_call_that_never_answers_is_a_failure(call, cancelled, monkeypatch):
    monkeypatch.setattr(intake, "_STUCK_SECONDS", 0.01, raising=False)

    class Kafka:
        async def fetch(self, *_):
            if call == "fetch":
                await self.end_offsets()
            await asyncio.sleep(0.001)
            record = ConsumerRecord(*PLACES[0], 0, 0, 1, b"", b"{}", 0, 0, 2, ())
            return {PLACES[0]: [record]}, {PLACES[0]: 1}

        async def end_offsets(self, *_):
            answer = asyncio.Future()
            if cancelled:
                answer.cancel()
            await answer

    reading = intake.Intake(Kafka(), Kafka(), TOPICS, dict.fromkeys(PLACES, 0), 5)
    try:
        with pytest.raises(Unavailable):
            async with kafka_errors():
                await reading.cuts()
    finally:
        reading.stop()
