"""Running one call under its verdicts. With no verdict, the call is simply made."""

import asyncio
import inspect
import json
import logging
import math
import time
from contextlib import closing
from functools import cache, partial
from traceback import walk_tb
from typing import Any

from msgspec import to_builtins

from habitus.client.arguments import Checkpoint
from habitus.client.calls import Call, Progress
from habitus.client.dialogue import Dialogue
from habitus.client.errors import (
    Halted,
    Rejected,
    Stopped,
    Unanswered,
    Withdrawal,
    behind,
    is_only,
    steers,
)
from habitus.client.failures import describe_failure
from habitus.client.nesting import Attempt, Duplicate, Nest
from habitus.client.replacing import HALTS, replacement
from habitus.client.serialization import Snapshot, pack, was_awaited
from habitus.client.sync_async import AWAITING, BLOCKING, Deferring, awaited, is_async, plain
from habitus.schemas.envelope import Json
from habitus.schemas.normalise import convert
from habitus.schemas.steps import Error, Metrics

log = logging.getLogger("habitus.client")
_CANCELLED = {"code": "CANCELLED", "permanent": True}


class Execution:
    def __init__(self, call: Call) -> None:
        self._call, self._step = call, call.step
        self._connection = call.habitus.connection
        self._inputs = Snapshot(call.inputs()).data
        self._arguments = Checkpoint(call.function, call.args, call.kwargs)
        self._nest = Nest(call, self._inputs)
        self._dialogue = Dialogue(call, self._nest)
        self._attempt, self._own_attempts = call.first_attempt, 1
        self._is_open = False  # habitus has a start with no ending, and may hold something for it
        self._took_effect = call.step.approval  # or a person would be asked twice
        self._was_awaited = False

    async def run(self) -> Any:
        failed = True
        try:
            result = await self._run()
            failed = False
            return result
        except self._call.passes as steering:  # as by a question, which is to stay open
            if isinstance(steering, Withdrawal):
                self._abandon()
            raise
        except BaseException as error:
            if not isinstance(error, Halted) or isinstance(error, Unanswered | Duplicate):
                self._abandon()
            if isinstance(error, Exception) or plain(self._call.pace) is BLOCKING:
                await self._dialogue.see_off()
            raise
        finally:
            is_spent = failed and not self._arguments.can_restore()
            self._nest.close(failed=failed, is_spent=is_spent, took_effect=self._took_effect)

    async def _admit(self) -> Progress:
        """From the start, through its questions and waits, to the verdict that it runs under."""
        call, step = self._call, self._step
        self._nest.claim()
        self._is_open = True
        start = partial(self._start, approval=step.approval, expects=[*step.expects_input] or None)
        now = await call.once(self._start if call.is_past_its_questions else start)
        self._nest.is_write |= now.param("effect") == "write"
        self._nest.claim()
        is_in_line = now.verdict == "wait" and not now.is_guarded
        if await self._defer_if_due(now) and is_in_line and self._nest.may_borrow:
            # What holds the slot may be awaited only after this one.
            now = await (self._start() if now.number and now.is_past_its_questions else start())
        now = await self._settle(now)
        if step.approval and now.verdict != "approve":
            raise HALTS.get(now.verdict or "", Rejected)(now.reason)
        if now.verdict == "approve" and call.seconds_left() <= 0:  # its engine may be retrying it
            raise Unanswered(f"{step.name} was approved after its time had run out.")
        return now

    async def _run(self) -> Any:
        now = await self._admit()
        ran = await self._call.once(partial(self._attempts, now))
        self._is_open = False
        if ran.event is None:
            return ran.result
        if ran.verdict == "ask":
            now = await self._dialogue.settle(ran, self._output(ran.result), self._start_again)
        replaced = await self._replacement(now if ran.verdict == "ask" else ran)
        return ran.result if replaced is None else replaced.result

    async def _defer_if_due(self, now: Progress) -> bool:
        """A caller that is going to await the result must get an awaitable, and not be blocked."""
        pace = self._call.pace
        if not isinstance(pace, Deferring):
            return False
        if now.verdict == "use_cached":
            is_due = was_awaited((now.params or {})["output"])
        elif now.verdict == "skip":  # a wrong guess cannot keep it from running
            is_due = pace.looks_async
        else:
            goes_at_once = now.goes_ahead and not now.delay_ms
            is_due = pace.expects_a_coroutine and not goes_at_once
        if is_due:
            await pace.defer()
        return is_due

    async def _start(self, **fields: Any) -> Progress:
        pace = self._call.pace
        if isinstance(pace, Deferring) and pace.expects_a_coroutine and not pace.deferred:
            callers = self._nest.callers()
        else:
            awaits = plain(pace) is AWAITING
            callers = self._nest.callers(and_held_up="unawaited" if awaits else "all")
        about = {"variant": self._call.variant, "callers": callers, "show": [*self._step.show]}
        self._is_open = True
        return await self._dialogue.send(
            self._event("step-started", about, data=self._inputs, **fields)
        )

    async def _settle(self, start: Progress) -> Progress:
        now = await self._dialogue.settle(start, self._inputs, self._start_again)
        if now.verdict == "approve":
            self._call.needed_approval = self._nest.is_write = self._took_effect = True
            self._nest.approved_by = now.decided_by or self._nest.approved_by
            self._nest.claim()
        return now

    async def _start_again(self) -> Progress:
        self._abandon()
        # A first attempt would be added to its role's path once more.
        in_a_path = "role_id" in self._call.envelope and (self._attempt or 1) == 1
        return await self._start(**({"attempt": 2} if in_a_path else {}))

    def _event(self, event_type: str, about: Json | None = None, **fields: Any) -> Json:
        writes = self._nest.is_write or self._nest.holds_a_write
        about = {"effect": "write" if writes else self._step.effect, **(about or {})}
        return self._dialogue.event(event_type, about, **{"attempt": self._attempt, **fields})

    def _abandon(self) -> None:
        if self._is_open and not self._call.keeps_its_start:
            self._is_open = False
            self._dialogue.tell(self._event("step-abandoned"))

    async def _attempts(self, now: Progress) -> Progress:
        earlier = None
        if self._call.has_lapsed and now.goes_ahead:
            now = await self._settle(await self._start_again())
        while (replaced := await self._replacement(now)) is None:
            await self._pause(now)
            self._arguments.take()
            attempt, began, took_effect = self._nest.attempt(), time.monotonic(), self._took_effect
            self._took_effect = True
            try:
                result = await self._invoke(attempt)
            except BaseException as error:
                if not self._is_a_failure(error):
                    if earlier is None or not is_only(error, Duplicate):
                        raise
                    raise earlier from earlier.__cause__  # the retry could not make up for it
                assert isinstance(error, Exception)
                failure = self._describe(error, attempt)
                turned_away = Error(**failure).turned_away
                self._took_effect = took_effect or not turned_away
                now = await self._report(failure, turned_away)
                if replaced := await self._fall_back(now):
                    return replaced
                if now.verdict == "stop":
                    raise Stopped(now.reason) from error
                if not await self._wait_to_retry(now, error):
                    raise
                earlier = error
            else:
                return await self._complete(result, time.monotonic() - began)
            # Its questions and its approval are behind it, but it may need a slot again.
            now = await self._settle(await self._start())
            if now.verdict == "stop":
                raise Stopped(now.reason) from earlier
        return replaced

    async def _pause(self, now: Progress) -> None:
        """A moment that is reserved for the start is kept. Any other delay yields to the engine."""
        call = self._call
        if not now.param("reserved"):
            await self._sleep(min(now.delay_ms / 1000, call.seconds_left() / 2))
            return
        left = min(call.seconds_left(), self._nest.callers_seconds_left)
        if (seconds := await call.make_time(now, left)) > 0:
            await call.pace.sleep(seconds)

    async def _invoke(self, attempt: Attempt) -> Any:
        call, pace = self._call, self._call.pace
        with self._nest.inside(attempt):
            result = await call.run()
        if isinstance(pace, Deferring):
            pace.note(result)
        if not inspect.iscoroutine(result) or call.function is None or is_async(call.function):
            return result
        self._was_awaited = True  # a lambda, or a sync wrapper: the work has yet to be done
        with closing(result):
            if isinstance(pace, Deferring):
                self._nest.is_unawaited = True
                await pace.defer()
                self._nest.is_unawaited = False
            with self._nest.inside(attempt):
                return await pace.call(awaited, result)

    def _is_a_failure(self, error: BaseException) -> bool:
        """If not, the step's slot is given back."""
        if is_only(error, asyncio.CancelledError) or is_only(error, Halted):  # of an inner step
            self._is_open = False
            self._dialogue.tell(self._event("step-failed", error=_CANCELLED, data=self._inputs))
            return False
        if isinstance(error, self._call.passes) or steers(error):
            self._abandon()
            return False
        return True

    def _describe(self, error: Exception, attempt: Attempt) -> Json:
        call, nest = self._call, self._nest
        try:
            code = call.code_of(error)
        except Exception:
            log.exception("the code function of %s raised", self._step.name)
            code = None
        failure = describe_failure(error, code, is_write=nest.is_write)
        is_inner = bool(attempt.failed) and came_out_of_a_step(error)
        if is_inner or nest.holds_a_write:
            failure["not_started"] = False
        if is_inner:
            failure["inner"] = True
        else:  # an inner step has counted its own
            nest.count(failure.get("tries", 1) - 1)
        if (why := self._why_final(error, attempt)) is not None:
            log.info("%s is not retried: %s", self._step.name, why)
            failure["permanent"] = True
        call.amend(failure, error, nest.is_write or nest.holds_a_write)
        return failure

    def _why_final(self, error: Exception, attempt: Attempt) -> str | None:
        if attempt.inner_is_spent or not self._arguments.can_restore():
            return "the attempt may have used up an argument"
        if attempt.failed and any(isinstance(cause, Halted) for cause in behind(error)):
            return "a step inside it was halted"
        is_protected = cache(self._is_protected)
        if not (
            self._nest.callers_allow_retries(is_protected=False)
            or self._nest.callers_allow_retries(is_protected=is_protected())
        ):
            return "its caller has failed, or is itself being retried by its engine"
        if self._call.repeated and self._nest.number > attempt.number and not is_protected():
            return "its engine is retrying it, and so was a library or a step inside it"
        return None

    def _is_protected(self) -> bool:
        return self._dialogue.rules.is_protected(self._event("step-started", data=self._inputs))

    async def _report(self, failure: Json, turned_away: bool) -> Progress:
        # Where habitus counts for the engine, it knows only of this step's own attempts.
        counts_itself = self._attempt is None and self._nest.number == self._own_attempts
        attempt = None if counts_itself else self._nest.number
        self._is_open = False
        event = self._event("step-failed", attempt=attempt, error=failure, data=self._inputs)
        now = await self._dialogue.send(event, self._nest.number)
        # A server of version 0.1 reads none of these fields.
        unsafe = self._nest.is_write and not (turned_away or _repeats_writes(now))
        if unsafe or (failure.get("permanent") and now.verdict == "retry"):
            return now._replace(verdict="fail")
        return now

    async def _fall_back(self, now: Progress) -> Progress | None:
        if now.verdict == "fallback" and self._nest.replace(repeat_writes=_repeats_writes(now)):
            return await self._replacement(now)
        return None

    async def _wait_to_retry(self, now: Progress, error: Exception) -> bool:
        seconds, longest = now.delay_ms / 1000, self._connection.settings.longest_retry_seconds
        call, nest, protection = self._call, self._nest, now.param("protection")
        longest = min(math.inf if protection else longest, nest.callers_seconds_left)
        if now.verdict != "retry" or seconds > longest:
            return False
        call.next_attempt = nest.number + 1
        if protection in ("down", "throttled"):
            call.excused = nest.excuse()
        if not (call.may_retry_protected if protection else call.may_retry)(error, seconds):
            return False
        await self._sleep(seconds)
        is_counted = nest.retry(repeat_writes=_repeats_writes(now), is_protected=bool(protection))
        if not (is_counted and self._arguments.restore()):
            return False
        self._own_attempts += 1
        self._attempt = self._attempt and self._nest.number
        return True

    async def _complete(self, result: Any, seconds: float) -> Progress:
        metrics: Json = {"duration_ms": round(seconds * 1000)}
        try:
            if self._step.metrics:
                # A bad figure would have habitus refuse the event, and never hear of the result.
                given = json.dumps(dict(self._step.metrics(result)), allow_nan=False, default=float)
                metrics |= to_builtins(convert(json.loads(given), Metrics))
        except Exception:
            log.exception("the metrics function of %s failed", self._step.name)
        event = self._event(
            "step-completed",
            data=self._output(result),
            expects=[*self._step.expects_output] or None,
            metrics=metrics,
        )
        self._is_open = False
        return (await self._dialogue.send(event))._replace(result=result)

    def _output(self, result: Any) -> Json:
        return pack(self._call.to_value(result), self._call.function, awaited=self._was_awaited)

    async def _sleep(self, seconds: float) -> None:
        if seconds > 0:
            await self._call.pace.sleep(self._connection.clock.delay(seconds))

    async def _replacement(self, now: Progress) -> Progress | None:
        return await replacement(now, self._call, self._nest, self._arguments)


def came_out_of_a_step(error: BaseException) -> bool:
    frames = (frame for one in behind(error) for frame, _ in walk_tb(one.__traceback__))
    return any(frame.f_code is Execution.run.__code__ for frame in frames)


def _repeats_writes(now: Progress) -> bool:
    return bool(now.param("repeat_writes"))
