"""The middleware. All that an agent does about one human message is a unit of work."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime

from habitus.client.client import Habitus
from habitus.client.errors import Rejected, SkipRemaining
from habitus.client.langgraph.tools import Handler, ToolCall, ToolFailed, reply
from habitus.client.pacing import AWAITING, BLOCKING, Pace, finish
from habitus.client.runs import Run, Status, current_run, status_after
from habitus.client.steps import Scope, Step
from habitus.schemas.ids import derive

_NOTHING_LEFT = "habitus_skip_remaining"


class HabitusMiddleware(AgentMiddleware[AgentState[Any], Any]):
    """For `create_agent`, first in its list. `steps` describes tools, by their name."""

    def __init__(
        self,
        habitus: Habitus,
        *,
        steps: Mapping[str, Step] | None = None,
        scope: Callable[[RunnableConfig], Scope] | None = None,
    ) -> None:
        self._habitus, self._steps, self._scope = habitus, dict(steps or {}), scope

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return finish(self._call(BLOCKING, request, handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return await self._call(AWAITING, request, handler)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any] | AIMessage:
        return _last_word(request.state["messages"]) or handler(request)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any] | AIMessage:
        return _last_word(request.state["messages"]) or await handler(request)

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        if any(isinstance(message, ToolMessage) for message in _turn(state["messages"])):
            self._end(state["messages"], "COMPLETED")

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        self.after_agent(state, runtime)

    async def _call(self, pace: Pace, request: ToolCallRequest, handler: Handler) -> Any:
        messages = request.state["messages"]
        run = current_run(self._habitus.connection) or self._run_of(messages)
        call = ToolCall(self._habitus, pace, self._steps, run.envelope, request, handler)
        try:
            return await self._habitus.execute(call)
        except ToolFailed as failed:
            return failed.message
        except Rejected as rejected:
            return reply(request, f"The call was not approved. {rejected}", status="error")
        except SkipRemaining as skipped:
            return reply(request, str(skipped), response_metadata={_NOTHING_LEFT: True})
        except GraphBubbleUp:
            raise
        except Exception as error:
            self._end(messages, status_after(error))
            raise

    def _end(self, messages: Sequence[AnyMessage], status: Status) -> None:
        if current_run(self._habitus.connection) is None:
            self._run_of(messages).end(status)

    def _run_of(self, messages: Sequence[AnyMessage]) -> Run:
        """Its id comes from the state, so that it is the same after a resume in any process."""
        config = get_config()
        opening = messages[max(len(messages) - len(_turn(messages)) - 1, 0)]
        thread = config.get("configurable", {}).get("thread_id", "")
        scope: Scope = {}
        if name := config.get("metadata", {}).get("lc_agent_name"):
            scope["agent_id"] = name
        if self._scope is not None:
            scope |= self._scope(config)
        return self._habitus.run(derive(str(thread), str(name), str(opening.id)), **scope)


def _turn(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """The messages since the last human one, newest first."""
    return list(takewhile(lambda message: not isinstance(message, HumanMessage), messages[::-1]))


def _last_word(messages: Sequence[AnyMessage]) -> AIMessage | None:
    """After `skip_remaining` the agent ends with the reason, and the model is not called again."""
    for message in takewhile(lambda message: isinstance(message, ToolMessage), messages[::-1]):
        if message.response_metadata.get(_NOTHING_LEFT):
            return AIMessage(message.text)
    return None
