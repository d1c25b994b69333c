"""Keeping an activity alive while it is habitus that it waits for."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any

from temporalio import activity
from temporalio.worker import ActivityOutboundInterceptor

_LONGEST_BEAT = 1.0


class Heartbeats(ActivityOutboundInterceptor):
    """It remembers the activity's last details: ours repeat them, and a retry resumes from them."""

    def __init__(self, next: ActivityOutboundInterceptor) -> None:
        super().__init__(next)
        self._info = self._given = next.info()
        self._details = self._info.heartbeat_details
        self._activity_runs = False

    def info(self) -> activity.Info:
        return self._info

    def heartbeat(self, *details: Any) -> None:
        self._details = list(details)
        super().heartbeat(*details)

    @contextmanager
    def left_to_the_activity(self, handed_back: int) -> Iterator[None]:
        """An activity that hangs must still miss its heartbeats."""
        if activity.is_cancelled():
            raise asyncio.CancelledError
        self._info = replace(_without(handed_back, self._given), heartbeat_details=self._details)
        self._activity_runs = True
        try:
            yield
        finally:
            self._activity_runs = False

    @asynccontextmanager
    async def kept_up(self, *, is_sync: bool) -> AsyncIterator[None]:
        waiting = asyncio.current_task()
        assert waiting is not None
        beating = asyncio.create_task(self._beat(waiting if is_sync else None))
        try:
            yield
        finally:
            beating.cancel()

    async def _beat(self, waiting: asyncio.Task[Any] | None) -> None:
        timeout = self._info.heartbeat_timeout
        pause = min(timeout.total_seconds() / 4, _LONGEST_BEAT) if timeout else _LONGEST_BEAT
        while True:
            await asyncio.sleep(pause)
            if self._activity_runs:
                continue
            if waiting is not None and activity.is_cancelled():
                waiting.cancel()  # the SDK cancels only the thread of a sync activity
                waiting = None
            elif timeout:
                super().heartbeat(*self._details)


def _without(handed_back: int, info: activity.Info) -> activity.Info:
    """An activity that counts its attempts must not see those in which it did not run."""
    if handed_back and (policy := info.retry_policy) and policy.maximum_attempts:
        fewer = max(policy.maximum_attempts - handed_back, 1)
        info = replace(info, retry_policy=replace(policy, maximum_attempts=fewer))
    return replace(info, attempt=info.attempt - handed_back)
