"""Prefect: tasks run under their verdicts. A flow run is a unit of work, and its flow the agent."""

import math
import time
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any, TypeVar

from prefect import Flow, Task
from prefect.client.schemas.objects import FlowRun, State, TaskRun
from prefect.context import FlowRunContext, TaskRunContext

from habitus.client.calls import Call
from habitus.client.client import Habitus, governed
from habitus.client.errors import Halted, SkipRemaining, Unanswered
from habitus.client.pacing import Pace
from habitus.client.results import Function
from habitus.client.runs import Run, Status
from habitus.client.steps import Scope, Step

AnyTask = TypeVar("AnyTask", bound=Task[..., Any])
AnyFlow = TypeVar("AnyFlow", bound=Flow[..., Any])


class HabitusAdapter:
    """Two decorators, which go above Prefect's own. `steps` describes tasks, by their name."""

    def __init__(
        self,
        habitus: Habitus,
        *,
        steps: Mapping[str, Step] | None = None,
        scope: Callable[[FlowRun], Scope] | None = None,
    ) -> None:
        self._habitus, self._steps, self._scope = habitus, dict(steps or {}), scope

    def task(self, task: AnyTask) -> AnyTask:
        """habitus retries inside an attempt. What it gives up on, Prefect's `retries` then get."""
        if not isinstance(task, Task):
            raise TypeError("put this decorator above Prefect's @task")
        step = self._steps.get(task.name) or Step.named(task.name)
        self._habitus.declare(step, task.fn)
        own = copy(task)
        own.fn = governed(task.fn, partial(self._run_task, step, task.fn))
        own.retry_condition_fn = partial(_may_retry, task.retry_condition_fn)
        return own

    def flow(self, flow: AnyFlow) -> AnyFlow:
        """Reports how each run ended, and completes one that is told to skip what remains."""
        if not isinstance(flow, Flow):
            raise TypeError("put this decorator above Prefect's @flow")

        def report_to_habitus(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
            self._run_of(flow.name, flow_run).end(_status(state))
            self._habitus.connection.flush().result()

        own = copy(flow)
        own.fn = governed(flow.fn, partial(_run_flow, flow.fn))
        for ending in ("completion", "failure", "cancellation", "crashed"):
            hooks = f"on_{ending}_hooks"
            setattr(own, hooks, [*getattr(flow, hooks), report_to_habitus])
        return own

    async def _run_task(self, step: Step, function: Function, pace: Pace, *given: Any) -> Any:
        task, flow = TaskRunContext.get(), FlowRunContext.get()
        if task is None:  # called through `.fn`, as in a unit test
            return await self._habitus.call(step, function, pace, *given)
        if flow is not None and flow.flow is not None and flow.flow_run is not None:
            run = self._run_of(flow.flow.name, flow.flow_run)
        else:
            run = self._habitus.run(str(task.task_run.flow_run_id or task.task_run.id))
        call = _TaskCall(self._habitus, pace, step, run, task)
        return await self._habitus.execute(call.of(function, *given))

    def _run_of(self, name: str, flow_run: FlowRun) -> Run:
        scope: Scope = {"agent_id": name}
        if self._scope is not None:
            scope |= self._scope(flow_run)
        return self._habitus.run(str(flow_run.id), **scope)


class _TaskCall(Call):
    first_attempt = None

    def __init__(
        self, habitus: Habitus, pace: Pace, step: Step, run: Run, context: TaskRunContext
    ) -> None:
        super().__init__(habitus, pace, step, run.envelope, str(context.task_run.id))
        self._until = time.monotonic() + (context.task.timeout_seconds or math.inf)

    def seconds_left(self) -> float:
        return max(self._until - time.monotonic(), 0)


async def _run_flow(function: Function, pace: Pace, args: Any, kwargs: Any) -> Any:
    try:
        return await pace.call(function, *args, **kwargs)
    except SkipRemaining:
        return None


def _may_retry(own: Function | None, task: Task[..., Any], run: TaskRun, state: State[Any]) -> Any:
    """Prefect takes an exception here for "do not retry", so this asks habitus nothing."""
    if isinstance(state.data, Halted) and not isinstance(state.data, Unanswered):
        return False
    return True if own is None else own(task, run, state)


def _status(state: State[Any]) -> Status:
    if state.is_completed():
        return "COMPLETED"
    halted = isinstance(getattr(state.data, "result", state.data), Halted)
    return "FAILED" if (state.is_failed() or state.is_crashed()) and not halted else "CANCELLED"
