"""A tool call as a step."""

import json
import math
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from agents import FunctionTool
from agents.agent_tool_state import (
    _questions_to_offer,
    get_agent_tool_state_scope,
    peek_agent_tool_run_result,
)
from agents.tool import (
    _FunctionToolInvocationResult,
    _invoke_function_tool_with_metadata,
    default_tool_timeout_error_message,
)
from agents.tool_context import ToolContext

from habitus.client.calls import Call, Follow, Progress
from habitus.client.errors import Halted, Withdrawal
from habitus.client.known_rules import is_a_start
from habitus.client.openai_agents.arguments import Arguments
from habitus.client.openai_agents.invocation import Invocation
from habitus.client.openai_agents.journal import Held, Pause
from habitus.client.questions import Answer, Question
from habitus.client.serialization import pack, unpack
from habitus.client.steps import Step
from habitus.client.sync_async import AWAITING
from habitus.schemas.envelope import Json

Result = _FunctionToolInvocationResult
running: ContextVar["ToolCall | None"] = ContextVar("habitus_tool_call", default=None)


class Paused(Exception):
    """The call interrupts its run, and its start stays open."""

    def __init__(self, pause: Pause) -> None:
        self.pause = pause


class Withdrawn(Paused, Withdrawal):
    """Its start is given up until the resume, so that no slot goes to it."""


class _TimedOut(Exception):
    """And the tool has no text of its own for that."""


class ToolCall(Call):
    """`pause` is where it stood before this resume. It `is_approved` by the SDK's own `approve`."""

    passes = (Paused,)

    def __init__(
        self,
        invocation: Invocation,
        tool: FunctionTool,
        context: ToolContext[Any],
        arguments: Arguments,
        *,
        is_marked: bool = False,
        is_approved: bool = False,
        pause: Pause | None = None,
    ) -> None:
        self._key = pause.key if pause else os.urandom(8).hex()
        step = _step(invocation.options.step_of(tool), is_marked, pause)
        super().__init__(
            invocation.options.habitus, AWAITING, step, invocation.run.envelope, self._key
        )
        self.invocation, self.tool, self.context = invocation, tool, context
        self.arguments, self.pause, self.is_marked = arguments, pause, is_marked
        self.is_approved = is_approved and not (pause and pause.held)
        self._answer = Answer(**pause.answer) if pause and pause.answer else None
        self.function, self.run_is_open_here = arguments.function, invocation.run.is_open_here
        if prepared := arguments.prepared:
            self.args, self.kwargs = prepared.args, prepared.kwargs
        variant = arguments.variant
        self.variant, self.is_cacheable = variant or os.urandom(16).hex(), variant is not None
        self.is_past_its_questions = bool(pause and pause.is_withdrawn and pause.held)
        self.may_pause = True  # a resume cannot come back into its attempts, or into a fallback
        self.has_run = False
        self.neighbours: list[FunctionTool] = []  # of its agent
        self.producer: Any = None  # the SDK's own, as is `on_return`
        self.on_return: Callable[[], None] | None = None
        self.now = Progress()
        # Of the last attempt: what went wrong, and what the SDK has made of that.
        self.error: Exception | None = None
        self.outcome: Result | Exception | None = None

    @property
    def has_an_answer(self) -> bool:
        return self.is_approved or self._answer is not None

    def inputs(self) -> Any:
        return self.arguments.inputs

    async def run(self) -> Any:
        """The SDK runs each attempt as it would any call, with its time-out and its handlers."""
        if (halt := self.invocation.halt) is not None:  # it may have waited for a slot meanwhile
            raise halt
        self.has_run, self.error = True, None
        self.context._function_tool_arguments = self.arguments.prepared
        token = running.set(self)
        try:
            self.outcome = result = await _invoke_function_tool_with_metadata(
                function_tool=self._watched(),
                context=self.context,
                arguments=self.arguments.text,
                producer=self.producer,
                on_timed_return=self.on_return,
            )
        except _TimedOut:
            text = default_tool_timeout_error_message(
                tool_name=self.tool.name, timeout_seconds=self.tool.timeout_seconds or 0
            )
            self.outcome = Result(text, is_sdk_generated_error=True)
        except Exception as error:
            if self.error is None or (isinstance(error, Halted) and error is not self.error):
                raise
            self.outcome = error
        finally:
            running.reset(token)
        if self.error is not None:
            raise self.error
        if self._has_a_paused_agent():
            self.keeps_its_start = self.now.is_guarded  # another would ask its approvers anew
            raise self._paused(self.now.at_its_moment(), withdraw=not self.keeps_its_start)
        if self.on_return is not None:  # from here on, a sibling's failure loses no result
            self.on_return()
        return result.output

    def fallback(self, name: str) -> Callable[[], Awaitable[Any]] | None:
        """Another of the agent's tools, unless that would get past a check of the SDK's."""
        for tool in self.neighbours:
            is_named = self.invocation.options.step_of(tool).name == name
            is_checked = tool.needs_approval or not _guardrails(tool) <= _guardrails(self.tool)
            if is_named and not (is_checked or tool._is_agent_tool):
                return partial(self._fall_back, tool)
        return None

    def can_ask(self, now: Progress) -> bool:
        self.now = now
        return True

    async def ask(self, question: Question) -> Answer | None:
        if (answer := self._given_for(question)) is not None:
            return answer
        is_about_the_result = not is_a_start(self.now.event)
        output = self._storable(self.now.result) if is_about_the_result else None
        if not self.may_pause or (is_about_the_result and output is None):
            return await super().ask(question)
        raise self._paused(self.now, question=vars(question), output=output)

    async def hold(self, now: Progress, follow: Follow) -> Progress:
        may_leave = self.may_pause and now.is_at_the_gate and is_a_start(now.event)
        longest = self.invocation.options.longest_hold if may_leave else math.inf
        if (following := await self.follow_for(follow, longest)) is not None:
            return following
        reason = now.reason or f"{self.step.name} waits for habitus."
        held = Held(self.step.name, reason, now.param("request_id"))
        raise self._paused(now, withdraw=now.may_start_again, held=held._asdict())

    def to_value(self, result: Any) -> Any:
        """An MCP server's JSON comes as text, in which rules could read no field."""
        if not self.arguments.is_mcp:
            return result
        is_text = isinstance(result, dict) and result.get("type") == "text"
        if not is_text and not isinstance(result, str):
            return (result,)  # no cache rebuilds a tuple
        text = result["text"] if is_text else result
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(text), dict | list):
                return value
        return text

    def from_value(self, value: Any) -> Any:
        if not self.arguments.is_mcp:
            return value
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return {"type": "text", "text": text}

    def _watched(self) -> FunctionTool:
        """A time-out that becomes a text for the model would pass for a result."""
        tool = self.tool
        if tool.timeout_seconds is None:
            return tool

        def on_timeout(context: Any, error: Any) -> Any:
            self.error = error
            if tool.timeout_error_function is not None:
                return tool.timeout_error_function(context, error)
            raise _TimedOut

        twin = object.__new__(type(tool))  # `copy` would bind its invoker anew
        vars(twin).update(vars(tool), timeout_error_function=on_timeout)
        return twin

    def _given_for(self, question: Question) -> Answer | None:
        """The SDK's `approve` lets the call run. An empty field is waived only if it was shown."""
        asked = self.pause.reason if self.pause else None
        was_shown = isinstance(asked, Question) and (asked.kind, asked.field) == (
            question.kind,
            question.field,
        )
        if was_shown and (answer := self._answer) is not None:
            self._answer, self.pause = None, self.pause and replace(self.pause, question=None)
            self.is_approved = answer.choice == "approve"
            return answer
        if not self.is_approved or self.has_run:
            return None
        if question.kind == "approval":
            return Answer("approve")
        return Answer("continue") if was_shown else None

    def _storable(self, result: Any) -> Json | None:
        """None if a resume could not rebuild it, or a guardrail is yet to look at it."""
        packed = pack(result, self.function)
        with suppress(ValueError):
            unpack(packed, self.function)
            return None if self.tool.tool_output_guardrails else packed
        return None

    def _paused(self, now: Progress, *, withdraw: bool = False, **why: Any) -> Paused:
        progress = now._replace(result=None)._asdict()
        pause = Pause(self._key, self.arguments.inputs, self.is_marked, progress, withdraw, **why)
        return Withdrawn(pause) if withdraw else Paused(pause)

    def _has_a_paused_agent(self) -> bool:
        if not self.tool._is_agent_tool or self.context.tool_call is None:
            return False
        scope = get_agent_tool_state_scope(self.context)
        nested = peek_agent_tool_run_result(self.context.tool_call, scope_id=scope)
        return bool(_questions_to_offer(nested))

    async def _fall_back(self, tool: FunctionTool) -> Any:
        text = self.arguments.text
        context = ToolContext.from_agent_context(
            self.context, self.context.tool_call_id, tool_name=tool.name, tool_arguments=text
        )
        other = ToolCall(self.invocation, tool, context, Arguments(tool, text))
        other.may_pause, other.neighbours, other.producer = False, self.neighbours, self.producer
        try:
            return await self.habitus.execute(other)
        finally:
            self.error, self.outcome = other.error, other.outcome


def _step(step: Step, is_marked: bool, pause: Pause | None) -> Step:
    if pause is not None and pause.reason is None and pause.is_withdrawn:
        # An agent that goes on. What it did before the pause is not known here.
        return replace(step, approval=False, bound_by=None, expects_input=(), effect="write")
    return replace(step, approval=True) if is_marked else step


def _guardrails(tool: FunctionTool) -> set[int]:
    return set(map(id, [*(tool.tool_input_guardrails or ()), *(tool.tool_output_guardrails or ())]))
