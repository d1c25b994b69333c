"""A step's events and their commands, through any `ask` and `wait`, up to a last verdict."""

import logging
import math
import time
from concurrent.futures import Future
from functools import cache, partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from habitus.client.calls import Call, Progress
from habitus.client.copies import subject_of
from habitus.client.errors import Rejected, Stopped, Unanswered
from habitus.client.link import Silence
from habitus.client.questions import Answer, Question
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import RuleCommand

if TYPE_CHECKING:
    from habitus.client.deciding import Ruling

log = logging.getLogger("habitus.client")
APPROVAL = "human_approval"
_POLL_SECONDS, _PAUSE_SECONDS = 20, 0.25
_SHARE_OF_TIME = 0.1  # of what the engine allows a step, one request may take this much
_HALTS = {"reject": "reject", "stop": "stop", "once": "stop", "skip": "skip_remaining"}
_STARTED = "step-started"
_AWAY = "away"  # in place of a verdict: the event is in the buffer


class Dialogue:
    def __init__(self, call: Call) -> None:
        self._call, self._pace, self._connection = call, call.pace, call.habitus.connection
        self._settings = self._connection.settings
        self._sending: Future[RuleCommand | Silence] | None = None
        self._holds_state = False  # habitus may keep something for it, such as a slot
        self._said_write = False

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
        connection = self._connection
        # The data is left out, since an engine may store what it is given here.
        sent = {name: value for name, value in event.items() if name not in ("data", "error")}
        ruling, is_current = self._rule_on(event, attempt)
        # An ending that frees a slot or fills a cache must be there before the step returns.
        self._holds_state |= ruling is None or not ruling.is_final
        if ruling is not None and is_current and not self._holds_state:
            connection.report(event, ruling.raw)
            if self._must_be_sent(event, ruling):
                await self._pace.result(connection.catch_up(self._deadline()))
            return _ruled(sent, ruling)
        if self._settings.local_decisions:
            self._sending = connection.decide_step(event, self._deadline(), ruling and ruling.raw)
        else:
            self._sending = connection.decide(event, self._deadline())
        answer = await self._pace.result(self._sending)
        if isinstance(answer, RuleCommand):
            self._holds_state |= event["type"] == _STARTED
            return _progress(sent, answer, 1)
        if answer is Silence.REFUSED:
            return Progress(sent)
        if ruling is not None and (ruling.verdict or not _needs_approval(sent)):
            return _ruled(sent, ruling)
        return Progress(sent, _AWAY if _needs_approval(sent) else None)

    def _rule_on(self, event: Json, attempt: int) -> "tuple[Ruling | None, bool]":
        """What the last known rules say, and whether there is no use in asking for newer ones."""
        if not self._settings.local_decisions or "tenant" in event:  # the copies are of one tenant
            return None, False
        deciding, call, link = _deciding(), self._call, self._connection.link
        effect = event["step"].get("effect")
        # habitus remembers that an earlier attempt was a write, and only this call's are known.
        is_first = not call.repeated if call.first_attempt is None else call.first_attempt == 1
        saw_start = is_first and not (self._said_write and effect is None)
        self._said_write |= effect == "write"
        found = self._connection.copies.find(*subject_of(event))
        if found is None or (call.repeated and "error" in event and "attempt" not in event):
            return None, False
        try:
            ruling = deciding.rule_on(
                found[0],
                event,
                attempt=attempt,
                saw_start=saw_start,
                only_needed=self._settings.send == "needed",
            )
        except Refusal:  # habitus is going to say why
            return None, False
        except Exception:  # as for a type of rule that is newer than this client
            log.debug("%s cannot be decided here", call.step.name, exc_info=True)
            return None, False
        return ruling, found[1] or link.breaker.is_away

    def _must_be_sent(self, event: Json, ruling: "Ruling") -> bool:
        call, connection = self._call, self._connection
        if (link := connection.link).breaker.is_away:
            return False
        if event["type"] == _STARTED and ruling.verdict == "proceed":
            return link.outbox.is_crowded
        is_at_risk = call.hands_over or (not call.run_is_open_here and connection.may_vanish)
        return is_at_risk or link.outbox.is_crowded

    def tell(self, event: Json) -> None:
        """With no wait for an answer, but not before the event that is still on its way."""
        if self._sending is None:
            self._connection.publish(event)
        else:
            self._sending.add_done_callback(lambda _: self._connection.publish(event))

    async def settle(self, now: Progress, data: Any) -> Progress:
        """Afterwards the verdict is not `ask` or `wait`. It is None if habitus gave none."""
        while now.event is not None:
            if (question := self._question(now, data)) is not None:
                answer = await self._call.ask(question)
                now = await self._call.once(partial(self._answered, now, question, answer, data))
            elif now.verdict == "wait":
                now = await self._call.once(partial(self._follow, now, data))
            else:
                break
        return now

    def _question(self, now: Progress, data: Any) -> Question | None:
        assert now.event is not None
        name, params = self._call.step.name, now.params or {}
        if now.verdict == "ask":
            return Question(params["request_id"], params["kind"], name, params.get("field"), data)
        if now.verdict in (None, _AWAY) and _needs_approval(now.event):
            return Question(now.event["id"], "approval", name, None, data)
        return None

    async def _answered(
        self, now: Progress, question: Question, answer: Answer | None, data: Any
    ) -> Progress:
        if answer is None:
            if now.verdict is None:
                raise Rejected("habitus refused the step's event, so nobody could be asked.")
            return await self._follow(now, data)
        if now.verdict is not None:
            fields = {"type": "decision-made", "request_id": question.request_id, **vars(answer)}
            self._connection.publish(self._connection.stamped(self._call.envelope | fields))
        if answer.choice in _HALTS:  # whatever a rule or anybody else may have said meanwhile
            return Progress(now.event, _HALTS[answer.choice], reason=_said(answer))
        if now.verdict == "ask":
            # Somebody may have been quicker, or the step may have more to get past.
            following = await self._next(now, self._deadline())
            if isinstance(following, Progress):
                return following
        if answer.choice == "approve":
            return Progress(now.event, "approve", reason=_said(answer))
        assert now.event is not None
        return Progress(now.event, _AWAY if _needs_approval(now.event) else None, number=now.number)

    async def _follow(self, now: Progress, data: Any) -> Progress:
        """Wait for the next command. Only an approval sits out an outage."""
        assert now.event is not None
        heard = time.monotonic()
        patience = self._settings.patience_seconds or math.inf
        until = heard + min(patience, self._call.seconds_left() * (1 - _SHARE_OF_TIME))
        while (left := until - time.monotonic()) > 0:
            following = await self._next(now, min(left, _POLL_SECONDS if now.number else 1))
            if isinstance(following, Progress):
                return following
            if following is Silence.REFUSED:
                raise Stopped("The run was ended while this step waited.")
            if following is Silence.NOT_YET:
                heard = time.monotonic()
                if now.number == 0:  # the buffer may have had to drop it
                    self._connection.publish(now.event | {"data": data})
            elif _needs_approval(now.event) or self._may_be_a_restart(heard):
                await self._pace.sleep(
                    min(left, _PAUSE_SECONDS + (time.monotonic() - heard) / 10, 5)
                )
            else:
                return Progress(now.event)
        waited_for = "room under a limit" if now.verdict == "wait" else "a person's answer"
        raise Unanswered(f"{self._call.step.name} ran out of time while waiting for {waited_for}.")

    async def _next(self, now: Progress, wait: float) -> Progress | Silence:
        assert now.event is not None
        number = now.number + 1
        answer = await self._pace.result(self._connection.command(now.event, number, wait))
        return _progress(now.event, answer, number) if isinstance(answer, RuleCommand) else answer

    def _may_be_a_restart(self, heard: float) -> bool:
        """An outage must not use up the step's time, or it would raise for habitus being away."""
        patience = min(self._settings.patience_seconds or math.inf, self._call.seconds_left())
        return time.monotonic() - heard < min(self._settings.breaker_seconds, patience / 4)

    def _deadline(self) -> float:
        return min(self._settings.deadline_seconds, self._call.seconds_left() * _SHARE_OF_TIME)


@cache
def _deciding() -> ModuleType:
    """On the step's own thread: on the link's, the import would use up other steps' deadlines."""
    from habitus.client import deciding

    return deciding


def _ruled(event: Json, ruling: "Ruling") -> Progress:
    decision = ruling.decision
    return Progress(event, ruling.verdict, decision.params, ruling.reason, decision.delay_ms, 1)


def _progress(event: Json, command: RuleCommand, number: int) -> Progress:
    return Progress(
        event, command.verdict, command.params, command.reason, command.delay_ms, number
    )


def _needs_approval(event: Json) -> bool:
    return bool(event["step"].get("type") == APPROVAL)


def _said(answer: Answer) -> str:
    return f"A person answered {answer.choice}."
