"""What a tool call has done so far, kept in the checkpoint.

A resumed node starts again from its top. Each phase of the step is a task, so a finished one is
not redone: the tool does not run twice, and a person's answer meets the question that they saw.
"""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp

from habitus.client.calls import Progress
from habitus.client.errors import suspends
from habitus.client.langgraph import internals
from habitus.client.sync_async import BLOCKING, Pace, finish
from habitus.schemas.envelope import Json


class Spent(GraphBubbleUp):
    """The answers so far do not cover another run of the tool, so the step starts afresh."""


class Journal:
    """`name` tells it from those of other calls."""

    def __init__(self, pace: Pace, config: RunnableConfig, name: str) -> None:
        self._pace, self._config, self._name = pace, config, name
        self._read_ahead: Json | None = None
        self._rounds = self._answers = 0
        self._is_new = self._has_run = False

    @property
    def exists(self) -> bool:
        return self._rounds > 0 or internals.Loop(self._config).has_saved("journal", self._name)

    async def begin(self, digest: str, generated: Json) -> Json | None:
        """Begin a round, and return what it was about when it first began.

        None for a thread that version 0.1 interrupted, whose first record is a phase.
        """

        async def note() -> Json:
            return {"about": {"digest": digest, "generated": generated}, "journal": self._name}

        self._rounds += 1
        record = await self._record(note)
        self._read_ahead = None if "about" in record else record
        return record.get("about")

    @property
    def has_replayed(self) -> bool:
        """Whether the last phase was read from the checkpoint."""
        return not self._is_new

    async def claim(self, start: Json) -> bool:
        """False if its approval has been used, which habitus would give out again all the same."""
        loop = internals.Loop(self._config)
        if loop.has_saved("used", start["id"]):
            return False
        await loop.save_now(self._pace, "used", start["id"])
        return True

    def spend(self) -> None:
        """From here on, a phase that raises has used up the round's answers."""
        self._has_run = True

    async def once(self, phase: Callable[[], Awaitable[Progress]]) -> Progress:
        raised: list[BaseException] = []

        async def run() -> Json:
            self._is_new, self._has_run = True, False
            try:
                record = {"progress": (await phase())._asdict()}
            except BaseException as error:
                if suspends(error) or not self._has_run:
                    raise
                raised.append(error)  # a task that raised would be run again on a resume
                record = {}
            answers = internals.count_answers(self._config) if self._has_run else 0
            return record | {"answers": answers}

        self._is_new = False
        record, self._read_ahead = self._read_ahead or await self._record(run), None
        if "answers" not in record:  # of version 0.1
            return Progress(**record)
        self._answers = max(self._answers, 0 if self._is_new else record["answers"])
        if "progress" not in record:
            raise raised[0] if raised else Spent
        return Progress(**record["progress"])

    def ask(self, shown: Json) -> Any:
        return internals.ask(
            self._config, shown, skip=self._answers, is_new=self._is_new, is_repeat=self._rounds > 1
        )

    async def _record(self, make: Callable[[], Coroutine[Any, Any, Json]]) -> Json:
        function = (lambda: finish(make())) if self._pace is BLOCKING else make
        record: Json = await internals.run_as_task(self._pace, self._config, function)
        return record
