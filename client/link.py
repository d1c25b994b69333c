"""The line to habitus: a deadline, a breaker and a buffer. An outage is a value, not an error."""

import asyncio
import logging
import time
from enum import Enum, auto

from habitus.client.breaker import Breaker
from habitus.client.needs import Needs
from habitus.client.outbox import Outbox
from habitus.client.settings import ClientSettings
from habitus.client.transport import Transport, encode
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import RuleCommand

log = logging.getLogger("habitus.client")
_NEEDS_SECONDS, _MOST_NEEDS = 10, 4096


class Silence(Enum):
    """Why there is no command."""

    AWAY = auto()
    REFUSED = auto()
    NOT_YET = auto()


class Link:
    """All of it runs on one loop, so none of it needs a lock."""

    def __init__(self, settings: ClientSettings, transport: Transport) -> None:
        self._settings, self._transport = settings, transport
        self.outbox = Outbox(transport, settings.buffer_events, settings.buffer_bytes)
        self.breaker = Breaker(settings.breaker_failures, settings.breaker_seconds)
        self._needs: dict[tuple[str, str], tuple[float, Needs]] = {}

    async def decide(self, event: Json, seconds: float) -> RuleCommand | Silence:
        """An event that gets no answer is buffered. If it did arrive, its repeat is ignored."""
        if self.breaker.allows():
            try:
                async with asyncio.timeout(seconds):
                    await self.outbox.catch_up()
                    await self._refresh_needs(event)
                    answer = await self._transport.decide(encode(self._cut(event)))
                command = RuleCommand.model_validate(answer)
            except Refusal as refusal:
                self.outbox.note_refusal(refusal.detail)
                return Silence.REFUSED
            except Exception as error:
                self.breaker.failed(error)
            else:
                self.breaker.succeeded()
                return command
        self.publish(event)
        return Silence.AWAY

    async def command(self, event: Json, number: int, wait: float) -> RuleCommand | Silence:
        try:
            async with asyncio.timeout(wait + self._settings.deadline_seconds):
                await self.outbox.catch_up()
                answer = await self._transport.command(event, number, wait)
            return Silence.NOT_YET if answer is None else RuleCommand.model_validate(answer)
        except Refusal:
            return Silence.REFUSED
        except Exception as error:
            log.debug("no command for %s: %r", event["id"], error)
            return Silence.AWAY

    def publish(self, event: Json) -> None:
        self.outbox.add(self._cut(event))

    async def flush(self, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                await self.outbox.catch_up()
        except Exception:
            return False
        return True

    async def close(self) -> None:
        if not await self.flush(self._settings.deadline_seconds):
            log.warning("habitus is away, and %d events were never sent", len(self.outbox))
        await self._transport.close()

    def _cut(self, event: Json) -> Json:
        """Where the rules are not known, as little as possible is sent."""
        if (subject := self._subject(event)) is None:
            return event
        return self._needs.get(subject, (0, Needs()))[1].cut(event)

    async def _refresh_needs(self, event: Json) -> None:
        subject, now = self._subject(event), time.monotonic()
        if subject is None or now < self._needs.get(subject, (0, None))[0]:
            return
        needs = Needs.of(await self._transport.rules(*subject))
        self._needs.pop(subject, None)
        self._needs[subject] = now + _NEEDS_SECONDS, needs
        if len(self._needs) > _MOST_NEEDS:
            del self._needs[next(iter(self._needs))]

    def _subject(self, event: Json) -> tuple[str, str] | None:
        step = event.get("step")
        if self._settings.send == "all" or not isinstance(step, dict):
            return None
        plugin, action = step.get("plugin"), step.get("action")
        name = f"{plugin}_{action}" if plugin and action else str(step.get("id"))
        return str(event.get("user_id")), name
