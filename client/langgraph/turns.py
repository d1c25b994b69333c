"""A turn is all that an agent does about one human message. It is a unit of work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Annotated, Any, Final, NotRequired

from langchain.agents.middleware import AgentState
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AnyMessage, HumanMessage
from langgraph.errors import ParentCommand

from habitus.client.errors import SkipRemaining, Stopped, suspends
from habitus.client.runs import Run, Status, status_after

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


def since_the_human(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Newest first."""
    return list(takewhile(lambda message: not isinstance(message, HumanMessage), messages[::-1]))
