"""Kafka clients that are given up, whatever becomes of those who use them."""

import asyncio
from types import SimpleNamespace

import pytest
from aiokafka.errors import KafkaError

from habitus.schemas.errors import Unavailable
from habitus.streams import clients


class Client:
    """As one whose broker is frozen, it stops only once its network is closed."""

    def __init__(self):
        self.stopping, self.cut_off = asyncio.Event(), asyncio.Event()
        self.client = SimpleNamespace(close=self._cut_off)

    async def stop(self):
        self.stopping.set()
        await self.cut_off.wait()

    async def _cut_off(self):
        self.cut_off.set()


@pytest.fixture(autouse=True)
def _no_kafka(monkeypatch):
    monkeypatch.setattr(clients, "_STOP_SECONDS", 0.01)
    monkeypatch.setattr(clients, "start", lambda client: asyncio.sleep(0, client))


async def test_one_is_cut_off_though_the_task_that_stops_it_is_cancelled():
    client = Client()
    stopping = asyncio.create_task(clients.stop(client))
    await client.stopping.wait()
    stopping.cancel()
    await asyncio.wait_for(client.cut_off.wait(), 10)


async def test_a_failure_ends_the_client_that_failed_and_not_its_successor():
    kept = clients.KeptClient(Client)
    with pytest.raises(Unavailable):
        async with kept.use() as first:
            raise KafkaError
    with pytest.raises(Unavailable):
        async with kept.use() as second:
            await kept.close()
            async with kept.use() as third:
                pass
            raise KafkaError
    assert [one.cut_off.is_set() for one in (first, second, third)] == [True, True, False]
    async with kept.use() as again:
        assert again is third
