"""What an activity's timeouts and retry policy leave to an attempt, and to those after it."""

import math
import time
from contextlib import suppress
from datetime import timedelta

from temporalio import activity

_SHARE_TO_SPEND = 0.1  # of an attempt's time, habitus may take this much before the activity begins
_DISPATCH_SECONDS = 2.0  # Temporal's timers may be a second late
_MOST_INTERVALS = 10_000


class Schedule:
    """`number` is the attempt's, without those that were handed back. Times are in seconds.

    Only the server's times are compared, so this worker's clock may be wrong.
    """

    def __init__(self, info: activity.Info) -> None:
        self.number, self._info, self._began = info.attempt, info, time.monotonic()
        self._timeout = _seconds(info.start_to_close_timeout)
        queued = (info.started_time - info.scheduled_time).total_seconds()
        self._deadline = _seconds(info.schedule_to_close_timeout) - queued
        self.allowed = min(self._timeout, self._deadline)
        self.ends_at_deadline = self._deadline <= self._timeout

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    @property
    def now(self) -> float:
        """By the server's clock."""
        return self._info.started_time.timestamp() + self.spent

    @property
    def left(self) -> float:
        return self.allowed - self.spent

    @property
    def allowance(self) -> float:
        """How much longer habitus may hold the activity up, and still begin it in this attempt."""
        return self.allowed * _SHARE_TO_SPEND - self.spent

    @property
    def attempts_left(self) -> float:
        """After this one."""
        if (policy := self._info.retry_policy) is None:
            return 0
        return policy.maximum_attempts - self._info.attempt if policy.maximum_attempts else math.inf

    @property
    def latest_fresh_start(self) -> float:
        """The longest delay after which another attempt still has the whole of its timeout."""
        if self._timeout == math.inf:
            return -math.inf
        return self._deadline - self.spent - self._timeout - _DISPATCH_SECONDS

    @property
    def longest_rest(self) -> float:
        """The longest delay after which another attempt is sure to begin before the deadline."""
        return self._deadline - self.spent - 2 * _DISPATCH_SECONDS

    def interval(self, later: int = 0) -> float:
        """What the policy waits after this attempt, or after one that is so many later."""
        policy = self._info.retry_policy
        assert policy is not None
        first = policy.initial_interval.total_seconds()
        longest = (
            policy.maximum_interval.total_seconds() if policy.maximum_interval else 100 * first
        )
        with suppress(OverflowError):
            return min(first * policy.backoff_coefficient ** (self.number + later - 1), longest)
        return longest

    def goes_on(self, delay: timedelta | None) -> bool:
        """Whether Temporal retries a failure now. `delay` is the error's own."""
        if self.attempts_left <= 0:
            return False
        return (delay.total_seconds() if delay else self.interval()) < self._deadline - self.spent

    def spare(self) -> float:
        """By how much all further attempts may be put off, if each takes its whole timeout."""
        if self._info.is_local:  # the timer of a failed attempt runs on, and ends a later one
            return 0
        if self._deadline == math.inf:
            return math.inf
        slack, attempts = self._slack()
        return max(slack - attempts * self._timeout - _DISPATCH_SECONDS, 0)

    def is_tight(self) -> bool:
        """Whether time that this attempt spends on retries could cost the policy a later one."""
        return self._deadline < math.inf and self.goes_on(None) and not self.spare()

    def longest_pause(self) -> float:
        """It leaves the policy every attempt that it would fit in before the deadline."""
        if self._deadline == math.inf:
            return math.inf
        return max(self.spare(), self._slack()[0] * _SHARE_TO_SPEND)

    def _slack(self) -> tuple[float, int]:
        """The time from the last attempt to the deadline if all fail at once, and their number."""
        slack = self._deadline - self.spent
        for later in range(_MOST_INTERVALS):
            if later >= self.attempts_left or self.interval(later) >= slack:
                return slack, later + 1
            slack -= self.interval(later)
        return slack, _MOST_INTERVALS


def _seconds(timeout: timedelta | None) -> float:
    return timeout.total_seconds() if timeout else math.inf
