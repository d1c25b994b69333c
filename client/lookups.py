"""Single requests for the rules of a step whose copy no poll keeps current.

A server gives copies while its workers are down, so even a first step can learn what holds it.
"""

import asyncio
import logging
import time

from habitus.client.copies import Copies
from habitus.client.settings import ClientSettings
from habitus.client.transport import Transport

log = logging.getLogger("habitus.client")
_MOST_KEPT = 4096
Subject = tuple[str, str | None]  # a user and a role


class Lookups:
    """Used on the link's loop alone. It rests as the breaker does, but by its own failures."""

    def __init__(self, settings: ClientSettings, transport: Transport, copies: Copies) -> None:
        self._settings, self._transport, self._copies = settings, transport, copies
        self._latest: dict[Subject, tuple[float, asyncio.Task[bool]]] = {}
        self._versions: dict[str | None, object] = {}  # of the shared rules, by role
        self._failures, self._resting_until = 0, 0.0

    async def fetch(self, subject: Subject, seconds: float, max_age: float) -> bool:
        """Unless that was begun in the last `max_age` seconds. False if none came in `seconds`."""
        now = time.monotonic()
        began, task = self._latest.get(subject, (0, None))
        if task is None or (task.done() and (now - began >= max_age or not task.result())):
            if now < self._resting_until:
                return False
            if len(self._latest) >= _MOST_KEPT:
                self._latest = {key: one for key, one in self._latest.items() if not one[1].done()}
            task = asyncio.create_task(self._fetch(*subject))
            self._latest[subject] = now, task
        await asyncio.wait([task], timeout=seconds)
        return task.done() and task.result()

    async def keep_up(self, subject: Subject, version: object, seconds: float) -> None:
        """`version` is that of the shared rules, as a command has just named it."""
        is_new = version is not None and version != self._versions.get(subject[1])
        if is_new and await self.fetch(subject, seconds, 0):
            if len(self._versions) >= _MOST_KEPT:
                self._versions.clear()
            self._versions[subject[1]] = version

    async def _fetch(self, user_id: str, role_id: str | None) -> bool:
        settings = self._settings
        wanted = {"user_id": user_id, "role_ids": () if role_id is None else (role_id,), "tag": ""}
        try:
            async with asyncio.timeout(settings.deadline_seconds):
                answer = await self._transport.copy(wanted)
            self._copies.take_one(wanted, answer, keep=settings.local_decisions)
        except Exception as error:
            log.debug("the rules of %s were not fetched: %r", user_id, error)
            self._failures += 1
            if self._failures >= settings.breaker_failures:
                self._resting_until = time.monotonic() + settings.breaker_seconds
            return False
        self._failures = 0
        return True
