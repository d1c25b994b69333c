"""The runner: it opens a unit of work around the SDK's own, and tells how that ended."""

import asyncio
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from agents import (
    Agent,
    RunContextWrapper,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    ToolApprovalItem,
    TResponseInputItem,
)

from habitus.client.client import Habitus
from habitus.client.openai_agents import hooks
from habitus.client.openai_agents.invocation import Invocation, Options
from habitus.client.openai_agents.journal import Held, Journal
from habitus.client.questions import Answer, Question
from habitus.client.runs import Status, status_after
from habitus.client.steps import Scope, Step
from habitus.client.sync_async import AWAITING
from habitus.schemas.envelope import Json

Input = str | list[TResponseInputItem] | RunState[Any]
_KEPT_BY_THE_SERVER = ("conversation_id", "previous_response_id", "auto_previous_response_id")


class HabitusRunner:
    """In the place of the SDK's `Runner`, whose arguments it takes. `steps` describes tools.

    `scope` is given the run's `context`. A call that is held for longer than
    `interrupt_after_seconds` interrupts its run. With `guidance`, the model is shown what came
    next in similar runs.
    """

    def __init__(
        self,
        habitus: Habitus,
        *,
        steps: Mapping[str, Step] | None = None,
        scope: Callable[[Any], Scope] | None = None,
        interrupt_after_seconds: float | None = None,
        guidance: bool = False,
    ) -> None:
        if interrupt_after_seconds is not None and not interrupt_after_seconds > 0:
            raise ValueError("interrupt_after_seconds: must be above 0, or None")
        longest_hold = interrupt_after_seconds or math.inf
        self._options = Options(habitus, dict(steps or {}), longest_hold, guidance)
        self._scope = scope
        hooks.install()

    async def run(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        invocation = self._open(starting_agent, input, options)
        try:
            with invocation.as_current():
                result = await Runner.run(starting_agent, input, **options)
        except BaseException as error:
            flushed = invocation.end(status_after(error))
            if isinstance(error, Exception):
                await AWAITING.result(flushed)
            raise
        await AWAITING.result(invocation.end(_status_of(result)))
        return result

    def run_sync(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        invocation = self._open(starting_agent, input, options)
        try:
            with invocation.as_current():
                result = Runner.run_sync(starting_agent, input, **options)
        except BaseException as error:
            invocation.end(status_after(error)).result()
            raise
        invocation.end(_status_of(result)).result()
        return result

    def run_streamed(
        self, starting_agent: Agent[Any], input: Input, context: Any = None, **options: Any
    ) -> RunResultStreaming:
        options["context"] = context
        invocation = self._open(starting_agent, input, options)
        with invocation.as_current():
            result = Runner.run_streamed(starting_agent, input, **options)
        assert result.run_loop_task is not None
        result.run_loop_task.add_done_callback(partial(_end_stream, invocation, result))
        return result

    def pending(self, state: RunState[Any], item: ToolApprovalItem) -> Question | Held | None:
        """Why a call has interrupted the run. None if only the SDK asks about it."""
        pause = Journal(_context_of(state, item)).pause_of(item.call_id)
        return pause.reason if pause else None

    def answer(self, state: RunState[Any], item: ToolApprovalItem, answer: Answer | str) -> None:
        """For what `state.approve` and `state.reject` cannot say, such as a remembered approval."""
        journal = Journal(_context_of(state, item))
        pause = journal.pause_of(item.call_id)
        if pause is None or not isinstance(pause.reason, Question):
            raise ValueError(f"item: habitus has no question for this run's user about {item.name}")
        accepted = pause.reason.accept(answer)
        pause.answer = asdict(accepted)
        journal.keep(str(item.call_id), pause)
        (state.reject if accepted.choice == "reject" else state.approve)(item)

    def _open(self, agent: Agent[Any], given: Input, options: Json) -> Invocation:
        state = given if isinstance(given, RunState) else None
        chosen = options.get("context")
        own = chosen if isinstance(chosen, RunContextWrapper) else RunContextWrapper(chosen)
        context = (state._context if state else None) or own
        if context is own:
            options["context"] = own
        saved = Journal(context).run if state else {}
        if state is not None and saved:
            _wake_held_calls(state)
        scope: Scope = {"agent_id": saved.get("agent_id") or agent.name}
        if self._scope is not None:
            scope |= self._scope((context if chosen is None else own).context)
        invocation = Invocation(self._options, context, scope, is_resumed=state is not None)
        # A note would stay in such a conversation, and its item be sent again without it.
        if any(options.get(n) or getattr(state, f"_{n}", None) for n in _KEPT_BY_THE_SERVER):
            invocation.takes_notes = False
        return invocation


def _context_of(state: RunState[Any], item: ToolApprovalItem) -> RunContextWrapper[Any]:
    """That of the run which has made the call. It may be an agent's that is a tool."""
    while nested := state._find_nested_approval_state(item):
        state, item = nested
    return state._context or RunContextWrapper(None)


def _wake_held_calls(state: RunState[Any]) -> None:
    """The SDK resumes no inner agent with an undecided call. A held one's approval is ignored."""
    for item in state.get_interruptions():
        context, call_id = _context_of(state, item), str(item.call_id)
        if (pause := Journal(context).pause_of(call_id)) is not None and pause.held:
            status = context.get_approval_status(
                item.tool_name or "", call_id, existing_pending=item
            )
            if status is None:
                state.approve(item)


def _status_of(result: RunResult | RunResultStreaming) -> Status | None:
    """None if it is paused."""
    return None if result.interruptions or result.checkpoint_reason else "COMPLETED"


def _end_stream(
    invocation: Invocation, result: RunResultStreaming, loop: "asyncio.Future[Any]"
) -> None:
    """Some failures are raised only to whoever reads the stream."""
    error = None if loop.cancelled() else loop.exception()
    error = result._stored_exception or error
    has_no_output = result.final_output is None
    is_out_of_turns = result.max_turns is not None and result.current_turn > result.max_turns
    status = _status_of(result)
    if error is not None:
        status = status_after(error)
    elif has_no_output and is_out_of_turns:
        status = "FAILED"
    elif loop.cancelled() or (has_no_output and status and result._cancel_mode == "immediate"):
        status = "CANCELLED"
    elif has_no_output and result._cancel_mode == "after_turn":
        status = None
    invocation.end(status)
