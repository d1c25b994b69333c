"""What the client asks of habitus, wherever that runs."""

import json
from typing import Protocol, runtime_checkable

from habitus.schemas.plain import Json

_as_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


class Transport(Protocol):
    """Raises `Refusal` if the request is at fault. Any other error means that habitus is away."""

    async def decide(self, event: bytes, *, in_order: bool = False) -> Json:
        """With `in_order`, not before all that has been published is applied."""

    async def publish(self, events: list[bytes], /) -> list[str]:
        """What was wrong with those that were refused."""

    async def command(self, event: Json, number: int, wait: float) -> Json | None:
        """A step event's first, second, ... command. None if it did not come in `wait` seconds."""

    async def rules(self, user_id: str, step_name: str) -> list[Json]: ...

    async def questions(self, user_id: str) -> list[Json]:
        """Those that are open."""

    async def check_out(self, event: Json) -> Json:
        """The view that a `uow-checked-out` gets."""

    async def copy(self, user: Json) -> bytes:
        """One user's rules, as `RuleSource.copies` gives them."""

    async def close(self) -> None: ...


@runtime_checkable
class RuleSource(Protocol):
    """A transport to a habitus that is far enough away for a copy of the rules to be worth it."""

    async def copies(self, users: list[Json], wait: float) -> bytes:
        """Those of the users' rules that have changed, as soon as any has, or after `wait`."""


def encode(event: Json) -> bytes:
    """A lone surrogate is passed on, for habitus to replace."""
    return _as_text(event).encode(errors="surrogatepass")
