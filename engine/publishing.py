"""Putting events into the event log, and waiting for what they cause."""

import asyncio
import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import orjson

from habitus.engine.receipts import Chain, Outcome
from habitus.schemas.catalog import find_type
from habitus.schemas.decode import peek
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal, Unavailable
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.partitions import Position
from habitus.schemas.settings import Settings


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


class Publisher(ABC):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @abstractmethod
    async def send(self, events: Sequence[Outgoing]) -> list[Position]:
        """Once it has returned, the log has the events. Says where, in no particular order."""

    @abstractmethod
    async def follow(self, events: Sequence[Outgoing]) -> list[Chain]:
        """Send the events. Each one's chain gathers its receipts for as long as it is kept."""

    async def apply(self, events: Sequence[Outgoing]) -> list[Outcome]:
        """Returns once the events, and all that they caused, are processed."""
        chains = await self.follow(events)
        for chain in chains:
            if await chain.stalls(self._settings.wait_seconds, time.monotonic()):
                raise self._unanswered()
        return [chain.ended.result() for chain in chains]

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
            raise self._unanswered() from None

    def _unanswered(self) -> Unavailable:
        return Unavailable(
            f"no worker answered in {self._settings.wait_seconds:g} s; "
            "Kafka has the event, and it will be applied when one does"
        )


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
