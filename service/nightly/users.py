"""What recall and the jobs need of habitus: one user's reads, and writes as events."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

from habitus.engine.simulator import Simulator
from habitus.memory.kernel.context import Reader
from habitus.memory.recall.queries import memories_between
from habitus.memory.recall.records import Memory
from habitus.memory.recall.vectors import vectors_at
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.parsing import clean_text
from habitus.schemas.times import format_time
from habitus.service.backend import Backend

T = TypeVar("T")
_PAGE = 1000


class Access(Protocol):
    @property
    def tenant(self) -> str: ...

    async def read(self, query: Callable[[Reader], T]) -> T: ...

    async def write(self, event: Json) -> list[Json]:
        """Returns once the event is applied. Raises `Refusal` for a bad one."""


@dataclass(frozen=True, slots=True)
class User:
    access: Access
    id: str

    @classmethod
    def named(cls, access: Access, user_id: str) -> "User":
        """The id as an event would have had it stored."""
        return cls(access, clean_text(user_id))

    async def read(self, query: Callable[[Reader, str], T]) -> T:
        return await self.access.read(lambda reader: query(reader, self.id))

    async def write(self, event_type: str, time: int, /, **fields: object) -> list[Json]:
        event = {"type": event_type, "user_id": self.id, "time": format_time(time), **fields}
        return await self.access.write(event)

    async def memories(self, end: int, start: int = 0) -> list[Memory]:
        """A page at a time, so that a long history does not hold the event loop."""
        found: list[Memory] = []
        for first in range(start, end, _PAGE):
            page = partial(memories_between, start=first, end=min(end, first + _PAGE))
            found += await self.read(page)
        return found

    async def vectors(self, model: str, memories: Sequence[Memory]) -> dict[int, bytes]:
        """Those that are stored, by place."""
        found: dict[int, bytes] = {}
        for first in range(0, len(memories), _PAGE):
            places = [memory.place for memory in memories[first : first + _PAGE]]
            found |= await self.read(partial(_vectors, model=model, places=places))
        return found


def _vectors(reader: Reader, user_id: str, model: str, places: list[int]) -> dict[int, bytes]:
    return vectors_at(reader.view(user_id), model, places)


@dataclass(frozen=True, slots=True)
class Tenant:
    """For background tasks, whose writes are not audited."""

    tenant: str
    backend: Backend

    async def read(self, query: Callable[[Reader], T]) -> T:
        return await self.backend.store.read(self.tenant, query)

    async def write(self, event: Json) -> list[Json]:
        return await self.backend.publisher.write({**event, "tenant": self.tenant})


@dataclass(frozen=True, slots=True)
class Offline:
    simulator: Simulator = field(default_factory=Simulator)
    tenant: str = "default"

    async def read(self, query: Callable[[Reader], T]) -> T:
        return self.simulator.read(self.tenant, query)

    async def write(self, event: Json) -> list[Json]:
        outputs = self.simulator.send({"id": uuid.uuid4().hex, **event, "tenant": self.tenant})
        for output in outputs:
            if output["type"] == DeadLetter.TYPE:
                raise Refusal(output["reason"], output["detail"])
        return outputs
