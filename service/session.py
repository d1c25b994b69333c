"""One caller's access to one tenant: what HTTP, MCP, the console and the commands all use."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, TypeVar

import orjson

from habitus.engine.topics import Topics
from habitus.memory.kernel.context import Reader
from habitus.schemas.access import Principal, local_principal
from habitus.schemas.decode import read_fields
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import RuleSaved
from habitus.schemas.steps import DecisionMade
from habitus.service.access import answers, audit
from habitus.service.access.events import (
    answers_for_another,
    check_event,
    check_identity,
    denial_of,
    entry_for,
    target_in,
    type_of,
)
from habitus.service.backend import Backend

T = TypeVar("T")


class Admitted(NamedTuple):
    raw: bytes  # to be published in the place of what the caller wrote
    is_for_another: bool  # an approver's answer


class Session:
    """Reads see one snapshot, and every write is an event."""

    def __init__(
        self,
        backend: Backend,
        tenant: str,
        who: Principal | None = None,
        count_events: Callable[[int], None] | None = None,
    ) -> None:
        self.backend, self.tenant, self.settings = backend, tenant, backend.settings
        self.who, self._count_events = who or local_principal(), count_events
        self._admitted: list[int] = []  # rows of the audit trail
        self._last_checked: Json = {}

    async def read(self, query: Callable[[Reader], T]) -> T:
        return await self.backend.store.read(self.tenant, query)

    async def write(self, event: Json) -> list[Json]:
        """Once it is applied, returns what the caller may see of all that the event caused.

        Raises `Refusal` for a bad one.
        """
        event = self._last_checked = {"id": uuid.uuid4().hex, **event, "tenant": self.tenant}
        check_identity(self.who, event)
        if is_for_another := answers_for_another(self.who, event):
            event = await self._as_approver(event)
        elif type_of(event) == DecisionMade.TYPE:
            event = answers.as_relayed(self.who, event)
        if (entry := entry_for(self.who, event)) is None:
            return await self.backend.publisher.write(event)
        database = self.backend.store.database
        async with audit.audited(database, self.who, [entry]) as rows:
            outputs = await self.backend.publisher.write(event)
        target = target_in(outputs) if entry.action == RuleSaved.TYPE else None
        if target and target != entry.target:
            await audit.name_target(database, rows, target)
        return self.visible(outputs, is_for_another)

    def visible(self, outputs: list[Json], is_for_another: bool) -> list[Json]:
        if is_for_another:
            return answers.seen_by_approver(outputs, Topics(self.settings.topic_prefix))
        return outputs

    def count(self, events: int) -> None:
        """Toward the tenant's rate, in which the request itself has counted as one."""
        if events > 1 and self._count_events:
            self._count_events(events)

    async def admit(self, raws: Sequence[bytes]) -> list[Admitted]:
        """Checks, counts and audits events that the caller wrote, just as they will be published.

        If it raises, none may be. For step events it does no I/O.
        """
        checked = [self._fields(raw) for raw in raws]
        for fields in checked:
            self._last_checked = fields
            check_event(self.who, fields)
        self.count(len(raws))
        admitted, entries = [], []
        for raw, fields in zip(raws, checked, strict=True):
            if is_for_another := answers_for_another(self.who, fields):
                fields = await self._as_approver(fields)
                raw = orjson.dumps(fields)
            elif type_of(fields) == DecisionMade.TYPE:
                raw = orjson.dumps(answers.as_relayed(self.who, fields))
            admitted.append(Admitted(raw, is_for_another))
            if entry := entry_for(self.who, fields):
                entries.append(entry)
        if entries:
            self._admitted += await audit.record(self.backend.store.database, self.who, entries)
        return admitted

    async def settle_admitted(self, *, published: bool) -> None:
        if not self._admitted:
            return
        admitted, self._admitted = self._admitted, []
        outcome: audit.Outcome = "accepted" if published else "refused"
        await audit.settle(self.backend.store.database, dict.fromkeys(admitted, outcome))

    async def audit_denial(self, action: str) -> None:
        """Of a request that got 403, which the event that was checked last may have caused."""
        entry = denial_of(self.who, audit.Entry(self.tenant, action), self._last_checked)
        await audit.record(self.backend.store.database, self.who, [entry], "denied")

    def audited(
        self, action: str, target: str = "", user_id: str | None = None
    ) -> AbstractAsyncContextManager[object]:
        """Around a change that is not made through `write`."""
        entry = audit.Entry(self.tenant, action, target, user_id)
        return audit.audited(self.backend.store.database, self.who, [entry])

    async def _as_approver(self, fields: Json) -> Json:
        self._last_checked = fields
        return await self.read(lambda reader: answers.as_approver(reader, self.who, fields))

    def _fields(self, raw: bytes) -> Json:
        """An unreadable event's dead letter goes to the default tenant, so no key may send one."""
        try:
            if len(raw) > self.settings.cut_bytes:
                limit = self.settings.max_event_bytes
                raise Refusal("too_large", f"an event may have {limit} bytes")
            return read_fields(raw)
        except Refusal:
            if self.who.tenant is not None:
                raise
            return {}
