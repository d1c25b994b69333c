"""Events that wait to be sent: bounded, in order, each with the id and time that it first had."""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from habitus.client.transport import Transport, encode
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal, Unavailable

log = logging.getLogger("habitus.client")
_BATCH_EVENTS, _BATCH_BYTES = 500, 512 * 1024
_SEND_SECONDS = 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10
_CROWD_EVENTS, _CROWD_BYTES = 4 * _BATCH_EVENTS, 4 * _BATCH_BYTES
# After a request this slow, as under a rate limit, little may wait: a step that asks is behind it.
_SLOW_SECONDS, _WARY_SECONDS, _CROWD_IF_SLOW = 1, 10, 20
Key = tuple[str, str]


class Encoded(NamedTuple):
    key: Key
    raw: bytes

    @classmethod
    def of(cls, event: Json, raw: bytes | None = None) -> "Encoded":
        return cls((str(event.get("user_id")), str(event["id"])), raw or encode(event))


class Outbox:
    """When it is full, the oldest events go. `on_attempt` is told each one's fault, or None.

    Any thread may `post`, and read its properties. The rest is for the link's loop alone.
    """

    def __init__(
        self,
        transport: Transport,
        most_events: int,
        most_bytes: int,
        on_attempt: Callable[[str | None], None] = lambda fault: None,
    ) -> None:
        self._on_attempt = on_attempt
        self._posted: deque[Encoded] = deque()
        self._posted_bytes = 0  # about: threads add to it with no lock
        self._is_expected = False  # a `collect` is going to come
        self._wary_until = 0.0
        self.dropped = self.refused = 0
        self._transport, self._most_events, self._most_bytes = transport, most_events, most_bytes
        self._waiting: OrderedDict[Key, bytes] = OrderedDict()
        self._bytes, self._overflowing = 0, False
        self._sender: asyncio.Task[None] | None = None
        self._hurry, self._tried = asyncio.Event(), asyncio.Event()
        self._fault: str | None = None
        self._begun = self._ended = 0  # attempts

    def __len__(self) -> int:
        return len(self._waiting) + len(self._posted)

    @property
    def is_crowded(self) -> bool:
        """Steps are outrunning habitus, and should wait for it before anything is dropped."""
        crowd = _CROWD_IF_SLOW if time.monotonic() < self._wary_until else _CROWD_EVENTS
        if len(self) >= min(crowd, self._most_events // 2):
            return True
        return self._bytes + self._posted_bytes >= min(_CROWD_BYTES, self._most_bytes // 2)

    def post(self, event: Encoded) -> bool:
        """True if the caller has to see to a `collect`."""
        self._posted_bytes += len(event.raw)
        self._posted.append(event)
        was_expected, self._is_expected = self._is_expected, True
        return not was_expected

    def collect(self) -> None:
        self._is_expected, self._posted_bytes = False, 0
        while self._posted:
            self._add(self._posted.popleft())

    def add(self, event: Encoded) -> None:
        self.post(event)
        self.collect()

    def _add(self, event: Encoded) -> None:
        if event.key not in self._waiting:
            self._waiting[event.key] = event.raw
            self._bytes += len(event.raw)
        while len(self._waiting) > self._most_events or self._bytes > self._most_bytes:
            self._remove(next(iter(self._waiting)))
            self.dropped += 1
            if not self._overflowing:
                log.warning("the buffer of events for habitus is full; the oldest are dropped")
            self._overflowing = True
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())

    async def catch_up(self) -> None:
        """Returns once all that waits now is sent. Raises `Unavailable` if an attempt fails."""
        self.collect()
        newest, earlier = next(reversed(self._waiting), None), self._begun
        while newest in self._waiting:
            self._hurry.set()
            await self._tried.wait()
            # One that was already under way may tell of an outage that is over.
            if self._fault is not None and self._ended > earlier:
                raise Unavailable(self._fault)

    async def _send_all(self) -> None:
        pause = _FIRST_PAUSE
        while self._waiting:
            self._begun += 1
            self._fault = await self._send(self._batch())
            if self._fault is not None:
                self._on_attempt(self._fault)
            self._ended = self._begun
            self._hurry.clear()
            self._tried.set()
            self._tried = asyncio.Event()
            if self._fault is None:
                pause, self._overflowing = _FIRST_PAUSE, False
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._hurry.wait()
                pause = min(pause * 2, _LONGEST_PAUSE)

    async def _send(self, batch: dict[Key, bytes]) -> str | None:
        began = time.monotonic()
        try:
            async with asyncio.timeout(_SEND_SECONDS):
                faults = await self._transport.publish(list(batch.values()))
        except Refusal as refusal:
            if len(batch) > 1:  # one bad event must not take the others with it
                items, half = list(batch.items()), len(batch) // 2
                return await self._send(dict(items[:half])) or await self._send(dict(items[half:]))
            faults = [refusal.detail]
        except Exception as error:
            return str(error) or repr(error)
        if (now := time.monotonic()) - began >= _SLOW_SECONDS:
            self._wary_until = now + _WARY_SECONDS
        self._on_attempt(None)  # for each part of a batch, which may be slow under a rate limit
        for fault in faults:
            self.note_refusal(fault)
        for key in batch:
            self._remove(key)
        return None

    def note_refusal(self, detail: str) -> None:
        self.refused += 1
        log.warning("habitus refused an event: %s", detail)

    def _batch(self) -> dict[Key, bytes]:
        batch: dict[Key, bytes] = {}
        size = 0
        for key, raw in self._waiting.items():
            size += len(raw)
            if batch and (len(batch) == _BATCH_EVENTS or size > _BATCH_BYTES):
                break
            batch[key] = raw
        return batch

    def _remove(self, key: Key) -> None:
        self._bytes -= len(self._waiting.pop(key, b""))
