"""What a run knows during one call of the `Runner`. A run that is resumed has several."""

import math
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from agents import FunctionTool, RunContextWrapper, Tool

from habitus.client.client import Habitus
from habitus.client.errors import Halted, SkipRemaining, Stopped
from habitus.client.link import Silence
from habitus.client.nesting import Duplicate
from habitus.client.openai_agents.journal import Journal
from habitus.client.runs import Status
from habitus.client.steps import Scope, Step
from habitus.client.sync_async import AWAITING
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import RuleCommand

current: ContextVar["Invocation | None"] = ContextVar("habitus_invocation", default=None)


@dataclass(frozen=True)
class Options:
    """What all the runs of one `HabitusRunner` share."""

    habitus: Habitus
    steps: Mapping[str, Step]
    longest_hold: float = math.inf  # in seconds, after which the run is interrupted
    shows_guidance: bool = False
    # The ids of starts that a resume has taken up here.
    resumed: deque[str] = field(default_factory=lambda: deque(maxlen=4096))

    def step_of(self, tool: FunctionTool) -> Step:
        described = self.steps.get(tool.qualified_name) or self.steps.get(tool.name)
        return described or Step.named(tool.qualified_name.replace(".", "_"))


class Invocation:
    """`context` is the outermost agent's. Runs that begin inside it have contexts of their own."""

    def __init__(
        self, options: Options, context: RunContextWrapper[Any], scope: Scope, *, is_resumed: bool
    ) -> None:
        self.options, self.context, self._habitus = options, context, options.habitus
        self._journal = Journal(context)
        saved = self._journal.run if is_resumed else {}
        around = self._habitus.current_run()
        self.run = around or self._habitus.run(saved.get("id"), **scope)
        self._is_own = around is None
        outer = current.get()  # a `HabitusRunner` that a tool or a guardrail calls shares its halt
        self._outer = outer if outer and outer.run is self.run and not outer._is_over else None
        self._is_over: bool = False
        self._halt: Halted | None = SkipRemaining(saved["over"]) if saved.get("over") else None
        self.takes_notes = options.shows_guidance
        self._tools: WeakKeyDictionary[Any, list[FunctionTool]] = WeakKeyDictionary()
        # habitus refuses to look for a command only in a run that has ended.
        self._probe = self.look_up({"id": uuid.uuid4().hex}) if saved and self._is_own else None
        self._save()

    @property
    def halt(self) -> Halted | None:
        return (self._outer and self._outer.halt) or self._halt

    def is_outermost(self, context: RunContextWrapper[Any]) -> bool:
        return self._outer is None and context is self.context

    @contextmanager
    def as_current(self) -> Iterator[None]:
        token = current.set(self)
        try:
            with self.run.as_current(on_halt=self._note_swallowed):
                yield
        finally:
            current.reset(token)

    async def ready(self) -> None:
        """An ending stands, so a state that is resumed once more begins another unit of work."""
        if self._probe is not None:
            has_ended = await AWAITING.result(self._probe) is Silence.REFUSED
            if has_ended and self._probe is not None:
                self.run.envelope["uow_id"] = uuid.uuid4().hex
                self._save()
            self._probe = None

    def look_up(self, event: Json) -> Future[RuleCommand | Silence] | None:
        """An event's first command. None while habitus is known to be away."""
        connection = self._habitus.connection
        if connection.link.breaker.is_away:
            return None
        return connection.command(self.run.envelope | event, 1, 0)

    def note_halt(self, halt: Halted) -> None:
        if self._outer is not None:
            self._outer.note_halt(halt)
        if self._halt is None or isinstance(self._halt, SkipRemaining):
            self._halt = halt
            self._save()

    def _note_swallowed(self, halt: Halted) -> None:
        """A `ShellTool` and its like make a text of whatever a decorated function raises."""
        if isinstance(halt, Stopped | SkipRemaining) and not isinstance(halt, Duplicate):
            self.note_halt(halt)

    def check_not_stopped(self) -> None:
        if self.halt is not None and not isinstance(self.halt, SkipRemaining):
            raise self.halt

    def note_tools(self, context: RunContextWrapper[Any], tools: Sequence[Tool]) -> None:
        self._tools[context] = [tool for tool in tools if isinstance(tool, FunctionTool)]
        others = {tool.name for tool in tools} - {tool.name for tool in self._tools[context]}
        if described := sorted(others & self.options.steps.keys()):
            raise ValueError(f"steps: {described[0]} is no function tool, so no verdict reaches it")

    def tools_of(self, context: RunContextWrapper[Any]) -> list[FunctionTool]:
        """Those of the agent whose turn it is."""
        return self._tools.get(context, [])

    def end(self, status: Status | None) -> Future[bool]:
        """With None the run stays open. A short-lived process must wait for what is returned."""
        self._is_over = True
        if status is not None and self._is_own:
            self.run.end(status)
        return self._habitus.connection.flush()

    def _save(self) -> None:
        over = str(self.halt) if isinstance(self.halt, SkipRemaining) else None
        agent_id = self.run.envelope.get("agent_id")
        self._journal.note_run(id=self.run.id, agent_id=agent_id, over=over)
