"""The task runs and flow runs that the present code is inside, adapted or not."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from prefect import Flow
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext, TaskRunContext
from prefect.task_runners import ThreadPoolTaskRunner

Context = TypeVar("Context", FlowRunContext, TaskRunContext)


class RunningFlow(NamedTuple):
    flow: Flow[..., Any]
    run: FlowRun
    context: FlowRunContext


class Lineage:
    """Both lists begin with the innermost."""

    def __init__(self) -> None:
        self.flows = [
            RunningFlow(context.flow, context.flow_run, context)
            for context in _outwards(FlowRunContext.get())
            if context.flow is not None and context.flow_run is not None
        ]
        tasks: dict[object, TaskRunContext] = {}
        for context in _outwards(TaskRunContext.get()):
            tasks.setdefault(context.task_run.id, context)  # an attempt's, inside its run's own
        self.tasks = list(tasks.values())

    @property
    def is_detached(self) -> bool:
        """Whether the outermost flow runs in another process."""
        return bool(self.flows) and self.flows[-1].context.detached

    @property
    def spans_processes(self) -> bool:
        runners = (flow.context.task_runner for flow in self.flows)
        return self.is_detached or not all(isinstance(r, ThreadPoolTaskRunner) for r in runners)

    @property
    def callers_have_retries(self) -> bool:
        return any(flow.run.empirical_policy.retries for flow in self.flows) or any(
            context.task.retries for context in self.tasks[1:]
        )

    @property
    def a_caller_is_retrying(self) -> bool:
        return any(_is_retrying(flow.run) for flow in self.flows) or any(
            context.task_run.run_count > 1 for context in self.tasks[1:]
        )

    def seconds_left(self, *, from_task: int = 0) -> float:
        """Before the first of them times out."""
        left = [seconds_left(one.start_time, one.task) for one in self.tasks[from_task:]]
        for flow, run, context in self.flows:
            # A context that was sent to another process starts when it arrives.
            began = run.state.timestamp if context.detached and run.state else context.start_time
            left.append(seconds_left(began, flow))
        return min(left, default=math.inf)


def seconds_left(began: datetime, task_or_flow: Any) -> float:
    timeout: float = task_or_flow.timeout_seconds or math.inf
    return max(timeout - (datetime.now(UTC) - began).total_seconds(), 0)


def uow_id_of(run: FlowRun) -> str:
    """A run that is started again, other than by its `retries`, is new work with a new ending."""
    is_new = run.run_count > 1 and not _is_retrying(run)  # a resumed run is not counted again
    return f"{run.id}-{run.run_count}" if is_new else str(run.id)


def _is_retrying(run: FlowRun) -> bool:
    return run.empirical_policy.retry_type == "in_process"


def _outwards(context: Context | None) -> Iterator[Context]:
    """Prefect has no public way to a context's parent, and finds a transaction's in this one."""
    while context is not None:
        yield context
        parent = getattr(context._token, "old_value", None)
        context = parent if isinstance(parent, type(context)) else None
