"""One of Prefect's attempts at a task run, inside which a rule may retry or stand in."""

import asyncio
import math
import sys
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from prefect.client.schemas.objects import State
from prefect.context import TaskRunContext
from prefect.exceptions import CancelledRun, PausedRun, UnfinishedRun
from prefect.task_engine import TaskRunTimeoutError
from prefect.transactions import get_transaction
from prefect.utilities.hashing import hash_objects

from habitus.client.calls import Call, Follow, Progress, abandonment_of
from habitus.client.client import Habitus
from habitus.client.errors import Rejected, Unanswered, is_only
from habitus.client.execution import came_out_of_a_step
from habitus.client.prefect import transactions
from habitus.client.prefect.functions import call_as_prefect_would, is_wrapper_of
from habitus.client.prefect.hooks import forbid_retries
from habitus.client.prefect.lineage import Lineage, seconds_left
from habitus.client.prefect.notes import Notes, halts_in
from habitus.client.prefect.reentry import Engine, Reentry
from habitus.client.prefect.states import data_of, errors_in, name_behind
from habitus.client.questions import Answer, Question
from habitus.client.serialization import Function
from habitus.client.steps import Step
from habitus.client.sync_async import Pace, plain
from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive

# Of a timeout, what a rule's retries may use while Prefect has one left, with a new timeout.
_SHARE_OF_TIMEOUT = 0.1
_running: ContextVar[TaskRunContext | None] = ContextVar("habitus_task_run", default=None)


class _Unfinished(BaseException):
    """The function returned a state that is no ending, such as `Paused`."""


class Attempt:
    """What the task's call shares with the calls of its fallbacks."""

    def __init__(self, context: TaskRunContext, lineage: Lineage, function: Function) -> None:
        self._context, self._lineage, self.notes = context, lineage, Notes(lineage)
        # If not, the function was called through `.fn`, by another task.
        self.is_own = is_wrapper_of(context.task.fn, function) and _running.get() is not context
        self._transaction = get_transaction() if self.is_own else None
        self._returned: list[tuple[BaseException, Any]] = []  # states, by what was raised for them
        self._timeout: asyncio.CancelledError | None = None
        self._has_failed = self._has_worked = self._has_written = False
        self.is_a_write = self._failed_earlier = self._inner_step_failed = False
        self.is_stood_in_for = self.has_waited = False
        self.engine = Engine.of(context) if self.is_own and context.task.timeout_seconds else None

    async def run(self, call: "TaskCall") -> Any:
        handled, notes = sys.exception(), self.notes
        if self._transaction is not None:
            self._transaction.set(transactions.IDLE, False)
        try:
            await self._begin(call)
            result = await call.habitus.execute(call)
        except Reentry as reentry:
            assert self.engine is not None
            await self.engine.expect(reentry, self._transaction)
            raise
        except BaseException as error:
            if call.resumed is not None and call.resumed.event is not None:  # it was not taken up
                call.habitus.publish(abandonment_of(call.resumed.event))
            if self._timeout is not None:
                self._note_failure(call, self._timeout, handled)
                raise self._timeout from None  # Prefect's own sign of it
            self._note_failure(call, error, handled)
            for raised, states in self._returned:
                if raised is error and self.is_own:
                    for other in errors_in(states):
                        notes.put_halts(other, halts_in(other, handled))
                    return states
            raise
        if self._timeout is not None:
            raise self._timeout
        return await self._finish(result, call.pace)

    async def _begin(self, call: "TaskCall") -> None:
        lineage, notes = self._lineage, self.notes
        await notes.check(call.pace)
        self.is_a_write = call.is_write
        if lineage.a_caller_is_retrying:
            if (reason := notes.get(_rejection_of(call))) is not None:
                raise Rejected(reason)
            self._failed_earlier = notes.get(_failure_of(call)) is not None
        is_retrying = self._context.task_run.run_count > 1
        # habitus counts across Prefect's attempts, but only the failures of the task's own step.
        if is_retrying and (
            not self.is_own or notes.get(_inner_failure(self._context)) is not None
        ):
            self._failed_earlier = True
        call.repeated = is_retrying or self._failed_earlier
        if lineage.is_detached:
            for caller in lineage.tasks[1:]:
                notes.put(_work_inside(caller))

    def _note_failure(self, call: Call, error: BaseException, handled: Any) -> None:
        halts = halts_in(error, handled)
        self.notes.put_halts(error, halts)
        if self.is_own and not all(isinstance(halt, Unanswered) for halt in halts):
            forbid_retries(self._context.task_run)
        if self._context.task.retries and self._inner_step_failed:
            self.notes.put(_inner_failure(self._context))
        if self._lineage.callers_have_retries:
            if is_only(error, Rejected):
                self.notes.put_rejection(_rejection_of(call), error)
            elif self._has_failed:
                self.notes.put(_failure_of(call))

    async def _finish(self, result: Any, pace: Pace) -> Any:
        if self._transaction is None or not self.is_stood_in_for:
            return result
        if not self._has_worked:
            await transactions.reopen(self._transaction, pace)
            self._transaction.set(transactions.IDLE, True)
        if self._has_written:  # the cache key may be all that keeps it from being made again
            return result
        return transactions.outside_the_cache(result, self._transaction)

    async def invoke(self, call: Call, work: Callable[[], Awaitable[Any]]) -> Any:
        """Raises for whatever Prefect is going to take as other than a success."""
        if self._has_failed or self.has_waited:
            await self.notes.check(call.pace)
        if self._has_failed and self._transaction is not None:
            await transactions.reopen(self._transaction, call.pace)
        self._has_failed, token = True, _running.set(self._context)
        try:
            result = await work()
        except asyncio.CancelledError as cancelled:
            if self._own_seconds_left() > 0:
                raise
            self._timeout, seconds = cancelled, self._context.task.timeout_seconds
            raise TaskRunTimeoutError(f"The task timed out after {seconds} s.") from None
        except Exception as error:
            self._inner_step_failed |= came_out_of_a_step(error)
            raise
        finally:
            _running.reset(token)
        if self.is_own and (errors := errors_in(result)):
            self._inner_step_failed |= any(map(came_out_of_a_step, errors))
            self._returned.append((raised := _to_raise(result, errors), result))
            raise raised
        self._has_failed, self._has_worked = False, True
        self._has_written |= self.is_a_write or call.is_write
        return result

    def seconds_left(self) -> float:
        """A report that had no time to be answered in would be taken for an outage of habitus."""
        return math.inf if self._timeout is not None else self._own_seconds_left()

    def _own_seconds_left(self) -> float:
        return seconds_left(self._context.start_time, self._context.task)

    def may_retry(self, seconds: float) -> bool:
        task, transaction = self._context.task, self._transaction
        if self._failed_earlier or seconds >= self._lineage.seconds_left():
            return False
        if transaction is not None and transactions.retried_inside(transaction):
            return False
        if self._context.task_run.run_count <= task.retries and not self.leaves_it_time(seconds):
            return False
        return self.may_repeat()

    def time_around(self) -> float:
        """What the flows and the tasks around it have left."""
        return self._lineage.seconds_left(from_task=int(self.is_own))

    def leaves_it_time(self, seconds: float) -> bool:
        """Whether the function still has nine tenths of its timeout after that delay."""
        timeout = self._context.task.timeout_seconds or 0
        return self._own_seconds_left() - seconds >= timeout * (1 - _SHARE_OF_TIMEOUT)

    def may_repeat(self) -> bool:
        """Of a task inside it that ran in another process, we know neither retries nor effect."""
        self.notes.fetch()
        return self._timeout is None and self.notes.get(_work_inside(self._context)) is None


class TaskCall(Call):
    first_attempt: int | None = None
    passes = (Reentry,)

    def __init__(
        self,
        habitus: Habitus,
        pace: Pace,
        step: Step,
        envelope: Json,
        attempt: Attempt,
        key: str | None = None,
    ) -> None:
        super().__init__(habitus, pace, step, envelope, key)
        self._attempt, self._is_the_task = attempt, key is not None
        self._engine = attempt.engine if self._is_the_task else None
        self._waiting_since: float | None = None
        self.resumed: Progress | None = None
        if self._engine is not None and (left := self._engine.resumed) is not None:
            self.resumed, self._waiting_since = left.progress, left.waiting_since
            self.first_attempt, self.excused = left.attempt, left.excused
            self.is_past_its_questions = True

    @property
    def is_first(self) -> bool:
        return not self.repeated

    async def run(self) -> Any:
        assert self.function is not None
        work = partial(call_as_prefect_would, self.pace, self.function, self.args, self.kwargs)
        return await self._attempt.invoke(self, work if self._is_the_task else super().run)

    def fallback(self, name: str) -> Callable[[], Awaitable[Any]] | None:
        declared = self.habitus.catalog.find(name, self.function)
        if declared is None or super().fallback(name) is None or not self._attempt.may_repeat():
            return None
        other = TaskCall(
            self.habitus, plain(self.pace), declared.step, self.envelope, self._attempt
        )
        other.variant, other.repeated = declared.variant, self.repeated
        other.of(declared.function, self.args, self.kwargs)
        return partial(self._stand_in, other)

    async def _stand_in(self, other: Call) -> Any:
        self._attempt.is_stood_in_for = True
        self._attempt.is_a_write |= self.is_write
        return await self.habitus.execute(other)

    async def once(self, phase: Callable[[], Awaitable[Progress]]) -> Progress:
        resumed, self.resumed = self.resumed, None
        now = resumed or await phase()
        self._attempt.has_waited |= now.verdict in ("ask", "wait") or now.delay_ms > 0
        return now

    async def ask(self, question: Question) -> Answer | None:
        await self._attempt.notes.check(self.pace)
        return await super().ask(question)

    def seconds_left(self) -> float:
        return self._attempt.seconds_left()

    def code_of(self, error: Exception) -> str | None:
        return super().code_of(error) or name_behind(error)

    def may_retry(self, error: Exception, seconds: float) -> bool:
        return self._attempt.may_retry(seconds)

    def may_retry_protected(self, error: Exception, seconds: float) -> bool:
        attempt = self._attempt
        if seconds >= attempt.time_around() or not attempt.may_repeat():
            return False
        if self._can_reenter() and not attempt.leaves_it_time(seconds):
            raise self._reentry(None, seconds) from error
        return seconds < self.seconds_left()

    async def hold(self, now: Progress, follow: Follow) -> Progress:
        """It stays in line, and only its timeout begins again."""
        attempt = self._attempt
        if not (now.is_at_the_gate and self._can_reenter()):
            return await follow(math.inf)
        since = self._waiting_since = self._waiting_since or time.monotonic()
        patience = self.habitus.connection.settings.patience_seconds or math.inf
        left = min(since + patience - time.monotonic(), attempt.time_around())
        stay = self.seconds_left() / 2
        try:
            following = await follow(min(stay, left))
        except Unanswered:
            if left <= stay:
                raise
            raise self._reentry(now, 0) from None
        if following.verdict != "wait":
            self._waiting_since = None
        if (
            following.goes_ahead
            and not following.param("reserved")
            and not attempt.leaves_it_time(0)
        ):
            raise self._reentry(following, 0)
        return following

    async def make_time(self, now: Progress, seconds_left: float) -> float:
        attempt, seconds = self._attempt, now.delay_ms / 1000
        self.check_time(seconds, attempt.time_around())
        if self._can_reenter() and not attempt.leaves_it_time(seconds):
            raise self._reentry(now.at_its_moment(), seconds)
        return await super().make_time(now, seconds_left)

    def _can_reenter(self) -> bool:
        return self._engine is not None and self._engine.awaits(self.pace)

    def _reentry(self, progress: Progress | None, seconds: float) -> Reentry:
        seconds = seconds and self.habitus.connection.clock.delay(seconds)
        attempt = self.next_attempt or self.first_attempt
        return Reentry(progress, seconds, attempt, self.excused, self._waiting_since)

    def to_value(self, result: Any) -> Any:
        if not isinstance(result, State):
            return result
        data = data_of(result)
        return _InAState(data if isinstance(data, dict) else {"result": data})

    def from_value(self, value: Any) -> Any:
        self._attempt.is_stood_in_for = True
        return value


class _InAState(dict[Any, Any]):
    """Rules see a returned state's data. As this is no plain `dict`, no cache hands it back."""


def _to_raise(result: object, errors: list[Exception]) -> BaseException:
    """Of several states, a cancelled one decides, and then a paused one, as in Prefect."""
    if any(isinstance(error, CancelledRun) for error in errors):
        return asyncio.CancelledError()
    if any(isinstance(error, PausedRun) for error in errors):
        return _Unfinished()
    if isinstance(result, State) and not result.is_final():
        return _Unfinished()
    return next((error for error in errors if not isinstance(error, UnfinishedRun)), errors[0])


def _failure_of(call: Call) -> str:
    return f"failed-{derive(call.step.name)[:16]}"


def _rejection_of(call: Call) -> str:
    arguments = hash_objects(call.args, call.kwargs) or ""
    return f"rejected-{derive(call.step.name, arguments)[:16]}"


def _inner_failure(context: TaskRunContext) -> str:
    return f"failed-inside-{context.task_run.id}"


def _work_inside(context: TaskRunContext) -> str:
    return f"inside-{context.task_run.id}-{context.task_run.run_count}"
