"""The middleware: its hooks open and end turns, and put each tool call through a gate."""

import math
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import Command

from habitus.client.client import Habitus
from habitus.client.errors import Stopped
from habitus.client.langgraph.gate import NOTHING_LEFT, Gate
from habitus.client.langgraph.intercept import Handler
from habitus.client.langgraph.internals import Loop
from habitus.client.langgraph.turns import TURN, Invocation, TurnState, since_the_human
from habitus.client.runs import Run, Status, current_run
from habitus.client.steps import Scope, Step
from habitus.client.sync_async import AWAITING, BLOCKING, Pace, finish
from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive

_Response = ModelResponse[Any] | ExtendedModelResponse[Any] | AIMessage


class HabitusMiddleware(AgentMiddleware[TurnState, Any]):
    """For `create_agent`. `steps` describes tools, by their name.

    A call that is held for longer than `interrupt_after_seconds` interrupts its graph.
    """

    state_schema = TurnState

    def __init__(
        self,
        habitus: Habitus,
        *,
        steps: Mapping[str, Step] | None = None,
        scope: Callable[[RunnableConfig], Scope] | None = None,
        interrupt_after_seconds: float | None = None,
    ) -> None:
        if interrupt_after_seconds is not None and not interrupt_after_seconds > 0:
            raise ValueError("interrupt_after_seconds: must be above 0, or None")
        self._longest_hold = interrupt_after_seconds or math.inf
        self._habitus, self._steps, self._scope = habitus, dict(steps or {}), scope
        self._ended: deque[str] = deque(maxlen=256)  # a stopped turn is still in its thread's state

    def before_agent(self, state: TurnState, runtime: Runtime[Any]) -> Json | None:
        return finish(self._end_the_last_turn(BLOCKING, state))

    async def abefore_agent(self, state: TurnState, runtime: Runtime[Any]) -> Json | None:
        return await self._end_the_last_turn(AWAITING, state)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> _Response:
        return self._last_word(request.state) or self._with_turn(request, handler(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> _Response:
        return self._last_word(request.state) or self._with_turn(request, await handler(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return finish(self._gate(request).enter(BLOCKING, handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return await self._gate(request).enter(AWAITING, handler)

    def after_agent(self, state: TurnState, runtime: Runtime[Any]) -> Json | None:
        invocation = self._invocation(state)
        if isinstance(invocation.halt, Stopped):
            raise invocation.halt
        if any(isinstance(message, ToolMessage) for message in since_the_human(state["messages"])):
            self._run(invocation, state)
        if invocation.run is not None:
            self._end(invocation.run, "COMPLETED")
        return {TURN: None} if state.get(TURN) else None

    async def aafter_agent(self, state: TurnState, runtime: Runtime[Any]) -> Json | None:
        return self.after_agent(state, runtime)

    async def _end_the_last_turn(self, pace: Pace, state: TurnState) -> Json | None:
        """A new message has come, so a turn that was left unfinished is not going to be resumed."""
        if not (left := state.get(TURN)):
            return None
        errors = await Loop(get_config()).earlier_errors(pace)
        failed = any("CancelledError" not in error for error in errors)
        self._end(self._run_of(left), "FAILED" if failed else "CANCELLED")
        return {TURN: None}

    def _last_word(self, state: Mapping[str, Any]) -> AIMessage | None:
        """The model is not called after a halt, even one that a middleware has caught."""
        halt = self._invocation(state).halt
        if isinstance(halt, Stopped):
            raise halt
        reason = str(halt) if halt else _reason_to_skip(state["messages"])
        return None if reason is None else AIMessage(reason)

    def _with_turn(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> _Response:
        """The turn's id goes into the state with its first tool calls, for any later process."""
        state, invocation = request.state, self._invocation(request.state)
        calls_tools = any(getattr(message, "tool_calls", None) for message in response.result)
        if state.get(TURN) or current_run(self._habitus.connection):
            return response
        if invocation.run is None and calls_tools:
            invocation.run = self._run_of(_turn_id(get_config()["configurable"]["checkpoint_ns"]))
        if invocation.run is None:
            return response
        return ExtendedModelResponse(response, Command(update={TURN: invocation.run.id}))

    def _gate(self, request: ToolCallRequest) -> Gate:
        invocation = self._invocation(request.state)
        run = self._run(invocation, request.state)
        longest_hold = self._longest_hold if invocation.can_resume else math.inf
        return Gate(self._habitus, self._steps, invocation, run.envelope, request, longest_hold)

    def _invocation(self, state: Mapping[str, Any]) -> Invocation:
        loop = Loop(get_config())
        new = Invocation(self._end, can_resume=loop.can_resume)
        invocation = loop.keep(f"habitus:{id(self)}", new)
        if invocation is new:
            loop.listen(new)
        if invocation.run is None and state.get(TURN):
            invocation.run = self._run_of(state[TURN])
        return invocation

    def _run(self, invocation: Invocation, state: Mapping[str, Any]) -> Run:
        if around := current_run(self._habitus.connection):
            return around
        if invocation.run is None:  # version 0.1 began it, or its calls are not the model's
            messages = state["messages"]
            opening = messages[max(len(messages) - len(since_the_human(messages)) - 1, 0)]
            invocation.run = self._run_of(_turn_id(opening.id))
        return invocation.run

    def _run_of(self, turn_id: str) -> Run:
        config = get_config()
        scope: Scope = {}
        if name := config.get("metadata", {}).get("lc_agent_name"):
            scope["agent_id"] = name
        if self._scope is not None:
            scope |= self._scope(config)
        return self._habitus.run(turn_id, **scope)

    def _end(self, run: Run, status: Status) -> None:
        if run.id not in self._ended:
            self._ended.append(run.id)
            run.end(status)


def _turn_id(opening: str | None) -> str:
    config = get_config()
    thread = config.get("configurable", {}).get("thread_id", "")
    return derive(str(thread), str(config.get("metadata", {}).get("lc_agent_name")), str(opening))


def _reason_to_skip(messages: Sequence[AnyMessage]) -> str | None:
    for message in takewhile(lambda message: isinstance(message, ToolMessage), messages[::-1]):
        if message.response_metadata.get(NOTHING_LEFT):
            return message.text
    return None
