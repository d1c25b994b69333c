"""The running system as one object, for the HTTP server and for commands."""

from collections.abc import Callable
from functools import cached_property
from typing import Self, TypeVar

from habitus.memory.kernel.view import Reader
from habitus.schemas.envelope import Json
from habitus.schemas.settings import Settings
from habitus.storage.mirror import Mirror
from habitus.storage.store import Store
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
    def mirror(self) -> Mirror:
        return Mirror(self.settings.address("redis_url"), self.store)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        for name in ("publisher", "mirror", "store"):
            if name in vars(self):
                await getattr(self, name).close()


class Session:
    """One tenant's access. Reads see one snapshot, and every write is an event."""

    def __init__(self, gateway: Gateway, tenant: str) -> None:
        self.gateway, self.tenant, self.settings = gateway, tenant, gateway.settings

    async def read(self, query: Callable[[Reader], T]) -> T:
        return await self.gateway.store.read(self.tenant, query)

    async def write(self, event: Json) -> list[Json]:
        """Returns all that the event caused, once it is applied. Raises `Refusal` for a bad one."""
        return await self.gateway.publisher.write({**event, "tenant": self.tenant})
