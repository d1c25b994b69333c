"""Learning how workflows ended, from outside them.

A workflow interceptor could not report that without I/O, or without a command in the history,
which would break the replay of every workflow that began before it was added.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from habitus.client.errors import Rejected, SkipRemaining, Stopped, behind
from habitus.client.runs import Run, Status, status_after

log = logging.getLogger("habitus.client")
_MOST_RUNS = 10_000
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_STATUSES: dict[WorkflowExecutionStatus | None, Status] = {
    WorkflowExecutionStatus.COMPLETED: "COMPLETED",
    WorkflowExecutionStatus.CONTINUED_AS_NEW: "COMPLETED",
    WorkflowExecutionStatus.FAILED: "FAILED",
    WorkflowExecutionStatus.TIMED_OUT: "FAILED",
    WorkflowExecutionStatus.CANCELED: "CANCELLED",
    WorkflowExecutionStatus.TERMINATED: "CANCELLED",
}
_HALTS = {halt.__name__: status_after(halt()) for halt in (Stopped, SkipRemaining, Rejected)}
_PATIENCE = timedelta(seconds=10)


@dataclass
class _Watched:
    workflow_id: str
    run: Run
    due: float
    pause: float = _FIRST_PAUSE
    parked: dict[str, Callable[[], None]] = field(default_factory=dict)  # by activity id


class Endings:
    """One request at a time, and ever more seldom for a workflow that starts no activity here."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._watched: dict[str, _Watched] = {}
        self._looking: asyncio.Task[None] | None = None

    def watch(self, workflow_id: str, run: Run, activity_id: str) -> None:
        parked = before.parked if (before := self._watched.pop(run.id, None)) else {}
        parked.pop(activity_id, None)
        self._add(workflow_id, run, parked)

    def adopt(self, workflow_id: str, run: Run) -> None:
        """One that another worker may have been the last to watch."""
        if run.id not in self._watched:
            self._add(workflow_id, run, {})

    def _add(self, workflow_id: str, run: Run, parked: dict[str, Callable[[], None]]) -> None:
        due = time.monotonic() + _FIRST_PAUSE
        self._watched[run.id] = _Watched(workflow_id, run, due, parked=parked)
        if len(self._watched) > _MOST_RUNS:
            del self._watched[next(iter(self._watched))]
        if self._looking is None or self._looking.done():
            # In the activity's context, the task would keep that activity's objects alive.
            self._looking = asyncio.create_task(self._keep_looking(), context=Context())

    def when_gone(self, run_id: str, activity_id: str, give_up: Callable[[], None]) -> None:
        """Call that if the activity stops being pending before another attempt comes here."""
        if watched := self._watched.get(run_id):
            watched.parked[activity_id] = give_up
            watched.pause, watched.due = _FIRST_PAUSE, time.monotonic() + _FIRST_PAUSE

    def put_off(self, run_id: str, seconds: float) -> None:
        """Its activity rests for that long, and thousands of others may be resting too."""
        if (watched := self._watched.get(run_id)) and not watched.parked:
            watched.pause = max(seconds, _FIRST_PAUSE)
            watched.due = time.monotonic() + seconds + 2 * _FIRST_PAUSE

    async def close(self, seconds: float) -> None:
        if self._looking is not None:
            self._looking.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for watched in reversed(list(self._watched.values())):
                    await self._look(watched)

    async def _keep_looking(self) -> None:
        while self._watched:
            await asyncio.sleep(_FIRST_PAUSE)
            for watched in [w for w in self._watched.values() if w.due <= time.monotonic()]:
                await self._look(watched)

    async def _look(self, watched: _Watched) -> None:
        watched.pause = min(watched.pause * 2, _LONGEST_PAUSE)
        watched.due = time.monotonic() + watched.pause
        run, parked = watched.run, dict(watched.parked)
        handle = self._client.get_workflow_handle(watched.workflow_id, run_id=run.id)
        try:
            found = await handle.describe(rpc_timeout=_PATIENCE)
        except Exception as error:
            log.warning("Temporal did not say how run %s stands: %s", run.id, error)
            if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
                self._watched.pop(run.id, None)
            return
        status = _STATUSES.get(found.status)
        pending = {one.activity_id for one in found.raw_description.pending_activities}
        for activity_id, give_up in parked.items():
            if (status or activity_id not in pending) and watched.parked.get(
                activity_id
            ) is give_up:
                watched.parked.pop(activity_id)()
        if found.status == WorkflowExecutionStatus.FAILED:
            status = await _status_of_failed(handle)
        if status is not None:
            run.end(status)
            self._watched.pop(run.id, None)


async def _status_of_failed(handle: WorkflowHandle[Any, Any]) -> Status:
    """A halt that a workflow lets through fails it, but is no failure of the rules that acted."""
    with suppress(Exception):
        try:
            await handle.result(follow_runs=False, rpc_timeout=_PATIENCE)
        except WorkflowFailureError as failure:
            types = (each.type for each in behind(failure) if isinstance(each, ApplicationError))
            return next((_HALTS[kind] for kind in types if kind in _HALTS), "FAILED")
    return "FAILED"
