"""Calls to Redis, of which none waits long for one that has gone silent."""

import asyncio
import time
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from redis.exceptions import RedisError
from redis.exceptions import TimeoutError as RedisTimeout

from habitus.schemas.errors import Unavailable
from habitus.storage.redis.connection import PROBE, connect, fault_of

# Silence is counted in ticks, so that a pause of this process is not taken for one of Redis.
_TICK_SECONDS, _SILENT_TICKS = 0.025, 10


class Link:
    """`silent` is set from when calls have been out for a quarter of a second with no answer to
    any, until one ends other than by its time-out. Meanwhile a probe is always out.

    A Redis that has restarted or failed over is on another socket. So `connected_at` is when one
    was last opened, and `broken_at` when one was last found lost. Both are by `time.monotonic`.
    """

    def __init__(self, url: str) -> None:
        self.redis = connect(url, on_connect=self._note_connection)
        self.silent = asyncio.Event()
        self.connected_at = self.broken_at = 0.0
        self._used: WeakSet[Any] = WeakSet()
        self._out: dict[asyncio.Timeout, bool] = {}  # with whether it is patient
        self._ticks = 0
        self._timer: asyncio.TimerHandle | None = None
        self._probing: asyncio.Task[None] | None = None

    async def call(self, *command: Any, patient: bool = False) -> Any:
        """Unless it is `patient`, it ends as soon as Redis is silent. Raises `Unavailable`."""
        if self.silent.is_set() and not patient:
            raise Unavailable("Redis: did not answer a moment ago")
        limit = asyncio.timeout(None)
        try:
            async with limit:
                self._out[limit] = patient
                self._timer = self._timer or self._next_tick()
                answer = await self.redis.execute_command(*command)
        except (RedisError, OSError) as error:
            self.broken_at = time.monotonic()
            if not isinstance(error, RedisTimeout | TimeoutError):
                self._note_answer()
            raise fault_of(error) from None
        finally:
            del self._out[limit]
        self._note_answer()
        return answer

    async def close(self) -> None:
        for pending in filter(None, (self._timer, self._probing)):
            pending.cancel()
        await self.redis.aclose()

    def _note_connection(self, connection: Any) -> None:
        self.connected_at = time.monotonic()
        if connection in self._used:
            self.broken_at = self.connected_at
        self._used.add(connection)

    def _note_answer(self) -> None:
        self._ticks = 0
        self.silent.clear()

    def _next_tick(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._ticks = self._ticks + 1 if self._out else 0
        self._timer = self._next_tick() if self._out else None
        if self._ticks >= _SILENT_TICKS and not self.silent.is_set():
            self.silent.set()
            for limit, patient in self._out.items():
                if not (patient or limit.expired()):
                    limit.reschedule(0)
            if self._probing is None or self._probing.done():
                self._probing = asyncio.create_task(self._probe())

    async def _probe(self) -> None:
        while self.silent.is_set():
            with suppress(Unavailable):
                await self.call(*PROBE, patient=True)
