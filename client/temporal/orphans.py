"""Finding the workflows that ended with an approval open, and that no worker is watching.

A worker watches only the runs whose activities came to it, and forgets them when it stops.
"""

import asyncio
import logging
import re
from contextvars import Context
from datetime import timedelta

from temporalio.client import Client

from habitus.client.client import Habitus
from habitus.client.sync_async import AWAITING
from habitus.client.temporal.endings import Endings

log = logging.getLogger("habitus.client")
_PAUSE, _PATIENCE = 30.0, 10.0  # seconds
_MOST_USERS, _RUNS_A_QUERY = 100, 100
_RUN_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # no other text gets in a query


class Orphans:
    """An engine's key lists questions only by user: the client's own, and those that are noted."""

    def __init__(self, habitus: Habitus, client: Client, endings: Endings) -> None:
        self._habitus, self._client, self._endings = habitus, client, endings
        self._users: dict[str, None] = {}  # the latest is last
        self._looking: asyncio.Task[None] | None = None

    def start(self) -> None:
        self.stop()
        self._looking = asyncio.create_task(self._keep_looking(), context=Context())

    def stop(self) -> None:
        if self._looking is not None:
            self._looking.cancel()

    def note(self, user_id: str) -> None:
        """An activity of theirs waits under a guard."""
        self._users.pop(user_id, None)
        self._users[user_id] = None
        if len(self._users) > _MOST_USERS:
            del self._users[next(iter(self._users))]

    async def _keep_looking(self) -> None:
        while True:
            for user_id in dict.fromkeys([self._habitus.user_id, *self._users]):
                try:
                    await self._look(user_id)
                except Exception as error:
                    log.warning("Temporal did not say which workflows have ended: %s", error)
                    break
            await asyncio.sleep(_PAUSE)

    async def _look(self, user_id: str) -> None:
        questions = await AWAITING.result(self._habitus.connection.questions(user_id, _PATIENCE))
        if questions is None:
            return
        if not questions:
            self._users.pop(user_id, None)
        agents = {
            one["uow_id"]: one.get("agent_id")
            for one in questions
            if one["kind"] == "approval" and _RUN_ID.fullmatch(one["uow_id"])
        }
        quoted, patience = [f"'{run_id}'" for run_id in agents], timedelta(seconds=_PATIENCE)
        for first in range(0, len(quoted), _RUNS_A_QUERY):
            run_ids = ", ".join(quoted[first : first + _RUNS_A_QUERY])
            query = f"RunId IN ({run_ids}) AND ExecutionStatus != 'Running'"
            async for ended in self._client.list_workflows(query, rpc_timeout=patience):
                agent_id = agents[ended.run_id] or ended.workflow_type
                run = self._habitus.run(ended.run_id, user_id=user_id, agent_id=agent_id)
                self._endings.adopt(ended.id, run)
