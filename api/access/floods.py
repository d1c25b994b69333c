"""Bounding what wrong keys cost, without asking who sends them.

Behind a proxy every caller has one address, and a key that was made a moment ago looks like a wrong
one. So no key is turned away unchecked: the checks are made cheap, and only a wrong key gets 429.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, TypeVar

from habitus.api.access.rates import Rates, Throttled
from habitus.api.metrics import wrong_keys
from habitus.schemas.access import Unauthenticated
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.service.access.limits import Limits

T = TypeVar("T")
PAUSE_SECONDS = 0.1  # between two queries, in a flood
_BURST_SECONDS, _CALM_SECONDS = 10, 1


class Flooded(Throttled):
    def __init__(self, fault: str) -> None:
        HabitusError.__init__(self, f"{fault}, and this server gets too many wrong keys")
        self.retry_after = _CALM_SECONDS


class WrongKeys:
    """One allowance for the whole server, so that a flood leaves nothing behind in memory."""

    def __init__(self, rate: float, now: Callable[[], float] = time.monotonic) -> None:
        self._limits, self._rates = Limits(rate, round(rate * _BURST_SECONDS), 0), Rates(now)
        self._now, self._calm_at = now, -math.inf

    def is_flood(self) -> bool:
        return self._now() < self._calm_at

    def refusal(self, fault: str) -> HabitusError:
        """Count one, and give the error to raise for it."""
        try:
            self._rates.spend("", self._limits)
        except Throttled:
            self._calm_at = self._now() + _CALM_SECONDS
            wrong_keys["throttled"].inc()
            return Flooded(fault)
        wrong_keys["refused"].inc()
        return Unauthenticated(fault)


class Lookups(Generic[T]):
    """One query at a time, for all that was asked before it began.

    It holds a name only while a request waits for it.
    """

    def __init__(
        self,
        query: Callable[[list[str]], Awaitable[Mapping[str, T]]],
        is_flood: Callable[[], bool],
    ) -> None:
        self._query, self._is_flood = query, is_flood
        self._waiting: dict[asyncio.Future[T | None], str] = {}
        self._task: asyncio.Task[None] | None = None

    async def find(self, name: str) -> T | None:
        answer: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        self._waiting[answer] = name
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        try:
            return await answer
        finally:
            self._waiting.pop(answer, None)

    async def _run(self) -> None:
        while self._waiting:
            asked, self._waiting = self._waiting, {}
            if not await self._answer(asked) or self._is_flood():
                await asyncio.sleep(PAUSE_SECONDS)

    async def _answer(self, asked: dict[asyncio.Future[T | None], str]) -> bool:
        """Whether the query succeeded."""
        try:
            found = await self._query(sorted({*asked.values()}))
        except Exception as error:
            for answer in asked:
                if not answer.done():  # its request may have gone
                    is_outage = isinstance(error, HabitusError)
                    answer.set_exception(Unavailable(str(error)) if is_outage else error)
            return False
        for answer, name in asked.items():
            if not answer.done():
                answer.set_result(found.get(name))
        return True
