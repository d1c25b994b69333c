"""Running an activity's function, and noticing when Temporal has stopped waiting for it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from temporalio import activity

from habitus.client.temporal.schedule import Schedule

_LOOK_SECONDS = 1.0  # a sync activity's cancellation cannot be awaited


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
