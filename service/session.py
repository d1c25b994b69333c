"""The running system as one object, for the HTTP server and for commands."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import Self, TypeVar

from habitus.engine.topics import MAX_RECORD_BYTES
from habitus.memory.kernel.context import Reader
from habitus.schemas.access import Principal, local_principal
from habitus.schemas.decode import read_fields
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.settings import Settings
from habitus.service.access import audit
from habitus.service.access.events import check_event, check_identity, entry_for, target_in
from habitus.storage.postgres.state import Store
from habitus.storage.redis.rule_cache import RuleCache
from habitus.streams.publisher import Publisher

T = TypeVar("T")


class Gateway:
    """Each service is connected to when it is first needed."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def store(self) -> Store:
        return Store(self.settings)

    @cached_property
    def publisher(self) -> Publisher:
        return Publisher(self.settings)

    @cached_property
    def mirror(self) -> RuleCache:
        return RuleCache(self.settings.address("redis_url"), self.store)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        for name in ("publisher", "mirror", "store"):
            if name in vars(self):
                await getattr(self, name).close()


class Session:
    """One tenant's access. Reads see one snapshot, and every write is an event."""

    def __init__(
        self,
        gateway: Gateway,
        tenant: str,
        who: Principal | None = None,
        count_events: Callable[[int], None] | None = None,
    ) -> None:
        self.gateway, self.tenant, self.settings = gateway, tenant, gateway.settings
        self.who, self._count_events = who or local_principal(), count_events
        self._admitted: list[int] = []  # rows of the audit trail

    async def read(self, query: Callable[[Reader], T]) -> T:
        return await self.gateway.store.read(self.tenant, query)

    async def write(self, event: Json) -> list[Json]:
        """Returns all that the event caused, once it is applied. Raises `Refusal` for a bad one."""
        event = {"id": uuid.uuid4().hex, **event, "tenant": self.tenant}
        check_identity(self.who, event)
        if (entry := entry_for(self.who, event)) is None:
            return await self.gateway.publisher.write(event)
        database = self.gateway.store.database
        async with audit.audited(database, self.who, [entry]) as rows:
            outputs = await self.gateway.publisher.write(event)
        if not entry.target and (target := target_in(outputs)):
            await audit.name_target(database, rows, target)
        return outputs

    async def admit(self, raws: Sequence[bytes]) -> None:
        """Checks, counts and audits events that the caller wrote, just as they will be published.

        If it raises, none may be. For step events it does no I/O.
        """
        entries = []
        for raw in raws:
            fields = self._fields(raw)
            check_event(self.who, fields)
            if entry := entry_for(self.who, fields):
                entries.append(entry)
        if len(raws) > 1 and self._count_events:
            self._count_events(len(raws))
        if entries:
            self._admitted += await audit.record(self.gateway.store.database, self.who, entries)

    async def settle_admitted(self, *, published: bool) -> None:
        if not self._admitted:
            return
        admitted, self._admitted = self._admitted, []
        outcome: audit.Outcome = "accepted" if published else "refused"
        await audit.settle(self.gateway.store.database, dict.fromkeys(admitted, outcome))

    def audited(
        self, action: str, target: str = "", user_id: str | None = None
    ) -> AbstractAsyncContextManager[object]:
        """Around a change that is not made through `write`."""
        entry = audit.Entry(self.tenant, action, target, user_id)
        return audit.audited(self.gateway.store.database, self.who, [entry])

    def _fields(self, raw: bytes) -> Json:
        """An unreadable event's dead letter goes to the default tenant, so no key may send one."""
        try:
            if len(raw) > MAX_RECORD_BYTES // 2:  # it would be cut
                limit = self.settings.max_event_bytes
                raise Refusal("too_large", f"an event may have {limit} bytes")
            return read_fields(raw)
        except Refusal:
            if self.who.tenant is not None:
                raise
            return {}
