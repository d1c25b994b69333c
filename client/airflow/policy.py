"""The retry policy of a task that has failed: its own, but never sooner than a rule allows."""

import logging
from datetime import timedelta

from airflow.sdk import BaseOperator, Context, RetryAction, RetryDecision, RetryPolicy

log = logging.getLogger("habitus.client")
_MOST_DOUBLINGS = 64


class HabitusRetryPolicy(RetryPolicy):
    """It asks the task's own policy once for an exception, however often it is asked itself."""

    def __init__(self, task: BaseOperator) -> None:
        self._task, self._own = task, task.retry_policy
        self._last: tuple[BaseException, RetryDecision] | None = None
        self.wanted: timedelta | None = None  # a rule's delay

    def evaluate(
        self,
        exception: BaseException,
        try_number: int,
        max_tries: int,
        context: Context | None = None,
    ) -> RetryDecision:
        if self._last is None or self._last[0] is not exception:
            self._last = exception, self._ask(exception, try_number, max_tries, context)
        own = self._last[1]
        if self.wanted is None or own.action is RetryAction.FAIL:
            return own
        least, most = self._own_delay(own, try_number)
        if self.wanted.total_seconds() <= least:
            return own
        delay = max(self.wanted, timedelta(seconds=most))
        return RetryDecision.retry(delay, "A rule of habitus asks for a longer delay.")

    def _ask(
        self, exception: BaseException, try_number: int, max_tries: int, context: Context | None
    ) -> RetryDecision:
        if self._own is not None:
            try:
                decision = self._own.evaluate(
                    exception=exception, try_number=try_number, max_tries=max_tries, context=context
                )
                if isinstance(decision, RetryDecision):
                    return decision
            except Exception:  # as Airflow would
                log.exception("the retry policy of %s raised", self._task.task_id)
        return RetryDecision.default()

    def _own_delay(self, own: RetryDecision, try_number: int) -> tuple[float, float]:
        """Its bounds. Under a backoff, the scheduler adds up to as much again."""
        task = self._task
        if own.action is RetryAction.RETRY and own.retry_delay is not None:
            return (seconds := own.retry_delay.total_seconds()), seconds
        seconds, factor = task.retry_delay.total_seconds(), task.retry_exponential_backoff
        if factor <= 0 or factor == 1:
            return seconds, seconds
        seconds *= factor ** min(try_number - 1, _MOST_DOUBLINGS)
        if isinstance(longest := task.max_retry_delay, timedelta):
            return min(seconds, longest.total_seconds()), min(2 * seconds, longest.total_seconds())
        return seconds, 2 * seconds
