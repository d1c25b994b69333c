"""The worker's interceptor. A workflow run is a unit of work, and its type is the agent."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import (
    ActivityInboundInterceptor,
    ActivityOutboundInterceptor,
    ExecuteActivityInput,
    Interceptor,
)

from habitus.client.client import Habitus
from habitus.client.runs import Run
from habitus.client.steps import Scope, Step
from habitus.client.temporal.attempts import ActivityAttempt, Shared
from habitus.client.temporal.bookmarks import Bookmark
from habitus.client.temporal.endings import Endings
from habitus.client.temporal.handovers import Handovers
from habitus.client.temporal.orphans import Orphans
from habitus.client.temporal.running import Heartbeats
from habitus.client.temporal.server import Server


class HabitusInterceptor(Interceptor):
    """`client` reaches Temporal's server. `steps` describes activities, by their type."""

    def __init__(
        self,
        habitus: Habitus,
        client: Client,
        *,
        steps: Mapping[str, Step] | None = None,
        scope: Callable[[activity.Info], Scope] | None = None,
    ) -> None:
        self.habitus, self._steps, self._scope = habitus, dict(steps or {}), scope
        self._endings, server = Endings(client), Server(client)
        orphans = Orphans(habitus, client, self._endings)
        self.shared = Shared(habitus, server, Handovers(server), self._endings, orphans)

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self)

    async def __aenter__(self) -> Self:
        self.shared.orphans.start()
        return self

    async def __aexit__(self, *error: object) -> None:
        """Report the workflows that have ended since the last look."""
        self.shared.orphans.stop()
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
            self._endings.watch(info.workflow_id, run, info.activity_id)
        return run


class _Inbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, owner: HabitusInterceptor) -> None:
        super().__init__(next)
        self._owner = owner

    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        self._bookmark = Bookmark(self._owner.shared.server, outbound.info())
        self._heartbeats = Heartbeats(outbound, self._bookmark)
        super().init(self._heartbeats)

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        owner, info = self._owner, activity.info()

        async def function(handed_back: int) -> Any:
            with self._heartbeats.left_to_the_activity(handed_back):
                try:
                    return await self.next.execute_activity(input)
                finally:
                    # For a sync activity the SDK swaps in a heartbeat that blocks on this loop.
                    if input.executor is not None:
                        self.next.init(self._heartbeats)

        attempt = ActivityAttempt(owner.shared, info, self._bookmark, function)
        run = owner.run_of(info)
        # Decorated steps join the run. It is never left: the workflow's ending is the run's, and
        # the context goes with this attempt's task.
        run.__enter__()
        async with self._heartbeats.kept_up(is_sync=input.executor is not None):
            return await attempt.execute(owner.step_of(info), run, input)
