"""The middleware: its hooks open and end turns, and put each tool call through a gate."""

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
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import Command

from habitus.client.client import Habitus
from habitus.client.errors import Stopped
from habitus.client.guidance import Attributes
from habitus.client.langgraph.gate import NOTHING_LEFT, Gate
from habitus.client.langgraph.guided import Guided
from habitus.client.langgraph.intercept import Chain, Handler
from habitus.client.langgraph.internals import Loop
from habitus.client.langgraph.turns import (
    TURN,
    Invocation,
    Turns,
    TurnState,
    since_the_human,
    status_when_left,
    turn_id,
)
from habitus.client.note import note_of
from habitus.client.runs import Run, current_run
from habitus.client.steps import Scope, Step
from habitus.client.sync_async import AWAITING, BLOCKING, Pace, finish
from habitus.schemas.envelope import Json

_Response = ModelResponse[Any] | ExtendedModelResponse[Any] | AIMessage


class HabitusMiddleware(AgentMiddleware[TurnState, Any]):
    """For `create_agent`. `steps` describes tools, by their name.

    A call that is held for longer than `interrupt_after_seconds` interrupts its graph.

    `attributes` says what kind of case a turn is, before each call of the model. With `guidance`,
    the model is shown what came next in such turns.
    """

    state_schema = TurnState

    def __init__(
        self,
        habitus: Habitus,
        *,
        steps: Mapping[str, Step] | None = None,
        scope: Callable[[RunnableConfig], Scope] | None = None,
        interrupt_after_seconds: float | None = None,
        guidance: bool = False,
        attributes: Callable[[Any, RunnableConfig], Attributes | None] | None = None,
    ) -> None:
        self._habitus = habitus
        self._turns = Turns(habitus, steps, scope, interrupt_after_seconds)
        self._shows_guidance, self._attributes = guidance, attributes

    def before_agent(self, state: TurnState, runtime: Runtime[Any]) -> Json | None:
        return finish(self._end_the_last_turn(BLOCKING, state))

    async def abefore_agent(self, state: TurnState, runtime: Runtime[Any]) -> Json | None:
        return await self._end_the_last_turn(AWAITING, state)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> _Response:
        if last_word := self._last_word(request.state):
            return last_word
        guided = finish(self._guided(BLOCKING, request))
        return self._with_turn(request, guided.answered(handler(guided.request)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> _Response:
        if last_word := self._last_word(request.state):
            return last_word
        guided = await self._guided(AWAITING, request)
        return self._with_turn(request, guided.answered(await handler(guided.request)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return finish(self._gate(request).enter(BLOCKING, Chain.behind(handler)))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return await self._gate(request).enter(AWAITING, Chain.behind(handler))

    def after_agent(self, state: TurnState, runtime: Runtime[Any]) -> Json | None:
        invocation = self._invocation(state)
        if isinstance(invocation.halt, Stopped):
            raise invocation.halt
        if any(isinstance(message, ToolMessage) for message in since_the_human(state["messages"])):
            self._run(invocation, state)
        if invocation.run is not None:
            self._turns.end(invocation.run, "COMPLETED")
        return {TURN: None} if state.get(TURN) else None

    async def aafter_agent(self, state: TurnState, runtime: Runtime[Any]) -> Json | None:
        return self.after_agent(state, runtime)

    async def _end_the_last_turn(self, pace: Pace, state: TurnState) -> Json | None:
        """A new message has come, so a turn that was left unfinished is not going to be resumed."""
        if not (left := state.get(TURN)):
            return None
        errors = await Loop(get_config()).earlier_errors(pace)
        self._turns.end(self._turns.run_of(left), status_when_left(errors))
        return {TURN: None}

    def _last_word(self, state: Mapping[str, Any]) -> AIMessage | None:
        """The model is not called after a halt, even one that a middleware has caught."""
        halt = self._invocation(state).halt
        if isinstance(halt, Stopped):
            raise halt
        reason = str(halt) if halt else _reason_to_skip(state["messages"])
        return None if reason is None else AIMessage(reason)

    async def _guided(self, pace: Pace, request: ModelRequest[Any]) -> Guided:
        if not self._shows_guidance:  # its thread may still have notes from when it was on
            return Guided(request, "")
        run, case = self._turn(request), self._case(request)
        guidance = run.guidance(case) if pace is BLOCKING else await run.aguidance(case)
        names = [tool.name for tool in reversed(request.tools) if isinstance(tool, BaseTool)]
        tools = {self._turns.step_of(name).name: name for name in names}
        return Guided(request, note_of(guidance, tools))

    def _with_turn(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> _Response:
        """The turn's id goes into the state with its first tool calls, for any later process."""
        state, invocation = request.state, self._invocation(request.state)
        calls_tools = any(getattr(message, "tool_calls", None) for message in response.result)
        if calls_tools or invocation.run is not None:
            run = self._turn(request)
            if self._attributes is not None and not self._shows_guidance:
                run.describe(self._case(request))
            if not state.get(TURN) and not current_run(self._habitus.connection):
                return ExtendedModelResponse(response, Command(update={TURN: run.id}))
        return response

    def _turn(self, request: ModelRequest[Any]) -> Run:
        """A new one is named after this task of the model's, which a resume runs again."""
        if around := current_run(self._habitus.connection):
            return around
        invocation = self._invocation(request.state)
        if invocation.run is None:
            invocation.run = self._turns.run_of(
                turn_id(get_config()["configurable"]["checkpoint_ns"])
            )
        return invocation.run

    def _case(self, request: ModelRequest[Any]) -> Attributes:
        return (self._attributes and self._attributes(request.state, get_config())) or {}

    def _gate(self, request: ToolCallRequest) -> Gate:
        invocation = self._invocation(request.state)
        run = self._run(invocation, request.state)
        return Gate(self._turns, invocation, run.envelope, request)

    def _invocation(self, state: Mapping[str, Any]) -> Invocation:
        invocation = self._turns.invocation(f"habitus:{id(self)}", Invocation)
        if invocation.run is None and state.get(TURN):
            invocation.run = self._turns.run_of(state[TURN])
        return invocation

    def _run(self, invocation: Invocation, state: Mapping[str, Any]) -> Run:
        if around := current_run(self._habitus.connection):
            return around
        if invocation.run is None:  # version 0.1 began it, or its calls are not the model's
            messages = state["messages"]
            opening = messages[max(len(messages) - len(since_the_human(messages)) - 1, 0)]
            invocation.run = self._turns.run_of(turn_id(opening.id))
        return invocation.run


def _reason_to_skip(messages: Sequence[AnyMessage]) -> str | None:
    for message in takewhile(lambda message: isinstance(message, ToolMessage), messages[::-1]):
        if message.response_metadata.get(NOTHING_LEFT):
            return message.text
    return None
