"""Sending events to their topics, in order, and waiting for what they cause."""

import asyncio
import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

import orjson
from aiokafka import AIOKafkaProducer
from aiokafka.structs import RecordMetadata

from habitus.engine.topics import MAX_RECORD_BYTES, SEQUENCE, WAIT, Topics
from habitus.schemas.catalog import find_type
from habitus.schemas.decode import peek
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError, Refusal, Unavailable
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.partitions import partition_of
from habitus.schemas.settings import Settings
from habitus.streams.clients import kafka_errors, new_producer, start, stop
from habitus.streams.receipts import Chain, Listener, Outcome

_RECOUNT_SECONDS = 5


@dataclass(slots=True)
class Outgoing:
    """An event as JSON text. A bad one is sent all the same, to become a dead letter."""

    raw: bytes
    user_id: str | None
    type: str | None
    headers: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, raw: bytes, known: dict[str, str] | None = None) -> "Outgoing":
        known = peek(raw) if known is None else known
        model = find_type(known.get("type", ""))
        return cls(raw, known.get("user_id"), model.TYPE if model else None)


class Publisher:
    """It connects on first use. Once `send` has returned, Kafka has the events."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._topics = settings, Topics(settings.topic_prefix)
        self._producer: AIOKafkaProducer | None = None
        self._listener: Listener | None = None
        self._opening = asyncio.Lock()
        self._sequence, self._recount_at = 0, 0.0

    async def send(self, events: Sequence[Outgoing]) -> list[RecordMetadata]:
        """Says where Kafka has put the events, in no particular order."""
        producer, places = await self.connect(), []
        if time.monotonic() > self._recount_at:  # topics may have grown; nothing waits for this
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
            producer.client.force_metadata_update()
        try:
            for wave in self._waves(events):
                async with kafka_errors(self._settings.wait_seconds):
                    acks = [await self._hand_over(producer, event) for event in wave]
                    places += [await acks[0]] if len(acks) == 1 else await asyncio.gather(*acks)
        except Unavailable:
            # An idempotent producer that has given up on a batch cannot be trusted with another.
            if self._producer is producer:
                self._producer = None
                await stop(producer)
            raise
        return places

    async def follow(self, events: Sequence[Outgoing]) -> list[Chain]:
        """Send the events. Each one's chain gathers its receipts for as long as it is kept."""
        listener = await self._listen()
        chains = [listener.follow() for _ in events]
        for event, chain in zip(events, chains, strict=True):
            event.headers[WAIT] = chain.ticket.encode()
        await self.send(events)
        return chains

    async def apply(self, events: Sequence[Outgoing]) -> list[Outcome]:
        """Returns once the events, and all that they caused, are processed."""
        chains = await self.follow(events)
        return [await self.in_time(chain.ended) for chain in chains]

    async def write(self, event: Json) -> list[Json]:
        """Apply one event, giving it an id if it has none. Raises `Refusal` for a dead letter."""
        raw = _as_json({"id": uuid.uuid4().hex, **event})
        if len(raw) > self._settings.max_event_bytes:
            raise Refusal("too_large", f"an event may have {self._settings.max_event_bytes} bytes")
        (outcome,) = await self.apply([Outgoing.of(raw)])
        for output in outcome.outputs:
            if output["type"] == DeadLetter.TYPE:
                raise Refusal(output["reason"], output["detail"])
        return outcome.outputs

    async def in_time(self, outcome: asyncio.Future[Outcome]) -> Outcome:
        try:
            async with asyncio.timeout(self._settings.wait_seconds):
                return await outcome
        except TimeoutError:
            raise Unavailable(
                f"no worker answered in {self._settings.wait_seconds:g} s; "
                "Kafka has the event, and it will be applied when one does"
            ) from None

    async def connect(self) -> AIOKafkaProducer:
        if self._producer is None:
            async with self._opening:
                if self._producer is None:
                    producer = await start(new_producer(self._settings))
                    try:
                        await self._count_partitions(producer, self._topics.events)
                    except BaseException:
                        await stop(producer)
                        raise
                    self._producer = producer
        return self._producer

    async def ping(self) -> None:
        await self._count_partitions(await self.connect(), self._topics.events)

    async def close(self) -> None:
        if self._listener is not None:
            await self._listener.close()
        if self._producer is not None:
            await stop(self._producer)

    async def _listen(self) -> Listener:
        if self._listener is None:
            producer, topic = await self.connect(), self._topics.receipts
            async with self._opening:
                if self._listener is None:
                    partitions = await self._count_partitions(producer, topic)
                    self._listener = await Listener.open(self._settings, topic, partitions)
        return self._listener

    async def _count_partitions(self, producer: AIOKafkaProducer, topic: str) -> int:
        async with kafka_errors(5):
            partitions = (await producer.client.fetch_all_metadata()).partitions_for_topic(topic)
        if not partitions:
            raise HabitusError(f"Kafka has no topic {topic}: run `habitus migrate`")
        return len(partitions)

    def _waves(self, events: Sequence[Outgoing]) -> list[list[Outgoing]]:
        """Kafka keeps order only within a topic, so a user's next topic waits for the next wave."""
        waves: list[list[Outgoing]] = []
        last: dict[str | None, tuple[str, int]] = {}
        for event in events:
            topic = self._topics.for_type(event.type)
            last_topic, wave = last.get(event.user_id, (topic, 0))
            wave += last_topic != topic
            last[event.user_id] = topic, wave
            if wave == len(waves):
                waves.append([])
            waves[wave].append(event)
        return waves

    async def _hand_over(
        self, producer: AIOKafkaProducer, event: Outgoing
    ) -> asyncio.Future[RecordMetadata]:
        topic = self._topics.for_type(event.type)
        partitions = len(await producer.partitions_for(topic))
        self._sequence = max(self._sequence + 1, time.time_ns() // 1000)
        acknowledged: asyncio.Future[RecordMetadata] = await producer.send(
            topic,
            event.raw[: MAX_RECORD_BYTES // 2],  # what is cut is far too large anyway
            key=None if event.user_id is None else event.user_id.encode(),
            partition=partition_of(event.user_id or "", partitions),
            headers=[(SEQUENCE, b"%d" % self._sequence), *event.headers.items()],
        )
        return acknowledged


def _as_json(event: Json) -> bytes:
    """What a caller parsed may hold NaN, lone surrogates or long integers: the worker judges it."""
    try:
        return json.dumps(event, separators=(",", ":"), ensure_ascii=False, default=_plain).encode(
            "utf-8", "surrogatepass"
        )
    except RecursionError:
        raise Refusal("too_large", "nested too deeply") from None


def _plain(value: object) -> object:
    return orjson.loads(orjson.dumps(value))  # times and dataclasses
