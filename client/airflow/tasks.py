"""One process's part of a task as a step: where it waits, and who retries it."""

from collections.abc import Awaitable, Callable
from typing import Any

import orjson
from airflow.sdk import Context, RetryAction
from airflow.sdk.exceptions import AirflowSkipException, AirflowTaskTimeout
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from habitus.client.airflow import inputs, outcomes
from habitus.client.airflow.bookmarks import Bookmarks
from habitus.client.airflow.holding import Hold, Parked
from habitus.client.airflow.outcomes import Interrupted, TimedOut
from habitus.client.airflow.policy import HabitusRetryPolicy
from habitus.client.airflow.steps import step_of
from habitus.client.calls import AGAIN, Call, Follow, Progress
from habitus.client.client import Habitus
from habitus.client.serialization import MARK
from habitus.client.sync_async import BLOCKING
from habitus.schemas.plain import Json
from habitus.schemas.steps import Error

_AWAY = "It waits for habitus, which is away."
_REFUSED = "habitus refused the start of a task that an enforced rule holds."


class TaskCall(Call):
    """It makes one attempt at most. `bookmark` is kept up to date for the next process."""

    passes = (Parked, Interrupted)
    hands_over = True

    def __init__(
        self,
        habitus: Habitus,
        envelope: Json,
        ti: RuntimeTaskInstance,
        context: Context,
        bookmarks: Bookmarks,
        execute: Callable[[], Any],
    ) -> None:
        self.bookmark = mark = bookmarks.current()
        super().__init__(habitus, BLOCKING, step_of(ti.task), envelope, mark.step_key)
        self._ti, self._context, self._bookmarks, self._execute = ti, context, bookmarks, execute
        self._inputs, self.variant = (
            inputs.inputs_of(ti.task, context),
            inputs.variant_of(ti, context),
        )
        self._hold = Hold(mark, habitus.connection.settings.patience_seconds)
        self.policy = HabitusRetryPolicy(ti.task)
        self.raised: BaseException | None = None  # by the operator
        self.has_run = self.has_reported = self.is_protected_retry = False
        self.wanted_delay: float | None = None  # a rule's, before the next attempt
        self._has_started = self._is_cleared = False
        self._drop_what_is_stale()
        self.first_attempt, self.repeated = mark.attempt, bookmarks.earlier_tries > 0
        if mark.progress is not None and mark.progress.event is not None:
            self.first_attempt = mark.progress.event["attempt"]
        elif context.get("task_reschedule_count") and "role_id" in envelope:
            self.first_attempt = max(mark.attempt, 2)  # or the role's path gets it again
        self.is_past_its_questions, self.excused = mark.is_past_its_questions, mark.excused

    def _drop_what_is_stale(self) -> None:
        """Templates are rendered anew in each process, and an approval is of what was shown."""
        mark, found = self.bookmark, self._bookmarks.found
        has_changed = (
            mark.judged is not None
            and not self._bookmarks.is_resumed
            and inputs.digest_of(self._inputs, mark.judged[0]) != mark.judged[1]
        )
        if found is not None and (has_changed or found is not mark):
            if (abandonment := found.abandonment) is not None:
                self.habitus.publish(abandonment)
            mark.progress = mark.moment = mark.judged = None
            mark.is_past_its_questions = mark.has_begun = mark.is_suspended = False

    def inputs(self) -> Any:
        return self._inputs

    async def once(self, phase: Callable[[], Awaitable[Progress]]) -> Progress:
        """The first phase is the start, and the one that follows its clearance is the run."""
        if self._is_cleared:
            now = await phase()  # a result cannot be parked, so a question about it holds nothing
            return now._replace(verdict=None) if now.is_pending else now
        kept, self._has_started = None if self._has_started else self._hold.resume(), True
        if kept is None:
            now = await phase()
            self._note(now)
        elif (now := kept).goes_ahead and self.bookmark.is_suspended:
            self._begin(now)
            return now
        if now.verdict == AGAIN:
            return now
        if now.number == 0 and (now.is_pending or self.bookmark.needs_habitus):
            if now.is_pending or self.habitus.health().away:
                raise self._hold.rest(_AWAY)
            now = now._replace(verdict="stop", reason=_REFUSED) if now.goes_ahead else now
        if now.is_pending:
            return now._replace(verdict="wait")  # nobody can be asked in this process
        if now.verdict == "skip" and self.step.skipped is None:
            raise AirflowSkipException(now.reason)
        if now.goes_ahead:
            self._hold.park_until_due(now)
            self._begin(now)
        self._is_cleared = True
        return now

    def _note(self, now: Progress) -> None:
        mark = self.bookmark
        if now.number and now.event is not None:
            mark.needs_habitus |= now.is_guarded or bool(now.param("enforced"))
            mark.is_past_its_questions |= now.is_past_its_questions and not now.is_guarded
            sent = self.habitus.connection.encoded(now.event | {"data": self._inputs})
            names = sorted(orjson.loads(sent)["data"].keys() - {MARK})
            mark.judged = names, inputs.digest_of(self._inputs, names)

    def _begin(self, now: Progress) -> None:
        """The scheduler is to know what a dead task held, and an approval is to run it once."""
        mark, self._is_cleared = self.bookmark, True
        mark.progress, mark.has_begun, mark.is_suspended = now.at_its_moment(), True, False
        if now.verdict == "approve":
            self._bookmarks.put(mark)
        elif now.number or self._bookmarks.found is not None:
            self._bookmarks.try_to_put(mark)

    async def hold(self, now: Progress, follow: Follow) -> Progress:
        return await self._hold.wait(now, follow)

    async def run(self) -> Any:
        self.has_run = True
        with outcomes.noting_sigterm() as sigterm:
            try:
                return await self.pace.call(self._execute)
            except outcomes.SUCCESSES as success:
                self.raised = success
                return object()  # which no cache serves
            except outcomes.SUSPENSIONS as suspension:
                self.raised = suspension
                # Between its pokes a sensor holds nothing, unless each would need an approval.
                is_deferred = isinstance(suspension, outcomes.DEFERRALS)
                self.keeps_its_start = is_deferred or self.needed_approval
                raise
            except AirflowTaskTimeout as timeout:
                self.raised = timeout
                raise TimedOut(str(timeout)) from None
            except BaseException as error:
                self.raised = error
                if sigterm.is_set():
                    raise Interrupted from error
                raise

    def code_of(self, error: Exception) -> str | None:
        return super().code_of(error) or outcomes.code_of(error)

    def amend(self, failure: Json, error: Exception, is_write: bool) -> None:
        if "message" in failure:
            failure["message"] = inputs.masked(str(error))[: len(failure["message"])]
        if self._is_final(error):
            failure["permanent"] = True
        mark, self.has_reported = self.bookmark, True
        if is_write and (mark.may_have_written or self._bookmarks.is_resumed):
            failure["not_started"] = False
        mark.may_have_written |= self._bookmarks.is_resumed or not Error(**failure).turned_away

    def _is_final(self, error: Exception) -> bool:
        if isinstance(error, (TimedOut, *outcomes.FINAL)):
            return True
        own = self.policy.evaluate(error, self._ti.try_number, self._ti.max_tries, self._context)
        return own.action is RetryAction.FAIL

    def may_retry(self, error: Exception, seconds: float) -> bool:
        self.wanted_delay = seconds
        return False

    def may_retry_protected(self, error: Exception, seconds: float) -> bool:
        self.is_protected_retry = True
        return self.may_retry(error, seconds)

    def to_value(self, result: Any) -> Any:
        return inputs.without_secrets(result)

    def from_value(self, value: Any) -> Any:
        """No value chooses a branch, and with none chosen, Airflow would run them all."""
        if self._ti.task.inherits_from_skipmixin:
            raise self.raised or AirflowSkipException("A rule stood in for a task that branches.")
        return value
