"""With one of three brokers ill, every client goes on. `-s` shows after how many seconds.

Each broker leads a partition of each topic and is a bootstrap address, whatever else it is.
"""

import asyncio
import time
from dataclasses import replace
from itertools import count

import httpx
import pytest

from habitus.client.subscriber import Subscriber
from habitus.engine.topics import Topics
from habitus.schemas.partitions import partition_of
from habitus.streams.admin import reported_offsets
from habitus.streams.probe import count_workers
from habitus.streams.reader import KafkaReader
from tests.support.deployment import Deployment
from tests.support.receiver import receiving
from tests.support.story import Events

PROMISED_SECONDS = 30
TAIL = ("tail", "rule-commands", "--from-beginning", "--no-follow")
USERS = [next(f"u{n}" for n in count() if partition_of(f"u{n}", 3) == at) for at in range(3)]


@pytest.fixture(scope="module")
def site(services, shared_brokers, tmp_path_factory):
    shared_brokers.mend()
    relayed = replace(services, kafka=shared_brokers.relayed)
    with receiving() as receiver, Deployment(relayed, tmp_path_factory.mktemp("ill")) as site:
        site.receiver, site.story = receiver, Events()
        site.start_worker(wait=False, **receiver.variables())
        site.start_api()
        guard = {"approvers": ["bo"]}
        for user in USERS:
            trigger = {"step_pattern": "pay"}
            rule = site.story.rule("g", "require_approval", trigger, "ask", guard, user_id=user)
            url = f"{site.api_url}/v1/events?wait=true"
            httpx.post(url, json=rule.event, timeout=60).raise_for_status()
        yield site


class Clients:
    """One of each kind. The subscriber and the tail are open before the fault, as the worker's."""

    def __init__(self, site, http, subscriber, tail):
        self.site, self.http, self.subscriber, self.tail = site, http, subscriber, tail

    async def round(self, **more):
        """A step on each partition. Gives the seconds until each client had done its part."""
        events = [self.site.story.started("pay", user_id=user).event for user in USERS]
        ids, began = {event["id"] for event in events}, time.monotonic()
        parts = {
            "answers": asyncio.gather(*map(self.answer, events)),
            "subscriber": self.subscribed(set(ids)),
            "feed": self.tailed(set(ids)),
            "webhook": until(lambda: ids <= set(self.site.receiver.causes())),
            "ready": self.ready(),
            "group": self.group(),
            "lag": self.lag(),
            **more,
        }

        async def timed(name):
            try:
                await asyncio.wait_for(parts[name], PROMISED_SECONDS)
            except TimeoutError:
                pytest.fail(f"{name} did not go on")
            return name, round(time.monotonic() - began, 1)

        return dict(await asyncio.gather(*map(timed, parts)))

    async def answer(self, event):
        response = await self.http.post("/v1/events?wait=true", json=event)
        assert response.status_code == 200, response.text
        assert "wait" in [output.get("verdict") for output in response.json()["outputs"]]

    async def subscribed(self, ids):
        while ids:
            ids.discard((await anext(self.subscriber)).event_id)

    async def tailed(self, ids):
        while ids:
            for record in await anext(self.tail):
                ids = {one for one in ids if f'"{one}"'.encode() not in record.value}

    async def ready(self):
        while (await self.http.get("/readyz")).status_code != 200:  # noqa: ASYNC110
            await asyncio.sleep(0.2)

    async def lag(self):
        assert len((await self.http.get("/v1/lag")).json()["lanes"]) == 6

    async def group(self):
        assert await count_workers(self.site.settings) > 0
        await reported_offsets(self.site.settings)


async def until(holds):
    while not holds():  # noqa: ASYNC110
        await asyncio.sleep(0.1)


@pytest.fixture
async def clients(site, brokers):
    topic = site.topic("rule-commands")
    tail = KafkaReader(site.settings).tail(topic)
    async with (
        httpx.AsyncClient(base_url=site.api_url, timeout=60, verify=False) as http,
        Subscriber(f"{site.name}-engine", settings=site.settings) as subscriber,
    ):
        await anext(tail)
        await (clients := Clients(site, http, subscriber, tail)).round()
        yield clients
        await tail.aclose()
    assert [process.poll() for process in site.processes] == [None] * len(site.processes)


def command(site, *arguments):
    return asyncio.to_thread(site.command, *arguments)


async def test_all_open_connections_go_silent(brokers, clients):
    for broker in brokers:
        broker.silence()
    print(await clients.round())


async def test_the_groups_coordinator_freezes_and_another_worker_starts(site, brokers, clients):
    brokers.coordinator(Topics(site.settings.topic_prefix).group).freeze()
    worker = site.start_worker(wait=False)
    print(
        await clients.round(
            new_worker=until(worker.is_ready),
            tail=command(site, *TAIL),
            migrate=command(site, "migrate"),
        )
    )
    await clients.round()  # now that both have lanes


async def test_the_controller_is_killed(site, brokers, clients):
    brokers.controller().kill()
    print(await clients.round(tail=command(site, *TAIL)))
