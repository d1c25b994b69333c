"""What a driver gives the engine: a state store and an event log. Calls look synchronous."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol, TypeVar

from habitus.engine.outbox import Item, Originals, OutboxRow, pack
from habitus.memory.kernel.tables import TABLES, Row, Source, SourceError
from habitus.schemas.partitions import Lane, Position

T = TypeVar("T")
_BYTES_A_ROW = 256
# An input's fingerprint, the log's time for it, and its offset, lane and topic.
Seen = tuple[bytes, int, int, str, str]


class Location(NamedTuple):
    """Where an applied event is in the log, and the log's time for it."""

    position: Position
    at: int


@dataclass(slots=True)
class Progress:
    """How far a lane has come, and the epoch under which its owner may take it further."""

    lane: str
    epoch: int
    batch: int
    offsets: dict[str, int]
    through: int
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)


@dataclass
class Commit:
    """All that one batch led to."""

    progress: dict[Lane, Progress]
    rows: list[Row]
    seen: list[Seen]
    items: dict[Lane, list[Item]] = field(default_factory=dict)
    originals: Originals = field(default_factory=dict)
    times: list[int] = field(default_factory=list)  # the log's, of each record
    verdicts: Mapping[str, int] = field(default_factory=dict)
    dead_letters: Mapping[str, int] = field(default_factory=dict)
    began: float = 0  # by `time.monotonic`, for the metrics

    @cached_property
    def outbox(self) -> list[OutboxRow]:
        """What a store must keep until it is sent, if the log is not in the same transaction."""
        outbox = []
        cached = [row for row in self.rows if TABLES[row.address[0]].in_rule_cache]
        for lane, step in self.progress.items():
            if items := self.items.get(lane):
                outbox.append(OutboxRow(lane.name, "kafka", step.batch, pack(items)))
            if buckets := sorted({row.address[:4] for row in cached if row.lane == lane}):
                outbox.append(OutboxRow(lane.name, "redis", step.batch, pack(buckets)))
        return outbox

    @cached_property
    def size(self) -> int:
        """About how much memory it holds until it is sent."""
        size = _BYTES_A_ROW * (len(self.rows) + len(self.seen) + len(self.originals))
        size += sum([len(row.body) for row in self.rows if row.body])
        size += sum([len(record.value or b"") for record in self.originals.values()])
        return size + sum(len(row.payload) for row in self.outbox)


class Unstorable(SourceError):
    """The store refused the values themselves, and would refuse them again."""


class StateStore(Source, Protocol):
    """Every read reflects every commit before it. Any call may raise `SourceError`."""

    def already_seen(self, fingerprints: list[bytes]) -> set[bytes]: ...

    def commit(self, commit: Commit) -> None:
        """All of it or none. If it is stored later and that fails, so does every later call."""


class EventLog(Protocol):
    """The driver fetches from it, and hands the records to `Engine.run`."""

    def send(self, commit: Commit) -> None:
        """Append the commit's items, in order, and not before the commit is durable."""


class NullLog:
    """The event log of a replay, which must tell nobody anything twice."""

    def send(self, commit: Commit) -> None:
        pass


class Scheduler:
    """How the engine waits. This one does all at once; a remote store's lets its reads overlap."""

    def start(self, work: Callable[[], T]) -> Callable[[], T]:
        """Begin `work`. What is returned waits for its result."""
        result = work()
        return lambda: result

    def pause(self) -> None:
        """Let other work have the thread for a moment."""

    def settle(self) -> None:
        """Wait until all that was started has ended, well or not."""
