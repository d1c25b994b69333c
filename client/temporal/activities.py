"""An activity as a step: how long it has, and who retries it."""

import math
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, CancelledError

from habitus.client.calls import Call
from habitus.client.client import Habitus
from habitus.client.pacing import AWAITING
from habitus.client.steps import Step
from habitus.schemas.envelope import Json


class ActivityCall(Call):
    passes = (CancelledError,)

    def __init__(
        self,
        habitus: Habitus,
        step: Step,
        envelope: Json,
        info: activity.Info,
        attempt: Callable[[], Awaitable[Any]],
    ) -> None:
        super().__init__(habitus, AWAITING, step, envelope, info.activity_id)
        self.first_attempt, self._info, self._attempt = info.attempt, info, attempt
        self._until = time.monotonic() + _seconds_allowed(info)

    async def run(self) -> Any:
        return await self._attempt()

    def seconds_left(self) -> float:
        return max(self._until - time.monotonic(), 0)

    def code_of(self, error: Exception) -> str | None:
        """An ApplicationError's type is its code, unless its cause has one to give."""
        is_bare = isinstance(error, ApplicationError) and error.__cause__ is None
        return super().code_of(error) or (_type_of(error) if is_bare else None)

    def may_retry(self, error: Exception, seconds: float) -> bool:
        """Temporal's timers outlive this worker, so it retries while its policy lets it."""
        policy = self._info.retry_policy
        known = error if isinstance(error, ApplicationError) else None
        barred = (policy and policy.non_retryable_error_types) or ()
        if policy is None or (known and known.non_retryable) or _type_of(error) in barred:
            return False
        if self._info.attempt >= policy.maximum_attempts > 0:
            return super().may_retry(error, seconds)
        if known and known.next_retry_delay:
            return False
        # The same failure as the SDK would make of the exception, but for its delay.
        handed_over = ApplicationError(
            known.message if known else str(error),
            *(known.details if known else ()),
            type=known.type if known else _type_of(error),
            next_retry_delay=timedelta(seconds=seconds),
            **({"category": known.category} if known else {}),  # type: ignore[arg-type]
        )
        raise handed_over.with_traceback(error.__traceback__) from error.__cause__


def _type_of(error: Exception) -> str | None:
    return error.type if isinstance(error, ApplicationError) else type(error).__name__


def _seconds_allowed(info: activity.Info) -> float:
    """Only the server's times are compared, so this worker's clock may be wrong."""
    allowed = [math.inf]
    if info.start_to_close_timeout:
        allowed.append(info.start_to_close_timeout.total_seconds())
    if info.schedule_to_close_timeout:
        spent = info.started_time - info.scheduled_time
        allowed.append((info.schedule_to_close_timeout - spent).total_seconds())
    return min(allowed)
