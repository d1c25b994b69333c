"""`/v1/decide` with the real mirror and publisher, over the simulator in place of the services."""

import asyncio
from types import SimpleNamespace

import orjson
import pytest

from habitus.engine.interfaces import Location
from habitus.engine.publishing import Outgoing
from habitus.engine.receipts import Outcome
from habitus.schemas.decode import decode_event
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import fingerprint
from habitus.schemas.partitions import Position
from habitus.schemas.settings import Settings
from habitus.service import decide
from habitus.storage.postgres.state import Installation
from habitus.storage.redis.rule_cache import RuleCache
from habitus.streams.publisher import KafkaPublisher
from tests.support.story import Events, Story


class Stack:
    """Kafka, Postgres, a Redis that keeps nothing, and a worker that is faster than any query."""

    def __init__(self):
        self.story, self.settings = Story(), Settings()
        self.installed = Installation("first", "", 1, "key")
        self.partitions = self.known_partitions = 1
        self.records, self.seen, self.outputs = [], {}, []
        self.store = self.database = self.client = self
        self.publisher, self.rule_cache = (
            KafkaPublisher(self.settings),
            RuleCache("redis://unused", self, self),
        )
        self.publisher._producer = self.rule_cache._link.redis = self.rule_cache._repeats = self
        self.rule_cache._witness.catch_up = lambda *_: asyncio.sleep(0)
        self.publisher.follow = self.follow

    async def decide(self, event):
        raw = orjson.dumps(event)
        return (await decide.decide(self, decode_event(raw, self.settings, time=0), raw)).command

    def force_metadata_update(self):
        self.known_partitions = self.partitions

    async def partitions_for(self, topic):
        return set(range(self.known_partitions))

    async def send(self, topic, raw, key, partition, headers):
        event, place = orjson.loads(raw), Position(topic, partition, len(self.records))
        self.records.append(place)
        self.outputs = self.story.simulator.send(event)
        self.seen.setdefault(fingerprint(event["tenant"], event["user_id"], event["id"]), place)
        return asyncio.sleep(0, place)

    async def follow(self, events):
        await self.publisher.send(events)
        return [SimpleNamespace(begun=asyncio.sleep(0, Outcome(self.outputs, False)))]

    async def installation(self):
        return self.installed

    async def policy(self):
        return self.settings

    async def ask(self, request):
        return request in self.seen

    async def locate(self, tenant, event_id, user_id):
        return [Location(self.seen[fingerprint(tenant, user_id, event_id)], 0)]

    async def fetch(self, query, *columns):
        stored = self.story.simulator.rows()
        groups = (stored.get(wanted[:4], {}) for wanted in zip(*columns, strict=True))
        rows = ({key: orjson.loads(body) for key, body in one.items()} for one in groups)
        return [("", 0, 0, 0, orjson.dumps(one).decode(), True) for one in rows]

    async def execute_command(self, *command):
        return [b""]


@pytest.fixture
def stack():
    return Stack()


@pytest.fixture
def earlier(monkeypatch):
    async def read_back(*_):
        return {"verdict": "as before"}

    monkeypatch.setattr(decide, "earlier_command", read_back)


def step(event_id, **fields):
    return Events().started("pay", id=event_id, **fields).event


async def test_an_event_that_is_applied_before_the_probe_is_not_its_own_repeat(stack, earlier):
    assert (await stack.decide(step("a")))["verdict"] == "proceed"
    assert len(stack.records) == 1


async def test_an_id_that_came_another_way_gets_the_answer_that_it_had(stack, earlier):
    await stack.publisher.send([Outgoing.of(orjson.dumps(step("a")))])
    assert (await stack.decide(step("a")))["verdict"] == "as before"


@pytest.mark.parametrize("erased", [{}, {"user_id": "bo", "actor_id": "ada"}], ids=str)
async def test_what_the_stream_refuses_after_an_erasure_is_given_no_command(stack, erased):
    stack.story.later(days=1)
    stack.story.send("user-erased")
    with pytest.raises(Refusal, match="was erased"):
        await stack.decide(step("old", **erased))
    assert (await stack.decide(step("other", user_id="cy")))["verdict"] == "proceed"
    stack.publisher.follow = None
    assert (await stack.decide(step("new", time="2026-04-01", **erased)))["verdict"] == "proceed"


async def test_events_are_placed_by_the_partitions_that_a_topic_has_grown_to(stack, monkeypatch):
    monkeypatch.setattr("habitus.streams.publisher._RECOUNT_SECONDS", -1)

    async def placed():
        events = [step("a", user_id=f"user-{n}") for n in range(40)]
        await stack.publisher.send([Outgoing.of(orjson.dumps(one)) for one in events])
        return {place.partition for place in stack.records}

    assert await placed() == {0}
    stack.partitions = 4
    assert await placed() == {0, 1, 2, 3}
