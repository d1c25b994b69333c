"""The two decorators, and how Prefect's runs become units of work."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any, TypeVar

from prefect import Flow, Task
from prefect.client.schemas.objects import FlowRun, State, TaskRun
from prefect.context import TaskRunContext

from habitus.client.client import Habitus
from habitus.client.declared import Declared
from habitus.client.prefect.flows import run_flow, status_of
from habitus.client.prefect.functions import TaskFunction, flow_function, task_function
from habitus.client.prefect.hooks import Ending, guard_task, with_ending
from habitus.client.prefect.lineage import Lineage, uow_id_of
from habitus.client.prefect.tasks import Attempt, TaskCall
from habitus.client.runs import Run
from habitus.client.steps import Scope, Step
from habitus.client.sync_async import Pace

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
        step, own = self._steps.get(task.name) or Step.named(task.name), copy(task)
        if not (isinstance(task.fn, TaskFunction) and task.fn.adapted_as == (self, step.name)):
            run = partial(self._run_task, self._habitus.declare(step, task.fn))
            own.fn = task_function(task.fn, run, adapted_as=(self, step.name))
        return own

    def flow(self, flow: AnyFlow) -> AnyFlow:
        """Reports how each run ended, and ends one that a task has halted."""
        if not isinstance(flow, Flow):
            raise TypeError("put this decorator above Prefect's @flow")
        ending = Ending(self._end_flow_run)
        own = with_ending(flow, ending)
        own.fn = flow_function(flow.fn, partial(run_flow, flow.fn, ending))
        return own

    def current_run(self) -> Run | None:
        """That of the flow run around the caller, to ask for guidance. Do not enter or end it."""
        flows = Lineage().flows
        return self._run_of(*flows[0][:2]) if flows else None

    async def _run_task(self, declared: Declared, pace: Pace, *given: Any) -> Any:
        step, function = declared.step, declared.function
        if (context := TaskRunContext.get()) is None:  # called through `.fn`, as in a unit test
            return await self._habitus.call(step, function, pace, *given)
        lineage = Lineage()
        attempt = Attempt(context, lineage, function)
        if lineage.flows:
            run = self._run_of(*lineage.flows[0][:2])
        else:
            run = self._habitus.run(str(context.task_run.flow_run_id or context.task_run.id))
        key = None
        if attempt.is_own:
            is_alone = context.task_run.flow_run_id is None
            guard_task(context.task, Ending(self._end_task_run) if is_alone else None)
            key = str(context.task_run.id)
            if not step.approval:  # no new name is a way round that
                step = self._steps.get(context.task.name) or step
        call = TaskCall(self._habitus, pace, step, run.envelope, attempt, key)
        call.variant = declared.variant
        call.of(function, *given)
        return await attempt.run(call)

    def _run_of(self, flow: Flow[..., Any], flow_run: FlowRun) -> Run:
        scope: Scope = {"agent_id": flow.name}
        if self._scope is not None:
            scope |= self._scope(flow_run)
        return self._habitus.run(uow_id_of(flow_run), **scope)

    def _end_flow_run(self, flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
        self._run_of(flow, flow_run).end(status_of(state, flow_run))
        self._habitus.connection.flush().result()

    def _end_task_run(self, task: Task[..., Any], task_run: TaskRun, state: State[Any]) -> None:
        """One that is in no flow is a unit of work by itself."""
        if task_run.flow_run_id is None:
            self._habitus.run(str(task_run.id)).end(status_of(state))
