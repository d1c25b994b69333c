"""The engines' side of Kafka: events go out, commands come back, and each wait is noted."""

import asyncio
import time
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import NamedTuple

import orjson
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from habitus.engine.publishing import Outgoing
from habitus.schemas.errors import Unavailable
from habitus.schemas.ids import command_id
from habitus.streams.publisher import KafkaPublisher

LIVE = "live"  # the tenant whose events follow from the answers, and so differ between runs


class Wait(NamedTuple):
    what: str
    began: float
    ended: float


class Exchange:
    """`send` publishes records. Whoever reads the commands gives each to `hear`."""

    def __init__(self, send):
        self.steps, self.waits, self.listeners = set(), [], []
        self._send, self._numbers, self._offered = send, count(), {}
        self._commands = defaultdict(asyncio.Future)
        self._pulses = {}  # when the latest beat that has been answered began

    def event(self, event_type, user_id, **fields):
        envelope = {"id": f"live{next(self._numbers)}", "tenant": LIVE, "user_id": user_id}
        return envelope | {"type": event_type, **fields}

    def step(self, what, user_id, uow_id, name, **fields):
        plugin, action = name.split("_")
        step = {"id": name, "plugin": plugin, "action": action}
        return self.event(f"step-{what}", user_id, uow_id=uow_id, step=step, **fields)

    def offer(self, event):
        """From now on it is owed an answer."""
        key = event["tenant"], event["id"]
        if event["type"].startswith("step-") and key not in self.steps:
            self.steps.add(key)
            self._offered[key] = time.time()

    async def publish(self, records):
        """Like an engine, it sends again whatever Kafka may not have taken."""
        for record in records:
            if str(record.type).startswith("step-"):
                self.offer(orjson.loads(record.raw))
        while True:
            with suppress(Unavailable):
                return await self._send(records)
            await asyncio.sleep(0.1)

    async def tell(self, *events):
        await self.publish([Outgoing(orjson.dumps(e), e["user_id"], e["type"]) for e in events])

    async def race(self, one, other):
        """Both at once, the second on the topic `events`, so that Kafka gives them no order."""
        astray = Outgoing(orjson.dumps(other), other["user_id"], None)
        self.offer(other)
        await asyncio.gather(self.tell(one), self.publish([astray]))

    async def command(self, event, number=1):
        wanted = command_id(LIVE, event["user_id"], event["id"], number)
        return await asyncio.shield(self._commands[wanted])

    async def verdict(self, event):
        """The first that is not `wait`."""
        for number in count(1):
            if (verdict := (await self.command(event, number))["verdict"]) != "wait":
                return verdict
        return None

    def hear(self, command):
        if began := self._offered.pop((command["tenant"], command["event_id"]), None):
            self.waits.append(Wait(f"step {command['event_id']}", began, time.time()))
        if command["tenant"] == LIVE:
            for listener in self.listeners:
                listener(command)
            if not (awaited := self._commands[command["id"]]).done():
                awaited.set_result(command)

    @asynccontextmanager
    async def beat(self, pulse):
        """One turn of something that is asked for all the time, and is at once answered."""
        began = time.time()
        self._pulses.setdefault(pulse, 0)
        yield
        self._pulses[pulse] = began
        self.waits.append(Wait(pulse, began, time.time()))

    def silent_since(self, moment):
        """The pulses that have had no answer to anything that they asked after that moment."""
        return sorted(pulse for pulse, began in self._pulses.items() if began <= moment)


@asynccontextmanager
async def over_kafka(settings, topic):
    """Its reader gives a broker up soon, so that the waits are habitus's and not its own."""
    publisher = KafkaPublisher(settings)
    exchange = Exchange(publisher.send)
    reader = AIOKafkaConsumer(
        bootstrap_servers=settings.kafka,
        auto_offset_reset="earliest",
        fetch_max_wait_ms=200,
        request_timeout_ms=2000,
        metadata_max_age_ms=2000,
    )

    async def listen():
        while True:
            with suppress(KafkaError):
                exchange.hear(orjson.loads((await reader.getone()).value))

    await reader.start()
    reader.assign([TopicPartition(topic, n) for n in range(settings.partitions)])
    try:
        async with asyncio.TaskGroup() as group:
            listening = group.create_task(listen())
            yield exchange
            listening.cancel()
    finally:
        await publisher.close()
        await reader.stop()
