"""A turn is all that an agent does about one human message. It is a unit of work."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Annotated, Any, Final, NotRequired

from langchain.agents.middleware import AgentState
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AnyMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.errors import ParentCommand

from habitus.client.client import Habitus
from habitus.client.errors import SkipRemaining, Stopped, suspends
from habitus.client.langgraph.internals import Loop
from habitus.client.runs import Run, Status, status_after
from habitus.client.steps import Scope, Step
from habitus.schemas.ids import derive

TURN: Final = "habitus_turn"


class TurnState(AgentState[Any]):
    # The id of the turn that has called tools and not ended. Messages may be rewritten under it.
    habitus_turn: NotRequired[Annotated[str | None, PrivateStateAttr]]


@dataclass
class Tried:
    """How a tool call went, for when a retry policy or a middleware comes back to it."""

    digest: str  # of its arguments
    final: Exception | None = None  # why it is not run again
    is_approved: bool = False


class Invocation(BaseCallbackHandler):
    """What a turn knows during one `invoke`. A turn that is resumed has several."""

    run_inline = True

    def __init__(self, end: Callable[[Run, Status], None], *, can_resume: bool) -> None:
        self._end, self.can_resume = end, can_resume
        self.run: Run | None = None  # None until it is needed, or in a run of the program's
        self.halt: Stopped | SkipRemaining | None = None
        self.tried: dict[tuple[str, ...], Tried] = {}

    def on_chain_error(self, error: BaseException, **details: Any) -> None:
        """A first ending stands, so a turn that may yet be resumed is not given one."""
        if self.run is None:
            return
        if isinstance(self.halt, Stopped):
            self._end(self.run, "CANCELLED")
        elif isinstance(error, ParentCommand):  # it has handed the work over
            self._end(self.run, "COMPLETED")
        elif not self.can_resume and not suspends(error):
            self._end(self.run, status_after(error))


class Turns:
    """What the middleware and the tool node are told, and how they open and end turns."""

    def __init__(
        self,
        habitus: Habitus,
        steps: Mapping[str, Step] | None,
        scope: Callable[[RunnableConfig], Scope] | None,
        interrupt_after_seconds: float | None,
    ) -> None:
        if interrupt_after_seconds is not None and not interrupt_after_seconds > 0:
            raise ValueError("interrupt_after_seconds: must be above 0, or None")
        self.longest_hold = interrupt_after_seconds or math.inf
        self.habitus, self.steps, self._scope = habitus, dict(steps or {}), scope
        self._ended: deque[str] = deque(maxlen=256)  # a stopped turn is still in its thread's state

    def step_of(self, name: str) -> Step:
        return self.steps.get(name) or Step.named(name)

    def invocation(self, key: str, kind: type[Invocation]) -> Invocation:
        """The running graph's."""
        loop = Loop(get_config())
        new = kind(self.end, can_resume=loop.can_resume)
        if (invocation := loop.keep(key, new)) is new:
            loop.listen(new)
        return invocation

    def run_of(self, turn_id: str) -> Run:
        config = get_config()
        scope: Scope = {}
        if name := config.get("metadata", {}).get("lc_agent_name"):
            scope["agent_id"] = name
        if self._scope is not None:
            scope |= self._scope(config)
        return self.habitus.run(turn_id, **scope)

    def end(self, run: Run, status: Status) -> None:
        if run.id not in self._ended:
            self._ended.append(run.id)
            run.end(status)


def turn_id(opening: str | None) -> str:
    config = get_config()
    thread = config.get("configurable", {}).get("thread_id", "")
    return derive(str(thread), str(config.get("metadata", {}).get("lc_agent_name")), str(opening))


def status_when_left(errors: Sequence[str]) -> Status:
    """Of a turn that got a new message instead of a resume."""
    return "FAILED" if any("CancelledError" not in error for error in errors) else "CANCELLED"


def since_the_human(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Newest first."""
    return list(takewhile(lambda message: not isinstance(message, HumanMessage), messages[::-1]))
