"""Waiting for users' rules to change. A wait holds no connection to the store, and costs nothing
until something that it is about has been written: one task listens for all of them."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

from habitus.memory.rules.copies import tags
from habitus.schemas.copies import Wanted
from habitus.schemas.errors import HabitusError
from habitus.schemas.ids import derive
from habitus.service.backend import Backend

_USERS_A_READ = 500


@dataclass(eq=False)
class _Wait:
    tenant: str
    wanted: Sequence[Wanted]
    over: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def subjects(self) -> set[str]:
        return {derive(self.tenant), *(derive(self.tenant, one.user_id) for one in self.wanted)}


class RuleFeed:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waits: defaultdict[str, set[_Wait]] = defaultdict(set)  # by subject
        self._listener: asyncio.Task[None] | None = None
        self._is_closed = False

    async def until_changed(
        self,
        tenant: str,
        wanted: Sequence[Wanted],
        seconds: float,
        until_gone: Callable[[], Awaitable[object]],
    ) -> bool:
        """False if the time has passed, or the caller has gone, and no tag is out of date.

        True if one may be. That is also the answer when the store fails: a read then says why.
        """
        if self._is_closed:
            return True
        wait = _Wait(tenant, wanted)
        for subject in (subjects := wait.subjects):
            self._waits[subject].add(wait)
        if self._listener is None or self._listener.done():
            self._listener = asyncio.create_task(self._listen())
        ends = [asyncio.ensure_future(wait.over.wait()), asyncio.ensure_future(until_gone())]
        try:
            await self._look(tenant, [wait])  # only now, so that no change falls in between
            await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            return wait.over.is_set()
        finally:
            for end in ends:
                end.cancel()
            for subject in subjects:
                self._waits[subject].discard(wait)
                if not self._waits[subject]:
                    del self._waits[subject]

    def close(self) -> None:
        """Ends every wait, or a server that is stopping would sit them out."""
        self._is_closed = True
        if self._listener is not None:
            self._listener.cancel()

    async def _listen(self) -> None:
        try:
            async with aclosing(self._backend.rule_changes()) as changes:
                async for subjects in changes:
                    touched = self._waits if subjects is None else subjects & self._waits.keys()
                    by_tenant: defaultdict[str, list[_Wait]] = defaultdict(list)
                    for wait in {wait for subject in touched for wait in self._waits[subject]}:
                        by_tenant[wait.tenant].append(wait)
                    for tenant, waits in by_tenant.items():
                        await self._look(tenant, waits)
                    if not self._waits:
                        return
        except HabitusError:
            pass
        finally:
            for waits_of_one in self._waits.values():
                for wait in waits_of_one:
                    wait.over.set()

    async def _look(self, tenant: str, waits: list[_Wait]) -> None:
        held = [(wait, one) for wait in waits for one in wait.wanted]
        timeline = await self._backend.timeline({one.user_id for _, one in held})
        for start in range(0, len(held), _USERS_A_READ):
            some = held[start : start + _USERS_A_READ]
            query = partial(tags, wanted=[one for _, one in some], timeline=timeline)
            now = await self._backend.store.read(tenant, query)
            for (wait, one), tag in zip(some, now, strict=True):
                if tag != one.tag:
                    wait.over.set()
