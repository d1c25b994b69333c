import pytest
from aiokafka.producer.message_accumulator import MessageAccumulator

from habitus.schemas.errors import Unavailable
from habitus.streams.clients import kafka_errors, stop


class Confused:
    """As when a batch has failed while it was being sent."""

    async def stop(self):
        accumulator = MessageAccumulator(None, 1000, 0, 1)
        accumulator.reenqueue(accumulator._append_batch(accumulator.create_builder(), ("t", 0)))


async def test_a_client_that_has_lost_track_is_an_outage_and_can_be_stopped():
    with pytest.raises(Unavailable, match=r"KeyError in aiokafka\.producer\.message_accumulator"):
        async with kafka_errors():
            await Confused().stop()
    await stop(Confused())


async def test_a_bug_of_our_own_stays_one():
    with pytest.raises(KeyError):
        async with kafka_errors():
            {}["key"]
