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
from habitus.client.known_rules import AWAY
from habitus.client.replacing import HALTS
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
        self.result: Any = None  # the operator's own, as is what it `raised`
        self.raised: BaseException | None = None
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
            ran = await phase()  # a result cannot be parked, so a question about it holds nothing
            return ran._replace(verdict=None) if ran.is_pending else ran
        now = None if self._has_started else self._hold.resume()
        self._has_started = True
        if now is None:
            self._note(now := await phase())
        if not self.bookmark.is_suspended:
            now = self._checked(now)
        if now.is_pending:
            # Nobody can be asked in this process, so a question is waited for in habitus's inbox.
            return now._replace(verdict="wait") if now.verdict == "ask" else now
        self._is_cleared = True
        if now.verdict not in HALTS:
            self._begin(now)
        return now

    def _note(self, now: Progress) -> None:
        mark = self.bookmark
        if now.number and now.event is not None:
            mark.needs_habitus |= now.is_guarded or bool(now.param("enforced"))
            mark.is_past_its_questions |= now.may_start_again
            sent = self.habitus.connection.encoded(now.event | {"data": self._inputs})
            earlier = mark.judged[0] if mark.judged else ()
            names = sorted({*earlier, *orjson.loads(sent)["data"]} - {MARK})
            mark.judged = names, inputs.digest_of(self._inputs, names)

    def _checked(self, now: Progress) -> Progress:
        """It raises if the task is to leave its worker without having run."""
        if now.number == 0 and now.verdict not in (AGAIN, *HALTS):  # it is no word of habitus
            needs_habitus = self.bookmark.needs_habitus
            if now.verdict in ("wait", AWAY) or (needs_habitus and self.habitus.health().away):
                raise self._hold.rest(_AWAY)
            if needs_habitus:
                return now._replace(verdict="stop", reason=_REFUSED)
        if now.verdict == "skip" and self.step.skipped is None:
            raise AirflowSkipException(now.reason)
        if now.goes_ahead:
            self._hold.park_until_due(now)
        return now

    def _begin(self, now: Progress) -> None:
        """The scheduler is to know what a dead task held, and an approval is to run it once."""
        mark = self.bookmark
        # A task runs after all if what is to stand in for it cannot be had.
        mark.progress = (now if now.goes_ahead else now._replace(verdict=None)).at_its_moment()
        mark.has_begun, mark.is_suspended = True, False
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
                self.result = await self.pace.call(self._execute)
                return self.result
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
