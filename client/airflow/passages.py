"""One passage of a task through a process, from its bookmark to what Airflow is told."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import (
    AirflowSkipException,
    AirflowTaskTimeout,
)
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from habitus.client.airflow import halts, outcomes
from habitus.client.airflow.bookmarks import Bookmark, Bookmarks
from habitus.client.airflow.holding import Parked
from habitus.client.airflow.runs import open_run, run_of
from habitus.client.airflow.tasks import TaskCall
from habitus.client.client import Habitus
from habitus.client.errors import Halted, SkipRemaining, Unanswered
from habitus.client.sync_async import finish

log = logging.getLogger("habitus.client")


class Passage:
    """`execute` runs the operator, under its `execution_timeout`."""

    def __init__(
        self,
        habitus: Habitus,
        ti: RuntimeTaskInstance,
        context: Context,
        execute: Callable[[], Any],
    ) -> None:
        self._ti, self._execute = ti, execute
        self._run = run = run_of(habitus, context["dag_run"])
        self._bookmarks = Bookmarks(ti, context, run.id)
        self._call = TaskCall(habitus, run.envelope, ti, context, self._bookmarks, execute)

    def run(self) -> Any:
        """It raises `Parked`, or else what the task runner is to see."""
        token = open_run.set(self._run)
        try:
            if self._bookmarks.is_resumed and not self._call.bookmark.is_suspended:
                return self._execute()  # it began in a trigger, or before the adapter was on
            return self._outcome()
        finally:
            open_run.reset(token)

    def _outcome(self) -> Any:
        call = self._call
        try:
            self._check_not_stopped()
            result = finish(call.habitus.execute(call))
            if isinstance(call.raised, AirflowTaskTimeout):  # a value does not stand in for that
                raise call.raised
        except Parked as parked:
            self._bookmarks.put(call.bookmark)
            ending: BaseException = parked
        except outcomes.SUSPENSIONS as suspension:
            ending = self._suspend(suspension)
        except (outcomes.TimedOut, outcomes.Interrupted) as stand_in:
            ending = self._fail(call.raised or stand_in)
        except Unanswered as unanswered:
            ending = self._fail(unanswered)
        except Halted as halt:
            ending = self._halt(halt)
        except BaseException as error:
            ending = self._fail(error)
        else:
            self._bookmarks.try_to_put(None)
            if not isinstance(call.raised, outcomes.SUCCESSES):
                return result
            ending = call.raised
        raise ending  # out here, or the log would show what it replaces as its cause

    def _check_not_stopped(self) -> None:
        try:
            if not self._bookmarks.is_resumed:
                halts.check_not_stopped(self._ti, self._run.id)
        except halts.RunWasStopped:
            if (abandonment := self._call.bookmark.abandonment) is not None:
                self._call.habitus.publish(abandonment)
            raise

    def _suspend(self, suspension: BaseException) -> BaseException:
        mark = self._call.bookmark
        if self._call.keeps_its_start:
            mark.is_suspended = True
        else:
            mark = self._next(mark.attempt, mark.try_number)
        mark.may_have_written = True
        self._bookmarks.try_to_put(mark)
        return suspension

    def _halt(self, halt: Halted) -> BaseException:
        self._bookmarks.try_to_put(None)
        if isinstance(halt, SkipRemaining):
            halts.skip_the_rest(self._ti)
            return AirflowSkipException(str(halt))
        failure = halts.failure_for(self._ti, halt, self._run.id)
        failure.__cause__ = halt.__cause__
        return failure

    def _fail(self, error: BaseException) -> BaseException:
        """A rule never brings a try of Airflow's forward, and never takes one away."""
        call, ti, mark = self._call, self._ti, self._call.bookmark
        server, wanted = ti._ti_context_from_server, call.wanted_delay
        has_a_try = bool(server and server.should_retry)
        attempt = call.next_attempt or (call.first_attempt or 1) + call.has_run
        ti.task.retry_policy = call.policy
        if wanted is not None and (call.is_protected_retry or not has_a_try):
            again = self._next(attempt, ti.try_number)
            again.is_past_its_questions, again.judged = True, mark.judged
            if self._bookmarks.try_to_put(again):  # or nothing would count the attempts
                log.warning("%s failed", ti.task_id, exc_info=error)
                return Parked(f"A rule retries it in {wanted:g} s.", wanted)
        call.policy.wanted = None if wanted is None else timedelta(seconds=wanted)
        is_over = not has_a_try or isinstance(error, (AirflowSkipException, *outcomes.FINAL))
        following = self._next(attempt, ti.try_number + 1)
        following.may_have_written |= call.has_run and not call.has_reported
        self._bookmarks.try_to_put(None if is_over else following)
        return error

    def _next(self, attempt: int, try_number: int) -> Bookmark:
        """For a new start."""
        mark = self._call.bookmark
        return Bookmark(
            step_key=mark.step_key,
            try_number=try_number,
            attempt=attempt,
            excused=self._call.excused,
            may_have_written=mark.may_have_written,
            needs_habitus=mark.needs_habitus,
        )
