"""How a publisher learns that an event, and all that it caused, has been processed.

A record with the wait header is one hop of a chain. Its receipt carries its outputs and names
the hops that it started. The chain has ended when every hop named has a receipt.
"""

import asyncio
import uuid
from collections import deque
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import msgspec
import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive
from habitus.schemas.partitions import partition_of
from habitus.schemas.settings import Settings
from habitus.streams.clients import kafka_errors, new_consumer, start, stop

log = structlog.get_logger()
FIRST_HOP = "0"


class Receipt(msgspec.Struct, array_like=True):
    ticket: str  # "<listener>:<chain>:<hop>", as in the wait header
    next_tickets: list[str]
    repeat: bool
    outputs: list[Any]


_decode_receipt = msgspec.json.Decoder(Receipt).decode


def listener_of(ticket: str) -> str:
    return ticket.partition(":")[0]


def next_ticket(ticket: str, branch: str) -> str:
    return f"{ticket.rpartition(':')[0]}:{derive(ticket, branch)[:16]}"


@dataclass(frozen=True, slots=True)
class Outcome:
    """`outputs` come in the order in which the simulator gives them."""

    outputs: list[Json]
    repeat: bool


class Chain:
    def __init__(self, name: str) -> None:
        self.name, self.ticket = name, f"{name}:{FIRST_HOP}"
        self.begun: asyncio.Future[Outcome] = asyncio.Future()  # the event's own outputs
        self.ended: asyncio.Future[Outcome] = asyncio.Future()
        self._receipts: dict[str, Receipt] = {}
        self._awaited = {self.ticket}

    def take(self, receipt: Receipt) -> None:
        if self._receipts.setdefault(receipt.ticket, receipt) is not receipt:
            return  # a hop that was sent again after a crash
        self._awaited.discard(receipt.ticket)
        self._awaited.update(t for t in receipt.next_tickets if t not in self._receipts)
        if receipt.ticket == self.ticket and not self.begun.done():
            self.begun.set_result(Outcome(receipt.outputs, receipt.repeat))
        if not self._awaited and not self.ended.done():
            self.ended.set_result(self._outcome())

    def _outcome(self) -> Outcome:
        outputs, tickets = [], deque([self.ticket])
        while tickets:
            receipt = self._receipts[tickets.popleft()]
            outputs += receipt.outputs
            tickets += receipt.next_tickets
        return Outcome(outputs, self._receipts[self.ticket].repeat)


class Listener:
    """Reads the one partition of the receipts topic that holds this process's receipts."""

    def __init__(self, consumer: AIOKafkaConsumer, name: str) -> None:
        self._consumer, self._name, self._count = consumer, name, 0
        self._chains: WeakValueDictionary[str, Chain] = WeakValueDictionary()
        self._task = asyncio.create_task(self._listen())

    @classmethod
    async def open(cls, settings: Settings, topic: str, partitions: int) -> "Listener":
        name, consumer = (
            uuid.uuid4().hex,
            await start(new_consumer(settings, auto_offset_reset="earliest")),
        )
        try:
            async with kafka_errors(settings.wait_seconds):
                tp = TopicPartition(topic, partition_of(name, partitions))
                end = (await consumer.end_offsets([tp]))[tp]
                consumer.assign([tp])
                consumer.seek(tp, end)
        except BaseException:
            await stop(consumer)
            raise
        return cls(consumer, name)

    def follow(self) -> Chain:
        self._count += 1
        chain = Chain(f"{self._name}:{self._count}")
        self._chains[chain.name] = chain
        return chain

    async def close(self) -> None:
        self._task.cancel()
        await stop(self._consumer)

    async def _listen(self) -> None:
        own = self._name.encode()
        while True:
            try:
                fetched = await self._consumer.getmany(timeout_ms=1000)
                for record in (r for records in fetched.values() for r in records if r.key == own):
                    receipt = _decode_receipt(record.value)
                    if chain := self._chains.get(receipt.ticket.rpartition(":")[0]):
                        chain.take(receipt)
            except (KafkaError, msgspec.DecodeError) as error:
                log.warning("cannot read receipts", cause=type(error).__name__)
                await asyncio.sleep(0.5)
