"""The two Faust agents. What they do with each event is in `habitus.memory`."""

from collections.abc import Callable

from faust.types import StreamT

from habitus.engine.runner import Runner
from habitus.streams.consumer import Fetched
from habitus.streams.faust_app import App


def add_agents(app: App, runner: Runner, halt: Callable[[BaseException], None]) -> None:
    async def handle(batch: Fetched) -> None:
        try:
            async with runner.busy:
                if batch.generation == app.feed.generation:
                    await runner.run(batch.cuts)
                batch.done.set_result(None)
        except Exception as error:
            halt(error)  # Faust would restart the agent, and go on past the batch

    @app.agent(app.batches("user"), name="user_agent")
    async def user_agent(batches: StreamT[Fetched]) -> None:
        """Partitioned by user: applies rules, asks, remembers answers, and learns retries.

        See `memory/rules/`: `steps.py`, `questions.py`, `remembering.py` and `retries.py`.
        """
        async for batch in batches:
            await handle(batch)

    @app.agent(app.batches("role"), name="role_agent")
    async def role_agent(batches: StreamT[Fetched]) -> None:
        """Partitioned by role: harvests, promotes, quarantines and decays.

        See `memory/roles/`: `harvest.py`, `promotion.py`, `quarantine.py` and `decay.py`.
        """
        async for batch in batches:
            await handle(batch)
