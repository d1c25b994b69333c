"""Running an activity's function, keeping it alive, and noticing when Temporal stops waiting."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any

from temporalio import activity
from temporalio.worker import ActivityOutboundInterceptor

from habitus.client.temporal.bookmarks import Bookmark
from habitus.client.temporal.schedule import Schedule

_LONGEST_BEAT = 1.0
_LOOK_SECONDS = 1.0  # a sync activity's cancellation cannot be awaited


class Heartbeats(ActivityOutboundInterceptor):
    """It remembers the activity's last details: ours repeat them, and a retry resumes from them."""

    def __init__(self, next: ActivityOutboundInterceptor, bookmark: Bookmark) -> None:
        super().__init__(next)
        self._bookmark = bookmark
        self._info = self._given = replace(next.info(), heartbeat_details=bookmark.own_details)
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
            elif timeout and not await self._bookmark.renew(timeout.total_seconds()):
                super().heartbeat(*self._details)


def _without(handed_back: int, info: activity.Info) -> activity.Info:
    """An activity that counts its attempts must not see those in which it did not run."""
    if handed_back and (policy := info.retry_policy) and policy.maximum_attempts:
        fewer = max(policy.maximum_attempts - handed_back, 1)
        info = replace(info, retry_policy=replace(policy, maximum_attempts=fewer))
    return replace(info, attempt=info.attempt - handed_back)


class Runner:
    """The function has a task of its own, since a thread that hangs cannot be interrupted."""

    def __init__(self, function: Callable[[], Coroutine[Any, Any, Any]], schedule: Schedule):
        self._function, self._schedule = function, schedule
        self.runs = 0
        self.latest: asyncio.Task[Any] | None = None
        self.timed_out = False  # while the function ran

    @property
    def is_dead(self) -> bool:
        """Temporal may have begun the next attempt already."""
        details = activity.cancellation_details()
        return self._schedule.left <= 0 or (details is not None and details.timed_out)

    async def run(self) -> Any:
        self.runs += 1
        task = self.latest = asyncio.create_task(self._function())
        while not task.done() and not self.is_dead:
            try:
                await asyncio.wait([task], timeout=min(self._schedule.left, _LOOK_SECONDS))
            except asyncio.CancelledError as cancellation:
                task.cancel(*cancellation.args)  # what to make of it is for the activity to say
                uncancel()
        if self.is_dead:
            self.timed_out = True
            raise TimeoutError("The activity outlasted its timeout.")
        return task.result()


def uncancel() -> None:
    task = asyncio.current_task()
    assert task is not None
    task.uncancel()
