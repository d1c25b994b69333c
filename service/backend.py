"""What the use cases stand on. `habitus.drivers` has two: the full stack, and one SQLite file."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from habitus.engine.interfaces import Location
from habitus.engine.publishing import Publisher
from habitus.engine.records import LogRecord
from habitus.engine.topics import Topics
from habitus.memory.kernel.cache import X
from habitus.memory.kernel.context import Reader
from habitus.memory.kernel.tables import Table
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.partitions import Position
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.service.command_feed import CommandFeed
from habitus.service.readiness import States

if TYPE_CHECKING:
    from prometheus_client.core import Metric

    from habitus.service.webhook import Webhook

T = TypeVar("T")
_LOOK_SECONDS = 0.1
Spans = Mapping[tuple[str, int], tuple[int, int]]  # by topic and partition: a first and an end


class Database(Protocol):
    """The tables beside the state: keys, limits, the audit trail and the nightly queue."""

    async def query(self, name: str, *args: Any) -> list[Any]:
        """Run the query of this name in the store's `service.sql`, as one transaction."""

    async def close(self) -> None:
        """Drop its connections. The next query makes a new one."""


class Store(Protocol):
    @property
    def database(self) -> Database: ...

    async def policy(self) -> Policy:
        """The settings' thresholds, with the hash key in force."""

    async def read(self, tenant: str, query: Callable[[Reader], T]) -> T:
        """Run a query on one snapshot. Its views must not be used after it has returned."""

    async def locate(
        self, tenant: str, event_id: str, user_id: str | None = None
    ) -> list[Location]:
        """The applied events of this id: at most one for each user."""


class LogReader(Protocol):
    """With a `key`, only the partition that it is placed on need be read."""

    name: str  # as messages to people call it

    async def held(self, topics: Collection[str], key: str | None = None) -> Spans:
        """Each partition's first offset, and the one after its last, committed or not."""

    async def read_positions(self, positions: Collection[Position]) -> dict[Position, LogRecord]:
        """Those of the records that the log still has."""

    def read_spans(self, spans: Spans) -> AsyncGenerator[LogRecord, None]:
        """In order within a partition."""

    def read_since(
        self, topics: Collection[str], since: int, *, key: str | None = None, follow: bool = False
    ) -> AsyncGenerator[LogRecord, None]:
        """From a time to the present end, or with `follow` for ever."""

    def tail(self, topic: str) -> AsyncGenerator[Sequence[LogRecord], None]:
        """Pages of what is appended after the first, which is empty. One comes every second."""


class CachedGroups(Protocol):
    def index(self, table: Table[Any], build: Callable[[], X], group: str = "") -> X: ...


class RuleCache(Protocol):
    async def read_once(
        self, tenant: str, user_id: str, groups: list[tuple[Table[Any], str]], request: bytes
    ) -> CachedGroups | None:
        """None if this `request` was made before: its first answer must stand, whatever it was."""

    def is_repeat(self, request: bytes) -> Awaitable[bool]:
        """Whether an event with this fingerprint has been applied. It is asked at once."""

    def changes(self) -> AsyncGenerator[set[str] | None, None]:
        """As `Backend.rule_changes`."""


class Backend(ABC):
    """Use it in `async with`. Each part connects when it is first needed."""

    clock_skew_ms = 60_000  # by how much an output's time in the log may precede its event's
    tail_seconds = 60  # for how long a tail of the log is kept open, in case it is needed again

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    @abstractmethod
    def store(self) -> Store: ...

    @property
    @abstractmethod
    def publisher(self) -> Publisher: ...

    @property
    @abstractmethod
    def log(self) -> LogReader: ...

    @property
    def rule_cache(self) -> RuleCache | None:
        """None if the engine itself is near enough to answer every step."""
        return None

    @cached_property
    def command_feed(self) -> CommandFeed:
        topic = Topics(self.settings.topic_prefix).output_of[RuleCommand.TYPE]
        return CommandFeed(partial(self.log.tail, topic), self.tail_seconds)

    def rule_changes(self) -> AsyncGenerator[set[str] | None, None]:
        """Whose rules may have changed: `derive(tenant, user_id)`, or `derive(tenant)` for all of
        a tenant's users. None means anyone's, and comes first."""
        return self._appends() if self.rule_cache is None else self.rule_cache.changes()

    async def _appends(self) -> AsyncGenerator[set[str] | None, None]:
        """With no rule cache an event is applied as it is logged, and the log's end tells."""
        topics, before = Topics(self.settings.topic_prefix), None
        while True:
            began = time.monotonic()
            spans = await self.log.held([topics.events, *topics.inboxes])
            if spans != before:
                before = spans
                yield None
            await asyncio.sleep(max(_LOOK_SECONDS, time.monotonic() - began))

    @abstractmethod
    def open_database(self, connections: int) -> Database:
        """For queries that must not wait behind the others."""

    @abstractmethod
    async def set_up(self) -> list[str]:
        """Create or migrate all that it needs, and say what was done."""

    @abstractmethod
    async def states(self) -> States:
        """Whether each thing that it stands on answers."""

    @abstractmethod
    async def metrics(self) -> "list[Metric]":
        """Those of the whole installation."""

    @abstractmethod
    async def feed_webhook(self, webhook: "Webhook") -> None:
        """Until cancelled: hands it each output at least once, in order for each user."""

    async def share_spending(self, spent: Mapping[str, int]) -> list[int | None]:
        """Add to each tenant's requests over all servers. Gives the totals, where it knows them."""
        return [None] * len(spent)

    @abstractmethod
    async def close(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
