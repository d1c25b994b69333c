"""Commands as they are published. One task listens for all of a process's waiting steps."""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, field

import msgspec

from habitus.engine.records import LogRecord
from habitus.schemas.errors import HabitusError

Follow = Callable[[], AsyncGenerator[Sequence[LogRecord], None]]
_BYTES_KEPT = 4 * 1024 * 1024
_RETRY_SECONDS = 1


class _Head(msgspec.Struct, gc=False):
    id: str
    verdict: str


_decode_head = msgspec.json.Decoder(_Head).decode


@dataclass(eq=False, slots=True)
class Wait:
    """It is `woken` by its command, and when the feed may have missed that."""

    record: LogRecord | None = None
    woken: asyncio.Event = field(default_factory=asyncio.Event)

    async def sleep(self, seconds: float) -> None:
        if self.record is None:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.woken.wait()
        self.woken.clear()


class CommandFeed:
    """It listens while a step waits, and for `linger_seconds` more. It keeps the latest commands,
    since one may come before its step has asked for it."""

    def __init__(self, follow: Follow, linger_seconds: float) -> None:
        self.is_listening = False
        self._follow, self._linger_seconds = follow, linger_seconds
        self._waits: defaultdict[str, set[Wait]] = defaultdict(set)  # by the command's id
        self._latest: OrderedDict[str, tuple[str, LogRecord]] = OrderedDict()  # with the verdict
        self._size, self._needed_until = 0, 0.0
        self._listener: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._waits)

    def verdict_of(self, command_id: str) -> str | None:
        """If it knows the command, it has also seen all of that user's since."""
        return self._latest.get(command_id, (None,))[0]

    @contextmanager
    def awaiting(self, command_id: str, *, listen: bool) -> Iterator[Wait]:
        wait = Wait(self._latest.get(command_id, (None, None))[1])
        self._waits[command_id].add(wait)
        if listen and (self._listener is None or self._listener.done()):
            self._listener = asyncio.create_task(self._listen())
        try:
            yield wait
        finally:
            self._needed_until = time.monotonic() + self._linger_seconds
            self._waits[command_id].discard(wait)
            if not self._waits[command_id]:
                del self._waits[command_id]

    async def close(self) -> None:
        if self._listener is not None:
            self._listener.cancel()
            await asyncio.wait([self._listener])
            self._listener = None

    @property
    def _is_needed(self) -> bool:
        return bool(self._waits) or time.monotonic() < self._needed_until

    async def _listen(self) -> None:
        while self._is_needed:
            try:
                await self._read()
            except HabitusError:  # meanwhile each step's own looks find its command, or say why not
                await asyncio.sleep(_RETRY_SECONDS)

    async def _read(self) -> None:
        async with aclosing(self._follow()) as pages:
            await anext(pages)
            try:
                self.is_listening = True
                for waits in self._waits.values():
                    for wait in waits:
                        wait.woken.set()
                while self._is_needed:
                    for record in await anext(pages):
                        self._take(record)
            finally:
                self.is_listening, self._latest, self._size = False, OrderedDict(), 0

    def _take(self, record: LogRecord) -> None:
        try:
            head = _decode_head(record.value or b"")
        except (ValueError, RecursionError):
            return  # habitus did not write it
        for wait in self._waits.get(head.id, ()):
            wait.record = record
            wait.woken.set()
        if head.id not in self._latest:
            self._latest[head.id] = head.verdict, record
            self._size += len(record.value)
        while self._size > _BYTES_KEPT:
            self._size -= len(self._latest.popitem(last=False)[1][1].value)
