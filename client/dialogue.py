"""A step's events and their commands, through any `ask` and `wait`, up to a last verdict."""

import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from habitus.client.calls import AGAIN, Call, Progress
from habitus.client.copies import subject_of
from habitus.client.errors import Rejected, Stopped, Unanswered
from habitus.client.known_rules import (
    APPROVAL,
    AWAY,
    ENFORCED,
    KnownRules,
    awaiting_approval,
    is_a_start,
    needs_approval,
    ruled,
)
from habitus.client.link import Silence
from habitus.client.nesting import Nest
from habitus.client.questions import Answer, Question
from habitus.client.replacing import HALTS
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.times import SECOND, parse_time

if TYPE_CHECKING:
    from habitus.client.deciding import Ruling

_POLL_SECONDS, _PAUSE_SECONDS = 20, 0.25
_SHARE_OF_TIME = 0.1  # of what the engine allows a step, one request may take this much
_HALTS = {"reject": "reject", "stop": "stop", "once": "stop", "skip": "skip_remaining"}
_LATE_SECONDS = 2  # a permit that is read later than this may be others' by now
_REFUSED = (
    "habitus refused the step's start, and a guard or an enforced rule lets it run only by "
    "habitus's word."
)
_NO_RULES = 'its rules are not known here (without_rules="hold")'


class Dialogue:
    def __init__(self, call: Call, nest: Nest) -> None:
        self._nest = nest
        self._call, self._pace, self._connection = call, call.pace, call.habitus.connection
        self._settings = self._connection.settings
        self._sending: Future[RuleCommand | Silence] | None = None
        self._holds_state = False  # habitus may keep something for it, such as a slot
        self._was_late = False
        self.rules = KnownRules(call)

    def event(self, event_type: str, about: Json, *, approval: bool = False, **fields: Any) -> Json:
        """`about` holds further fields of its `step`."""
        step, call = self._call.step, self._call
        named: Json = {"id": call.step_id, "plugin": step.plugin, "action": step.action}
        named |= {name: value for name, value in about.items() if value}
        if approval:
            named |= {"type": APPROVAL} | ({"bound_by": step.bound_by} if step.bound_by else {})
        return self._connection.stamped(
            {"type": event_type, **call.envelope, "step": named, **fields}
        )

    async def send(self, event: Json, attempt: int = 1) -> Progress:
        """`attempt` is the number as far as it is known here, for an event that names none."""
        return self._as_approved(await self._send(event, attempt))

    def expect_state(self) -> None:
        """For a step that an earlier passage began: habitus is to decide all its events."""
        self._holds_state = True

    async def look(self, now: Progress) -> Progress:
        """The next command if it has come, and else `now`."""
        following = await self._next(now, 0)
        return following if isinstance(following, Progress) else now

    async def _send(self, event: Json, attempt: int) -> Progress:
        connection = self._connection
        # The data is left out, since an engine may store what it is given here.
        sent = {name: value for name, value in event.items() if name not in ("data", "error")}
        ruling, is_current = self.rules.rule_on(event, attempt)
        if ruling is not None and not is_current and connection.link.breaker.is_away:
            is_current = connection.copies.covering(*subject_of(event)) is not None
        # An ending that frees a slot or fills a cache must be there before the step returns.
        self._holds_state |= ruling is None or not ruling.is_final
        if ruling is not None and is_current and not self._holds_state:
            connection.report(event, ruling.raw)
            if self._must_be_sent(event, ruling):
                await self._pace.result(connection.catch_up(self._deadline()))
            return ruled(sent, ruling)
        unaided = cache(partial(self.rules.without_habitus, event, sent, attempt))
        self._sending = connection.decide_step(event, self._deadline(), lambda: unaided()[1])
        answer = await self._pace.result(self._sending)
        if isinstance(answer, RuleCommand):
            self._holds_state |= is_a_start(event)
            # Behind a question about an empty field, a guard's may open at any moment.
            is_guarded = answer.verdict == "ask" and self.rules.is_guarded(event)
            return self._heard(sent, answer, 1, was_guarded=is_guarded)
        if answer is Silence.REFUSED:
            is_bound = self.rules.must_wait(event) or self.rules.is_guarded(event)
            return self._refused(sent, event) if is_bound else Progress(sent)
        return unaided()[0]

    def _refused(self, sent: Json | None, event: Json) -> Progress:
        lacking = f"habitus refused the step's start, and {_NO_RULES}. The log says why."
        return Progress(sent, "stop", reason=lacking if self.rules.lacks_rules(event) else _REFUSED)

    def _must_be_sent(self, event: Json, ruling: "Ruling") -> bool:
        if (link := self._connection.link).breaker.is_away:
            return False
        if is_a_start(event) and ruling.verdict == "proceed":
            return link.outbox.is_crowded
        return self._is_at_risk() or link.outbox.is_crowded

    def _is_at_risk(self) -> bool:
        call = self._call
        return call.hands_over or (not call.run_is_open_here and self._connection.may_vanish)

    async def see_off(self) -> None:
        """An ending that was only told may free a slot, and this process may be about to go."""
        if self._holds_state and not self._call.hands_over and self._is_at_risk():
            await self._pace.result(self._connection.catch_up(self._settings.deadline_seconds))

    def tell(self, event: Json) -> None:
        """With no wait for an answer, but not before the event that is still on its way."""
        if self._sending is None:
            self._connection.publish(event)
        else:
            self._sending.add_done_callback(lambda _: self._connection.publish(event))

    async def settle(
        self, now: Progress, data: Any, start_again: Callable[[], Awaitable[Progress]]
    ) -> Progress:
        """Afterwards the verdict is not `ask` or `wait`. It is None if habitus gave none.

        `start_again` gives the step's open start up, and sends another that asks nobody.
        """
        while now.event is not None:
            if (question := self._question(now, data)) is not None:
                answer = await self._call.ask(question) if self._call.can_ask(now) else None
                now = await self._call.once(partial(self._answered, now, question, answer, data))
            elif now.verdict == "wait":
                now = await self._call.once(partial(self._held, now, data))
            elif now.verdict == AGAIN:
                now = await self._call.once(start_again)
            else:
                break
        return now

    def _question(self, now: Progress, data: Any) -> Question | None:
        assert now.event is not None
        name, params = self._call.step.name, now.params or {}
        if now.verdict == "ask":
            return Question(params["request_id"], params["kind"], name, params.get("field"), data)
        if now.verdict in (None, AWAY) and needs_approval(now.event):
            return Question(now.event["id"], "approval", name, None, data)
        return None

    async def _answered(
        self, now: Progress, question: Question, answer: Answer | None, data: Any
    ) -> Progress:
        if answer is None:
            if now.verdict is None:
                raise Rejected("habitus refused the step's event, so nobody could be asked.")
            if now.is_guarded:
                return awaiting_approval(now, question.request_id)
            return await self._follow(now, data)
        if now.verdict is not None:
            fields = answer.as_event(question.request_id)
            self._connection.publish(self._connection.stamped(self._call.envelope | fields))
        if answer.choice in _HALTS:  # whatever a rule or anybody else may have said meanwhile
            return Progress(now.event, _HALTS[answer.choice], reason=_said(answer))
        if now.verdict == "ask":
            # Somebody may have been quicker, or the step may have more to get past.
            following = await self._next(now, self._deadline())
            if isinstance(following, Progress):
                return following
        return self._unconfirmed(now, question, answer, data)

    def _unconfirmed(
        self, now: Progress, question: Question, answer: Answer, data: Any
    ) -> Progress:
        """How far the user's own answer takes the step, with no word of habitus."""
        assert now.event is not None
        if now.is_guarded or self.rules.only_habitus_approves(now.event | {"data": data}):
            return awaiting_approval(now, question.request_id)
        is_approved = answer.choice == "approve"
        if needs_approval(now.event) and not is_approved:
            return Progress(now.event, AWAY, number=now.number)
        if self.rules.must_wait(now.event | {"data": data}):
            # If habitus has yet to put its question, that is not to be taken for another.
            verdict = "wait" if now.verdict == "ask" else AGAIN
            return Progress(now.event, verdict, ENFORCED, number=now.number)
        if is_approved:
            return Progress(now.event, "approve", reason=_said(answer))
        return Progress(now.event, number=now.number)

    async def _held(self, now: Progress, data: Any) -> Progress:
        if self._call.has_lapsed and now.may_start_again and is_a_start(now.event):
            return Progress(now.event, AGAIN)
        return await self._call.hold(now, partial(self._follow, now, data))

    async def _follow(self, now: Progress, data: Any, seconds: float = math.inf) -> Progress:
        """Wait for the next command. An approval, a guard and an enforced rule outlast outages."""
        assert now.event is not None
        self._holds_state = True
        self.rules.is_enforced |= bool(now.param("enforced"))
        heard, event, unheard = time.monotonic(), now.event | {"data": data}, 0.0
        awaits_approval = now.is_guarded or (
            needs_approval(event) and not now.is_past_its_questions
        )
        patience = self._settings.patience_seconds or math.inf
        # A thread cannot be cancelled, and would start its step hours after its caller timed out.
        callers = self._nest.callers_seconds_left if now.is_at_the_gate else math.inf
        allowed = min(self._call.seconds_left(), callers) * (1 - _SHARE_OF_TIME)
        until = heard + min(patience, seconds, allowed)
        # A short wait may be over before it has begun. Only the engine's time rules a look out.
        must_look = 0 <= seconds <= max(allowed, 0)
        while (left := max(until - time.monotonic(), 0)) or must_look:
            must_look = False
            following = await self._next(
                now, min(left, _POLL_SECONDS if now.number else 1), unheard
            )
            if isinstance(following, Progress):
                return following
            if following is Silence.REFUSED:
                raise Stopped("The run was ended while this step waited.")
            if following is Silence.NOT_YET:
                heard, unheard = time.monotonic(), 0
                if now.number == 0 and (refused := await self._send_again(now, event, until)):
                    return refused
            elif awaits_approval or self._may_be_a_restart(heard) or self.rules.must_wait(event):
                await self._pace.sleep(
                    min(left, _PAUSE_SECONDS + (time.monotonic() - heard) / 10, 5)
                )
                unheard = time.monotonic() - heard
            else:
                return Progress(now.event, "approve" if self._is_approved(now) else None)
        awaited, away = _awaited(now), " habitus is away." if unheard and now.number else ""
        if now.number == 0 and now.verdict == "wait":
            if self.rules.lacks_rules(event):
                awaited = f"habitus, which is away, since {_NO_RULES}"
            if unheard and (cause := self._connection.link.breaker.cause):
                away = f" The last request failed: {cause}"
        raise Unanswered(
            f"{self._call.step.name} ran out of time while waiting for {awaited}.{away}"
        )

    async def _send_again(self, now: Progress, event: Json, until: float) -> Progress | None:
        """The buffer may have had to drop it, or habitus may have refused it."""
        seconds = self._settings.deadline_seconds
        if now.verdict != "wait" or until - time.monotonic() < seconds:
            self._connection.publish(event)
        elif await self._pace.result(self._connection.decide(event, seconds)) is Silence.REFUSED:
            return self._refused(now.event, event)
        return None

    async def _next(self, now: Progress, wait: float, unheard: float = 0) -> Progress | Silence:
        """`unheard` is for how many seconds habitus has been away."""
        assert now.event is not None
        number = now.number + 1
        answer = await self._pace.result(self._connection.command(now.event, number, wait))
        if not isinstance(answer, RuleCommand):
            return answer
        goes_ahead = is_a_start(now.event) and answer.verdict in ("proceed", "approve")
        if (
            goes_ahead
            and self.rules.is_enforced
            and not (now.is_guarded or _is_guarded(answer, number))
        ):
            # Never twice in a row, since this machine's clock may be ahead.
            is_late = max(unheard, self._age(now.event, answer)) > _LATE_SECONDS
            self._was_late = is_late and not self._was_late
            if self._was_late:
                return Progress(now.event, AGAIN, ENFORCED, number=number)
        return self._heard(now.event, answer, number, was_guarded=now.is_guarded)

    def _age(self, event: Json, command: RuleCommand) -> float:
        """Moments that are all read late, as after a worker's death, would be taken at once."""
        if not command.params.get("reserved"):
            return 0
        given = max(parse_time(command.time), parse_time(event["time"]))
        return self._connection.clock.now() - given / SECOND

    def _heard(
        self, event: Json, command: RuleCommand, number: int, *, was_guarded: bool = False
    ) -> Progress:
        verdict, params = command.verdict, command.params
        self.rules.is_enforced |= verdict in ("ask", "wait") and bool(params.get("enforced"))
        now = Progress(event, verdict, params, command.reason, command.delay_ms, number)
        if was_guarded or _is_guarded(command, number):
            now = now._replace(is_guarded=True)
            if verdict == "reject" and now.decided_by:
                now = now._replace(reason=f"{now.decided_by[-1]} rejected {self._call.step.name}.")
        return self._as_approved(now)

    def _as_approved(self, now: Progress) -> Progress:
        """A later start of an approved step asks nobody, and no value stands in for that step."""
        assert now.event is not None
        if not self._call.step.approval or not is_a_start(now.event) or needs_approval(now.event):
            return now
        if now.verdict in (*HALTS, "ask", "wait"):
            return now
        if not now.goes_ahead and self.rules.must_wait(
            now.event
        ):  # it has not been through the gate
            why = "It was approved, and would now have to run past an enforced rule."
            return Progress(now.event, "stop", reason=f"{now.reason} {why}")
        return now._replace(verdict="approve")

    def _is_approved(self, now: Progress) -> bool:
        return self._call.step.approval and now.is_past_its_questions

    def _may_be_a_restart(self, heard: float) -> bool:
        """An outage must not use up the step's time, or it would raise for habitus being away."""
        patience = min(self._settings.patience_seconds or math.inf, self._call.seconds_left())
        return time.monotonic() - heard < min(self._settings.breaker_seconds, patience / 4)

    def _deadline(self) -> float:
        return min(self._settings.deadline_seconds, self._call.seconds_left() * _SHARE_OF_TIME)


def _is_guarded(command: RuleCommand, number: int) -> bool:
    """A guard asks, or its approval of an earlier attempt covers this one."""
    if command.params.get("kind") == "approval":
        return command.rule_id is not None
    return number == 1 and "decided_by" in command.params


def _awaited(now: Progress) -> str:
    if now.is_guarded and now.number == 0:
        return "habitus, which is away and alone can approve it under its guard"
    if now.awaits_approvers:
        return f"approval under a guard (request {now.param('request_id')})"
    if not now.is_past_its_questions:
        return "a person's answer"
    if now.number == 0:
        return "habitus, which is away and alone can keep an enforced rule"
    if now.param("held_by") == "dependency":
        return f"{now.param('plugin')}, which is {now.param('state')}"
    return "its turn under a rate" if now.param("held_by") == "rate" else "room under a limit"


def _said(answer: Answer) -> str:
    return f"A person answered {answer.choice}."
