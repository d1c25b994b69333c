"""The benchmark's own Kafka client, which is the same for every contestant."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import orjson
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from benchmarks.speed.check import BenchmarkError
from habitus.engine.topics import Topics
from habitus.schemas.envelope import Json
from tests.support.deployment import eventually

PARTITIONS = 4  # habitus's default
_SECONDS = 30


class Record(NamedTuple):
    topic: str
    key: bytes
    value: bytes
    uow_id: str


def encoded(events: Sequence[Json], topics: Topics) -> list[Record]:
    return [
        Record(topics.for_type(e["type"]), e["user_id"].encode(), orjson.dumps(e), e["uow_id"])
        for e in events
    ]


class Engine:
    """Publishes as an engine does: a UOW's next event waits until Kafka has its last."""

    def __init__(self, kafka: str, linger_ms: int) -> None:
        options = {"partitioner": "murmur2_random", "enable.idempotence": True}
        options |= {"linger.ms": linger_ms, "socket.nagle.disable": True}
        self._producer = Producer({"bootstrap.servers": kafka, **options})
        self._producer.list_topics(timeout=_SECONDS)
        self._unacknowledged: set[str] = set()

    def send(self, record: Record) -> None:
        def acknowledged(error: Any, message: Any) -> None:
            if error:
                raise BenchmarkError(f"Kafka refused an event: {error}")
            self._unacknowledged.remove(record.uow_id)

        while record.uow_id in self._unacknowledged:
            self._producer.poll(1)
        self._unacknowledged.add(record.uow_id)
        self._producer.produce(record.topic, record.value, record.key, on_delivery=acknowledged)

    def flush(self) -> None:
        if self._producer.flush(_SECONDS):
            raise BenchmarkError("Kafka did not take the events in time")


class Reader:
    """Reads one topic from where it ends now. It asks for no record until `listen`."""

    def __init__(self, kafka: str, topic: str) -> None:
        options = {"enable.auto.commit": False, "isolation.level": "read_committed"}
        options |= {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10}
        self._consumer = Consumer({"bootstrap.servers": kafka, "group.id": topic, **options})
        self._topic = topic
        self._start = eventually(self._first_ends)

    def ends(self, topic: str) -> list[int]:
        places = (TopicPartition(topic, partition) for partition in range(PARTITIONS))
        return [self._consumer.get_watermark_offsets(place, _SECONDS)[1] for place in places]

    def written(self) -> int:
        return sum(self.ends(self._topic)) - sum(self._start)

    def listen(self) -> None:
        starts = enumerate(self._start)
        self._consumer.assign([TopicPartition(self._topic, *start) for start in starts])

    def poll(self, seconds: float) -> Any:
        message = self._consumer.poll(seconds)
        if message is not None and message.error():
            raise BenchmarkError(f"Kafka: {message.error()}")
        return message

    def read(self, at_least: int) -> Iterator[Any]:
        """That many records, and whatever follows them at once."""
        self.listen()
        deadline = time.monotonic() + _SECONDS
        while (message := self.poll(0.1)) is not None or at_least > 0:
            if message is not None:
                at_least -= 1
                yield message
            elif time.monotonic() > deadline:
                raise BenchmarkError(f"{self._topic} lacks {at_least} records")

    def close(self) -> None:
        self._consumer.close()

    def _first_ends(self) -> list[int] | None:
        try:
            return self.ends(self._topic)
        except KafkaException:  # a new topic has no leader for a moment
            return None
