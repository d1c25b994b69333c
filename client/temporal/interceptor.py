"""The worker's interceptor. A workflow run is a unit of work, and its type is the agent."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    ActivityInboundInterceptor,
    ActivityOutboundInterceptor,
    ExecuteActivityInput,
    Interceptor,
)

from habitus.client.client import Habitus
from habitus.client.errors import Halted, Unanswered
from habitus.client.runs import Run
from habitus.client.steps import Scope, Step
from habitus.client.temporal.activities import ActivityCall
from habitus.client.temporal.endings import Endings
from habitus.client.temporal.heartbeats import Heartbeats


class HabitusInterceptor(Interceptor):
    """`client` is asked how workflows ended. `steps` describes activities, by their type."""

    def __init__(
        self,
        habitus: Habitus,
        client: Client,
        *,
        steps: Mapping[str, Step] | None = None,
        scope: Callable[[activity.Info], Scope] | None = None,
    ) -> None:
        self.habitus, self._steps, self._scope = habitus, dict(steps or {}), scope
        self._endings = Endings(client)

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        """Report the workflows that have ended since the last look."""
        await self._endings.close(self.habitus.connection.settings.deadline_seconds)
        await self.habitus.aflush(self.habitus.connection.settings.deadline_seconds)

    def step_of(self, info: activity.Info) -> Step:
        return self._steps.get(info.activity_type) or Step.named(info.activity_type)

    def run_of(self, info: activity.Info) -> Run:
        scope: Scope = {"agent_id": info.workflow_type or info.activity_type}
        if self._scope is not None:
            scope |= self._scope(info)
        run = self.habitus.run(info.workflow_run_id or info.activity_run_id, **scope)
        if info.workflow_id and info.workflow_run_id:
            self._endings.watch(info.workflow_id, run)
        return run


class _Inbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, owner: HabitusInterceptor) -> None:
        super().__init__(next)
        self._owner = owner

    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        self._heartbeats = Heartbeats(outbound)
        super().init(self._heartbeats)

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        owner, info = self._owner, activity.info()

        async def attempt() -> Any:
            with self._heartbeats.left_to_the_activity():
                try:
                    return await self.next.execute_activity(input)
                finally:
                    # For a sync activity the SDK swaps in a heartbeat that blocks on this loop.
                    if input.executor is not None:
                        self.next.init(self._heartbeats)

        run = owner.run_of(info)
        call = ActivityCall(owner.habitus, owner.step_of(info), run.envelope, info, attempt)
        try:
            async with self._heartbeats.kept_up():
                return await owner.habitus.execute(call.of(input.fn, input.args, {}))
        except Halted as halted:
            final = not isinstance(halted, Unanswered)
            kind = type(halted).__name__
            raise ApplicationError(str(halted), type=kind, non_retryable=final) from None
