"""The line to habitus: a deadline, a breaker and a buffer. An outage is a value, not an error."""

import asyncio
import logging
import time
from collections.abc import Callable
from enum import Enum, auto
from weakref import WeakSet

from habitus.client.copies import Copies, Follower, subject_of
from habitus.client.guidance import Guidance
from habitus.client.lookups import Lookups
from habitus.client.outbox import Encoded, Outbox
from habitus.client.projection import FieldProjection, step_name
from habitus.client.questions import CHOICES
from habitus.client.settings import ClientSettings
from habitus.client.transport import RuleSource, Transport, encode
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal, Unavailable
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.steps import StepCompleted

log = logging.getLogger("habitus.client")
_NEEDS_SECONDS, _MOST_NEEDS = 10, 4096
_QUIET_SECONDS = 60  # with no verdict missed, after which an outage is taken to be over
LATE = "no answer in time"
_OF_AN_OLDER_SERVER = "role_id: Field required"  # it does not know `guidance_only`
_RUN = "steps run without it, unless a rule holds them"
_HELD = 'steps whose rules are not known are held until it answers (without_rules="hold")'


class Breaker:
    """Only verdicts that did not come open it. Undelivered events count toward `is_away`."""

    def __init__(
        self,
        failures: int,
        seconds: float,
        now: Callable[[], float] = time.monotonic,
        *,
        meanwhile: str = _RUN,
    ) -> None:
        self._meanwhile = meanwhile
        self._limit, self._seconds, self._now = failures, seconds, now
        self._failures, self._undelivered, self._closed_from = 0, 0, 0.0
        self._has_warned = False
        self.cause = ""  # of the latest failure

    @property
    def is_open(self) -> bool:
        return self._failures >= self._limit

    @property
    def is_away(self) -> bool:
        return self._failures >= self._limit or self._undelivered >= self._limit

    @property
    def is_resting(self) -> bool:
        return self.is_open and self._now() < self._closed_from

    def allows(self) -> bool:
        """An open breaker lets one call through in each period, to find out."""
        if not self.is_open:
            return True
        if self._now() < self._closed_from:
            return False
        self._closed_from = self._now() + self._seconds
        return True

    def failed(self, error: Exception) -> None:
        self._warn(LATE if isinstance(error, TimeoutError) else str(error) or repr(error))
        self._failures += 1
        self._closed_from = self._now() + self._seconds

    def succeeded(self) -> None:
        self._say_back()
        self._failures = self._undelivered = 0

    def note_delivery(self, fault: str | None) -> None:
        if fault is not None:
            self._warn(fault)
            self._undelivered += 1
        elif not self._failures:
            self.succeeded()
        else:
            if self._undelivered or self._now() >= self._closed_from + _QUIET_SECONDS:
                self._say_back()
            self._undelivered = 0
            # Where all is decided locally, no call would find out. One more failure opens it again.
            if self.is_open and self._now() >= self._closed_from:
                self._failures = self._limit - 1

    def _warn(self, cause: str) -> None:
        self.cause = cause
        if not self._has_warned:
            log.warning("habitus is away (%s); %s", cause, self._meanwhile)
        self._has_warned = True

    def _say_back(self) -> None:
        if self._has_warned:
            log.info("habitus is back")
        self._has_warned = False


class Silence(Enum):
    """Why there is no command."""

    AWAY = auto()
    REFUSED = auto()
    NOT_YET = auto()


class Link:
    """Its coroutines all run on one loop, so nothing needs a lock."""

    def __init__(self, settings: ClientSettings, transport: Transport, copies: Copies) -> None:
        self._settings, self._transport, self._copies = settings, transport, copies
        limits = settings.breaker_failures, settings.breaker_seconds
        meanwhile = _HELD if settings.without_rules == "hold" else _RUN
        self.breaker = breaker = Breaker(*limits, meanwhile=meanwhile)
        # Guidance that is slow must not make steps run without their verdicts.
        self._guidance_breaker = Breaker(*limits, meanwhile="runs get no guidance")
        self._lacks_guidance = False
        self.outbox = Outbox(
            transport, settings.buffer_events, settings.buffer_bytes, breaker.note_delivery
        )
        self._follower: Follower | None = None
        if settings.local_decisions and isinstance(transport, RuleSource):
            seconds = settings.deadline_seconds
            self._follower = Follower(copies, transport, seconds, lambda: breaker.is_away)
        self._lookups = Lookups(settings, transport, copies)
        self._needs: dict[tuple[str, str], tuple[float, FieldProjection]] = {}
        self._deciding: WeakSet[asyncio.Task[RuleCommand | Silence]] = WeakSet()

    async def decide_step(
        self, event: Json, seconds: float, if_away: Callable[[], bytes | None]
    ) -> RuleCommand | Silence:
        """As `decide`, and from then on the user's rules are followed.

        `if_away` gives what is to be buffered, by all that could be learned of those rules.

        An answer shows that the key may act for this user, so no poll is refused because of them.
        One that the stream gave shows too that what was published before has been applied.
        """
        until, copies = time.monotonic() + seconds, self._copies
        user_id, role_id = subject = subject_of(event)
        change = copies.changes.get(user_id) if self._follower is not None else None
        answer = await self._ask(event, seconds, in_order=change is not None)
        if not isinstance(answer, RuleCommand):
            try:
                if event["type"] != StepCompleted.TYPE and self._is_unfollowed(event):
                    await self._lookups.fetch(subject, seconds, self._settings.deadline_seconds)
                    if self._follower is not None and user_id in copies.held:
                        await self._follower.follow(user_id, True, 0)
            finally:
                if answer is Silence.AWAY:
                    raw = if_away()
                    self.outbox.add(Encoded.of(event, raw) if raw else self.encoded(event))
        else:
            is_due = self._settings.local_decisions and copies.want(user_id, role_id)
            if change is not None:
                is_due |= copies.note_applied(user_id, change)
            if self._follower is not None:
                await self._follower.follow(user_id, is_due, until - time.monotonic())
            version = (answer.model_extra or {}).get("shared_version")
            if version and self._is_unfollowed(event):
                await self._lookups.keep_up(subject, version, until - time.monotonic())
        return answer

    async def decide(self, event: Json, seconds: float) -> RuleCommand | Silence:
        """An event that gets no answer is buffered. If it did arrive, its repeat is ignored."""
        if (answer := await self._ask(event, seconds)) is Silence.AWAY:
            self.outbox.add(self.encoded(event))
        return answer

    async def _ask(
        self, event: Json, seconds: float, *, in_order: bool = False
    ) -> RuleCommand | Silence:
        if (task := asyncio.current_task()) is not None:
            self._deciding.add(task)
        if self.breaker.allows():
            try:
                async with asyncio.timeout(seconds):
                    await self.outbox.catch_up()
                    await self._refresh_needs(event)
                    raw = encode(self._cut(event))
                    answer = await self._transport.decide(raw, in_order=in_order)
                command = _command_for(event, answer)
            except Refusal as refusal:
                self.outbox.note_refusal(refusal.detail)
                return Silence.REFUSED
            except Exception as error:
                self.breaker.failed(error)
            else:
                self.breaker.succeeded()
                return command
        return Silence.AWAY

    async def command(self, event: Json, number: int, wait: float) -> RuleCommand | Silence:
        try:
            async with asyncio.timeout(wait + self._settings.deadline_seconds):
                await self.outbox.catch_up()
                answer = await self._transport.command(event, number, wait)
            if answer is None:
                return Silence.NOT_YET
            command = _command_for(event, answer)
        except Refusal:
            return Silence.REFUSED
        except Exception as error:
            log.debug("no command for %s: %r", event["id"], error)
            return Silence.AWAY
        if number == 1:  # the verdict that was missed, so this step's ending may ask again
            self.breaker.succeeded()
        return command

    async def questions(self, user_id: str, seconds: float) -> list[Json] | None:
        """Those that are open. None if habitus does not say."""
        try:
            async with asyncio.timeout(seconds):
                return await self._transport.questions(user_id)
        except Exception as error:
            log.debug("the questions of %s were not fetched: %r", user_id, error)
            return None

    async def guidance(self, event: Json, seconds: float) -> Guidance:
        """It follows all that is buffered. With no answer, its attributes are buffered too."""
        if not self.breaker.is_resting and self._guidance_breaker.allows():
            try:
                async with asyncio.timeout(seconds):
                    await self.outbox.catch_up()
                    given = Guidance.of(await self._transport.check_out(event), event["uow_id"])
            except Refusal as refusal:
                self._note_no_guidance(refusal.detail)
                return Guidance()
            except Exception as error:
                self._guidance_breaker.failed(error)
            else:
                self._guidance_breaker.succeeded()
                return given
        if event.get("attributes"):
            self.outbox.add(self.encoded(event))
        return Guidance()

    def _note_no_guidance(self, detail: str) -> None:
        if detail != _OF_AN_OLDER_SERVER:
            self.outbox.note_refusal(detail)
        elif not self._lacks_guidance:
            self._lacks_guidance = True
            log.warning("the server is of an earlier version, and gives no guidance")

    def encoded(self, event: Json) -> Encoded:
        """For any thread."""
        return Encoded.of(self._cut(event))

    async def flush(self, seconds: float, *, is_routine: bool = False) -> bool:
        """A routine one that runs out of time is a sign of an outage."""
        try:
            async with asyncio.timeout(seconds):
                await self.outbox.catch_up()
        except TimeoutError:
            if seconds > 0 and is_routine:
                self.breaker.note_delivery(LATE)
            return False
        except Exception:
            return False
        return True

    async def close(self) -> None:
        """Verdicts that are on their way are waited for, within the same deadline."""
        until = time.monotonic() + self._settings.deadline_seconds
        if deciding := set(self._deciding):
            await asyncio.wait(deciding)
        if not await self.flush(until - time.monotonic()):
            log.warning("habitus is away, and %d events were never sent", len(self.outbox))
        if self._follower is not None:
            await self._follower.stop()
        await self._transport.close()

    def _is_unfollowed(self, event: Json) -> bool:
        if "tenant" in event:  # the copies are of one tenant
            return False
        return self._follower is None or not self._copies.covering(*subject_of(event))

    def _cut(self, event: Json) -> Json:
        """Where the rules are not known, as little as possible is sent."""
        if (subject := self._subject(event)) is None:
            return event
        needs = self._needs.get(subject, (0, FieldProjection()))[1]
        if (shared := self._copies.shared_for(subject_of(event)[1])) and shared.shared_rules:
            from habitus.client.deciding import needs_of

            needs |= needs_of(shared, event)
        return needs.cut(event)

    async def _refresh_needs(self, event: Json) -> None:
        subject, now = self._subject(event), time.monotonic()
        if subject is not None and self._is_unfollowed(event):  # for the shared rules' fields
            await self._lookups.fetch(subject_of(event), _NEEDS_SECONDS, _NEEDS_SECONDS)
        if subject is None or now < self._needs.get(subject, (0, None))[0]:
            return
        needs = FieldProjection.of(await self._transport.rules(*subject))
        self._needs.pop(subject, None)
        self._needs[subject] = now + _NEEDS_SECONDS, needs
        if len(self._needs) > _MOST_NEEDS:
            del self._needs[next(iter(self._needs))]

    def _subject(self, event: Json) -> tuple[str, str] | None:
        step = event.get("step")
        if self._settings.send == "all" or not isinstance(step, dict):
            return None
        return str(event.get("user_id")), step_name(step)


def _command_for(event: Json, answer: Json) -> RuleCommand:
    """Raises for one that cannot be acted on, such as another event's from a proxy's cache."""
    command = RuleCommand.model_validate(answer)
    verdict, params = command.verdict, command.params
    if command.event_id != str(event["id"]):
        raise Unavailable("the answer is another event's")
    if (verdict == "use_cached" and "output" not in params) or (
        verdict == "ask" and not ("request_id" in params and params.get("kind") in CHOICES)
    ):
        raise Unavailable(f"the verdict {verdict} lacks its params")
    return command
