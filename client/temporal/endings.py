"""Learning how workflows ended, from outside them.

A workflow interceptor could not report that without I/O, or without a command in the history,
which would break the replay of every workflow that began before it was added.
"""

import asyncio
import logging
import time
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from datetime import timedelta

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from habitus.client.runs import Run, Status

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


@dataclass
class _Watched:
    workflow_id: str
    run: Run
    due: float
    pause: float = _FIRST_PAUSE


class Endings:
    """One request at a time, and ever more seldom for a workflow that starts no activity here."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._watched: dict[str, _Watched] = {}
        self._looking: asyncio.Task[None] | None = None

    def watch(self, workflow_id: str, run: Run) -> None:
        self._watched.pop(run.id, None)
        self._watched[run.id] = _Watched(workflow_id, run, time.monotonic() + _FIRST_PAUSE)
        if len(self._watched) > _MOST_RUNS:
            del self._watched[next(iter(self._watched))]
        if self._looking is None or self._looking.done():
            # In the activity's context, the task would keep that activity's objects alive.
            self._looking = asyncio.create_task(self._keep_looking(), context=Context())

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
        run = watched.run
        handle = self._client.get_workflow_handle(watched.workflow_id, run_id=run.id)
        try:
            status = _STATUSES.get(
                (await handle.describe(rpc_timeout=timedelta(seconds=10))).status
            )
        except Exception as error:
            log.warning("Temporal did not say how run %s stands: %s", run.id, error)
            if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
                self._watched.pop(run.id, None)
            return
        if status is not None:
            run.end(status)
            self._watched.pop(run.id, None)
