"""The keys that this server has met, and each tenant's limits, kept in step with the store.

A key is looked up the first time that it is shown, together with the others that are waiting. After
that one query a second, for all of them together, finds those that have been revoked.
"""

import asyncio
import hmac
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import structlog

from habitus.api.access.floods import PAUSE_SECONDS, Lookups, WrongKeys
from habitus.schemas.access import AccessSettings
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.service.access import keys
from habitus.service.access.keys import Key
from habitus.service.access.limits import Limits, Override, read_overrides
from habitus.service.backend import Database

log = structlog.get_logger()
T = TypeVar("T")
_REFRESH_SECONDS, _PATIENCE_SECONDS = 1, 5
_MOST_HELD = 20_000
_SILENT = "Postgres: no answer"
CONNECTIONS = 3  # for the refresh, for keys and for sessions


class Keyring:
    def __init__(
        self,
        database: Database,
        settings: AccessSettings,
        *,
        may_open: bool,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self.database, self.settings, self._now = database, settings, now
        # Once it is true it stays true, whatever happens to the table.
        self.locked = not may_open
        self._held: dict[str, Key] = {}
        self._limits: dict[str, Limits] = {}
        self._default_limits = Override().over(settings)
        self._checked_at: float | None = None
        self._fault: str | None = None
        self._refreshing: asyncio.Task[None] | None = None
        self._wrong = WrongKeys(settings.wrong_key_rate, now)
        self._keys = Lookups(
            lambda ids: self._in_time(keys.find_keys(database, ids)), self._wrong.is_flood
        )
        self._sessions = Lookups(
            lambda ids: self._in_time(keys.keys_of_sessions(database, ids)), self._wrong.is_flood
        )

    def limits(self, tenant: str) -> Limits:
        return self._limits.get(tenant, self._default_limits)

    async def is_open(self) -> bool:
        """Whether there are no keys. That is never assumed before the store has said so."""
        if self._checked_at is None and not self.locked:
            await self._catch_up()
        return not self.locked

    async def verify(self, secret: str) -> Key:
        """Raises `Unauthenticated` or `Flooded`, or `Unavailable` if it cannot tell."""
        key = None
        if (key_id := keys.id_in(secret)) is not None:
            held = self._held.get(key_id)
            # Metrics are how an outage is noticed, and hold no tenant's data.
            if not (self._within_grace() or (held and held.scope == "metrics")):
                await self._catch_up()
            key = self._held.get(key_id) or await self._look_up(key_id)
        if key is None or not hmac.compare_digest(key.digest, keys.digest(secret)):
            raise self._wrong.refusal("this is not a key of this installation")
        if (status := key.status) != "active":
            raise self._wrong.refusal(f"this key is {status}")
        return key

    async def key_of_session(self, token: str) -> Key:
        """Asked anew each time, so that signing out holds on every server at once."""
        key = await self._ask(self._sessions, keys.digest(token).hex())
        if key is None or key.status != "active":
            raise self._wrong.refusal("the session has ended: sign in again")
        return key

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.wait([self._refresh_once()])
            await asyncio.sleep(_REFRESH_SECONDS)

    async def refresh(self) -> None:
        began, held = self._now(), list(self._held.values())
        try:
            any_key, withdrawn = await self._in_time(keys.standing(self.database, held))
            self.locked |= any_key
            for key_id in withdrawn:
                self._held.pop(key_id, None)
            overrides = await self._in_time(read_overrides(self.database))
        except HabitusError as error:
            if self._fault is None:
                log.warning("keys cannot be checked", cause=str(error))
            self._fault = str(error)
            await asyncio.sleep(PAUSE_SECONDS)  # or each request of a flood would try anew
        else:
            self._limits = {tenant: own.over(self.settings) for tenant, own in overrides.items()}
            self._checked_at, self._fault = began, None

    def _within_grace(self) -> bool:
        checked_at, grace = self._checked_at, self.settings.key_grace_seconds
        return checked_at is not None and self._now() - checked_at <= grace

    def _refresh_once(self) -> asyncio.Task[None]:
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self.refresh())
        return self._refreshing

    async def _catch_up(self) -> None:
        await asyncio.wait([self._refresh_once()], timeout=_PATIENCE_SECONDS)
        if not self._within_grace():
            raise Unavailable(f"keys cannot be checked: {self._fault or _SILENT}")

    async def _look_up(self, key_id: str) -> Key | None:
        key = await self._ask(self._keys, key_id)
        if key is not None:
            self.locked = True
            if key.revoked_at is None:
                if len(self._held) >= _MOST_HELD:
                    del self._held[next(iter(self._held))]
                self._held[key_id] = key
        return key

    async def _ask(self, lookups: Lookups[Key], name: str) -> Key | None:
        try:
            async with asyncio.timeout(2 * _PATIENCE_SECONDS):
                return await lookups.find(name)
        except (TimeoutError, HabitusError) as error:
            raise Unavailable(f"keys cannot be checked: {str(error) or _SILENT}") from None

    async def _in_time(self, query: Coroutine[Any, Any, T]) -> T:
        """Cancelling a query waits for Postgres too, so a silent connection is dropped instead."""
        task = asyncio.create_task(query)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([task], timeout=_PATIENCE_SECONDS)
        if task.done():
            return task.result()
        task.cancel()
        await self.database.close()
        raise Unavailable(_SILENT)
