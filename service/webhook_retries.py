"""Sending kept deliveries again, from one process at a time.

A line is sent in order. A delivery that keeps being refused is set aside, and those behind it go
on. But the oldest is tried just before them, so that a mended receiver gets the line in order.
"""

import asyncio
import time
import uuid
from contextlib import suppress

import structlog

from habitus.engine.metrics import tally
from habitus.schemas.clock import wall_clock
from habitus.schemas.errors import Unavailable
from habitus.schemas.times import DAY
from habitus.service.backend import Store
from habitus.service.tasks import all_to_end, first_to_end
from habitus.service.webhook_attempts import Attempts
from habitus.service.webhook_kept import Delivery, whole_body
from habitus.service.webhook_settings import WebhookSettings

log = structlog.get_logger()
_LINES_AT_ONCE = 8
_SENT_A_TURN = 50  # of one line, before the others have theirs
_POLL_SECONDS, _EXPIRY_SECONDS = 0.5, 600
_LEASE_MS, _RENEW_SECONDS = 15_000, 4
_EXPIRED_AT_ONCE = 1000


class Retries:
    def __init__(self, store: Store, attempts: Attempts, settings: WebhookSettings) -> None:
        self._store, self._query = store, store.database.query
        self._attempts, self._settings, self._name = attempts, settings, uuid.uuid4().hex

    async def run(self) -> None:
        """Until cancelled."""
        expire_at = 0.0
        while True:
            if time.monotonic() >= expire_at:
                await self.expire()
                expire_at = time.monotonic() + _EXPIRY_SECONDS
            await self.send_due()
            await asyncio.sleep(min(_POLL_SECONDS, self._settings.webhook_max_backoff_seconds))

    async def expire(self) -> None:
        before = wall_clock() - round(self._settings.webhook_keep_days * DAY)
        while gone := await self._query("expire_deliveries", before, _EXPIRED_AT_ONCE):
            tally["webhook_dropped expired"] += len(gone)
            log.error("gave up kept notifications for their age", count=len(gone))

    async def send_due(self) -> None:
        """Until nothing is due. The lease is held only meanwhile, so an idle process has none."""
        if not (await self._due(False) or await self._due(True)):
            return
        try:
            if await self._lease():
                await first_to_end(self._rounds(), self._renew())
        finally:
            with suppress(Unavailable):
                await asyncio.shield(self._query("release_sender", self._name))

    async def _lease(self) -> bool:
        now = wall_clock()
        return bool(await self._query("lease_sender", self._name, now, now + _LEASE_MS))

    async def _renew(self) -> None:
        """Returns if another process has taken over."""
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            if not await self._lease():
                return

    async def _due(self, is_refused: bool) -> list[tuple[str, int]]:
        most = 1 if self._attempts.kept.is_on else _LINES_AT_ONCE
        return await self._query("due_lines", is_refused, wall_clock(), most)

    async def _rounds(self) -> None:
        """Lines that have only waited take turns with those that were refused."""
        found = True
        while found:
            found = False
            for is_refused in (False, True):
                lines = await self._due(is_refused)
                await all_to_end(self._serve(*line) for line in lines)
                await asyncio.sleep(self._attempts.kept.seconds_left)
                found = found or bool(lines)

    async def _serve(self, line: str, version: int) -> None:
        has_more = await self._take_turn(line)
        heads = [head for head in await self._heads(line) if head]
        if not heads:
            await self._query("end_line", line, version)
            return
        now, is_refused = wall_clock(), any(head.attempts for head in heads)
        due_at = now if has_more else max(now, min(head.due_at for head in heads))
        await self._query("put_line_off", line, version, due_at, now, is_refused)

    async def _take_turn(self, line: str) -> bool:
        """Whether the turn ended with more to send."""
        if await self._send_while_taken("first_urged", line):
            return True
        began = wall_clock()
        aside, next_up = await self._heads(line)
        is_next_due = next_up is not None and next_up.due_at <= began
        is_aside_due = aside is not None and aside.due_at <= began
        # If the oldest draws a pause each time, trying it first would stop the line for ever.
        goes_first = not (aside and aside.not_before) if is_next_due else is_aside_due
        if goes_first and await self._send_while_taken("first_in_line", line, True, early=True):
            return True
        if is_next_due and await self._send_while_taken("first_in_line", line, False):
            return True
        return is_aside_due and await self._send_while_taken("longest_aside", line, began)

    async def _heads(self, line: str) -> list[Delivery | None]:
        """The oldest that is set aside, and the oldest that is not."""
        return [await self._pick("first_in_line", line, is_aside) for is_aside in (True, False)]

    async def _pick(self, query: str, *args: object) -> Delivery | None:
        rows = await self._query(query, *args)
        return Delivery(*rows[0]) if rows else None

    async def _send_while_taken(
        self, query: str, line: str, *args: object, early: bool = False
    ) -> bool:
        """Send what the query picks until one fails or must wait. True if the turn is used up."""
        for _ in range(_SENT_A_TURN):
            if (delivery := await self._pick(query, line, *args)) is None:
                return False
            ((paused_until, _),) = await self._query("webhook_holds", line)
            wait_until = delivery.not_before if early else delivery.due_at
            if max(paused_until or 0, wait_until) > wall_clock() or not await self._send(delivery):
                return False
        return True

    async def _send(self, delivery: Delivery) -> bool:
        """Whether it is done with."""
        if (body := await whole_body(self._store, delivery)) is None:
            tally["webhook_dropped closed"] += 1
        elif failed := await self._attempts.make(delivery, body, self._attempts.kept):
            await self._query("note_refusal", failed.tenant, failed.id, *failed.last_attempt)
            return False
        await self._query("drop_delivery", delivery.tenant, delivery.id)
        return True
