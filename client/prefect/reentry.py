"""Having Prefect enter a task's function again, with a new timeout and at no cost in retries.

Prefect cannot stop a timeout's clock, and has no public way to its engine.
"""

import inspect
import sys
from dataclasses import dataclass
from traceback import walk_stack
from typing import Any

from prefect.context import TaskRunContext
from prefect.transactions import IsolationLevel

from habitus.client.calls import Progress
from habitus.client.prefect import transactions
from habitus.client.sync_async import AWAITING, BLOCKING, Pace, finish, plain

_RESUMED = "habitus_resumed"


@dataclass
class Reentry(Exception):
    """The next entry is to come after `seconds`, and to go on from `progress` or start again."""

    progress: Progress | None
    seconds: float
    attempt: int | None
    excused: int
    waiting_since: float | None

    __hash__ = Exception.__hash__


class Engine:
    """That of one task run."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._pace: Pace = (
            AWAITING if inspect.iscoroutinefunction(engine.handle_retry) else BLOCKING
        )
        self.resumed: Reentry | None = vars(engine).pop(_RESUMED, None)

    @classmethod
    def of(cls, context: TaskRunContext) -> "Engine | None":
        for frame, _ in walk_stack(sys._getframe()):
            if frame.f_code.co_name == "call_task_fn":
                engine: Any = frame.f_locals.get("self")
                is_its = (
                    getattr(getattr(engine, "task_run", None), "id", None) == context.task_run.id
                )
                return cls(engine) if is_its and hasattr(engine, "handle_retry") else None
        return None

    def awaits(self, pace: Pace) -> bool:
        """It does not if a sync function has handed it a coroutine."""
        return plain(pace) is self._pace

    async def expect(self, reentry: Reentry, transaction: Any) -> None:
        """Call this before the exception is raised to the engine."""
        engine, pace = self._engine, self._pace
        if transaction is not None:  # one that is rolled back takes those around it along
            await transactions.reopen(transaction, pace)
            transaction.write_on_commit = False
            await pace.call(transaction.commit)
            transaction.isolation_level = IsolationLevel.READ_COMMITTED  # it has no lock now

        async def handle_retry(error: Exception) -> Any:
            del engine.handle_retry
            if error is not reentry:
                return await pace.call(engine.handle_retry, error)
            await pace.sleep(reentry.seconds)
            vars(engine)[_RESUMED] = reentry
            return True

        def blocking(error: Exception) -> Any:
            return finish(handle_retry(error))

        engine.handle_retry = handle_retry if pace is AWAITING else blocking
