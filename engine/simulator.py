"""The engine with nothing stored: no services, no file and no clock."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import orjson

from habitus.engine.dispatch import EngineConfig
from habitus.engine.engine import Engine
from habitus.engine.in_memory import InMemoryStore
from habitus.engine.interfaces import Commit
from habitus.engine.ordering import read_record
from habitus.engine.outbox import render
from habitus.engine.reader import StateReader
from habitus.engine.records import FILE, DecodedRecord, LaneBatch, LogRecord
from habitus.engine.topics import Topics
from habitus.memory.kernel.context import Reader
from habitus.memory.kernel.tables import Bucket
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.partitions import Lane
from habitus.schemas.policy import Policy

T = TypeVar("T")
_LANE, _TOPICS = Lane("user", 0), Topics("habitus.")
_BATCH_BYTES = 128 * 1024


class _OutputList:
    """An event log that holds the outputs until they are taken."""

    def __init__(self) -> None:
        self.outputs: list[Json] = []

    def send(self, commit: Commit) -> None:
        records, _ = render(commit.items[_LANE], commit.originals, _TOPICS)
        self.outputs += [orjson.loads(record.value) for record in records]


class Simulator:
    """Events in, outputs out. All that an event causes has happened before the next is read."""

    def __init__(self, policy: Policy | None = None, *, cache_rows: int = 100_000) -> None:
        self.policy = policy or Policy()
        self.source, self._log = InMemoryStore(), _OutputList()
        config = EngineConfig(
            self.policy, _TOPICS, cache_rows=cache_rows, loopback=True, most_output=math.inf
        )
        self._engine = Engine(self.source, self._log, config)
        self._time = self._line = 0

    def send(self, event: Json) -> list[Json]:
        return self.feed(orjson.dumps(event), self._line + 1)

    def feed(self, raw: bytes, line: int) -> list[Json]:
        """One event as JSON text. A bad one comes back as a dead letter."""
        decoded = self._decode(raw, line)
        return self._run([decoded]) if decoded else []

    def play(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[list[Json]]:
        """As `feed` for each numbered line, but in batches, which is twice as fast."""
        batch: list[DecodedRecord] = []
        size = 0
        try:
            for line, raw in lines:
                # A dead letter finds its event by the line, so a batch has one event of each.
                if batch and (size > _BATCH_BYTES or line == self._line):
                    outputs, batch, size = self._run(batch), [], 0
                    yield outputs
                batch += filter(None, [self._decode(raw, line)])
                size += len(raw)
        except HabitusError:  # what was read before a fault of the file is still answered
            yield self._run(batch) if batch else []
            raise
        if batch:
            yield self._run(batch)

    def apply(self, event: Event) -> list[Json]:
        """One decoded event. Raises `Refusal` for a bad one."""
        seen = len(self.source.seen)
        record = LogRecord(FILE, 0, self._line, event.time, b"")
        outputs = self._run([DecodedRecord(record, {}, event=event)])
        if len(self.source.seen) == seen and outputs and outputs[0]["type"] == DeadLetter.TYPE:
            raise Refusal(outputs[0]["reason"], outputs[0]["detail"])
        return outputs

    def forget(self) -> None:
        """Drop the cache, as a restart would. No answer may change."""
        self._engine.forget()

    def read(self, tenant: str, query: Callable[[Reader], T]) -> T:
        return query(StateReader(self.source, self.policy, tenant))

    def rows(self) -> dict[Bucket, dict[str, bytes]]:
        return self.source.buckets

    def _decode(self, raw: bytes, line: int) -> DecodedRecord | None:
        self._line = line
        decoded = read_record(LogRecord(FILE, 0, line, self._time, raw), _TOPICS, self.policy)
        if decoded and decoded.event is not None:  # an event with no time has the one before's
            decoded.record.timestamp = self._time = decoded.event.time
        return decoded

    def _run(self, batch: list[DecodedRecord]) -> list[Json]:
        self._log.outputs = []
        self._engine.run({_LANE: LaneBatch.of(batch, {})})
        return self._log.outputs
