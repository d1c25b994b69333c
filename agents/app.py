"""The agents, bound to Faust.

Those of one side share each lane's state and its one commit, so Faust runs them together: one
Faust agent for the lanes of users, and one for the lanes of roles.
"""

from collections.abc import Callable

import structlog
from faust.types import StreamT

from habitus.agents.topology import AGENTS
from habitus.drivers.stack.runner import Runner
from habitus.schemas.envelope import Side
from habitus.streams.consumer import Fetched
from habitus.streams.faust_app import App

log = structlog.get_logger()
_SIDES: tuple[Side, ...] = ("user", "role")


def add_agents(app: App, runner: Runner, halt: Callable[[BaseException], None]) -> None:
    async def run(batches: StreamT[Fetched]) -> None:
        async for batch in batches:
            try:
                async with runner.busy:
                    if batch.generation == app.lane_consumer.generation:
                        await runner.run(batch.lanes)
                    batch.done.set_result(None)
            except Exception as error:
                halt(error)  # Faust would restart the agent, and go on past the batch

    for side in _SIDES:
        app.agent(app.batches(side), name=f"{side}_agent")(run)
        log.debug("bound", side=side, agents=[one.name for one in AGENTS if side in one.sides])
