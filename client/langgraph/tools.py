"""A tool call as a step."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
from langchain_core.tools.base import _handle_tool_error
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.prebuilt.tool_node import msg_content_output
from pydantic import ValidationError

from habitus.client.calls import Call, Progress
from habitus.client.langgraph.arguments import Arguments
from habitus.client.langgraph.journal import Journal, Spent
from habitus.client.pacing import Pace
from habitus.client.questions import Answer, Question
from habitus.client.steps import Step

if TYPE_CHECKING:
    from habitus.client.langgraph.gate import Gate

DEFER = "defer"  # resumes with whatever is answered in habitus's own inbox
# Runs a tool, or something in its place, with these arguments.
Work = Callable[[BaseTool | None, dict[str, Any]], Awaitable[Any]]


class ToolFailed(Exception):
    """A failure that the model is told of. `outcome` is the message, or what becomes one."""

    def __init__(self, text: str, outcome: ToolMessage | Exception) -> None:
        super().__init__(text)
        self.outcome = outcome


class ToolCall(Call):
    first_attempt = None
    passes = (GraphBubbleUp,)

    def __init__(
        self, gate: "Gate", pace: Pace, step: Step, arguments: Arguments, work: Work
    ) -> None:
        super().__init__(gate.habitus, pace, step, gate.envelope, gate.task_id)
        self._gate, self._arguments, self._work = gate, arguments, work
        self.variant = arguments.variant(gate.request.runtime)
        self.journal: Journal | None = None
        self.is_stale = False  # its questions were about other arguments
        self.has_run = False

    def inputs(self) -> Any:
        return self._arguments.inputs

    async def run(self) -> Any:
        self._gate.check_not_halted()  # it may have waited for a slot meanwhile
        if self.journal is not None:
            self.journal.spend()
        if self.is_stale:
            raise Spent
        self.has_run = True
        handled: list[ToolException] = []
        tool = self._arguments.tool
        try:
            with self._gate.running(self._arguments):
                result = await self._work(tool and _watched(tool, handled), self._arguments.given)
        except ValidationError as error:
            if is_invalid_resume(error):
                raise
            result = error
        if isinstance(result, ValidationError):  # its own text shows the injected arguments
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in result.errors())
            raise ToolFailed(f"Error invoking tool: {'; '.join(faults)}", result)
        if isinstance(result, ToolMessage) and result.status == "error":
            raise ToolFailed(result.text, result) from next(iter(handled), None)
        return result

    def fallback(self, name: str) -> Callable[[], Awaitable[Any]] | None:
        """Another of the agent's tools, which answers this call of the model's."""
        for tool in self._gate.request.runtime.tools:
            if self._gate.step_of(tool.name).name == name:
                return partial(self._gate.fall_back, self.pace, tool, self._arguments.chosen)
        return None

    async def ask(self, question: Question) -> Answer | None:
        assert self.journal is not None  # a step that can raise a question has one
        shown = vars(question) | {"title": question.title, "choices": list(question.choices)}
        while (given := self.journal.ask(shown)) != DEFER:
            try:
                return question.accept(Answer(**given) if isinstance(given, dict) else given)
            except (TypeError, ValueError) as error:
                shown = shown | {"error": str(error)}
        return None

    def may_retry(self, error: Exception, seconds: float) -> bool:
        """A rule has had its turn by the time that the engine's retries come back to the call."""
        return not self.repeated

    def to_value(self, result: Any) -> Any:
        if not isinstance(result, ToolMessage) or result.artifact is not None:
            return object()  # no cache could rebuild it
        content = msg_content_output(result.content)  # as the model is going to get it
        if not isinstance(content, str):
            return tuple(content)  # readable by rules, but not to be cached as JSON text
        try:
            value = json.loads(content)
        except (ValueError, RecursionError):
            return content
        return value if value is None or isinstance(value, dict | list) else content

    def from_value(self, value: Any) -> Any:
        text = (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        )
        return self._gate.reply(text, self._arguments.tool)

    async def once(self, phase: Callable[[], Awaitable[Progress]]) -> Progress:
        return await (phase() if self.journal is None else self.journal.once(phase))


def _watched(tool: BaseTool, handled: list[ToolException]) -> BaseTool:
    """A tool that makes a message of its own exception would hide that exception's code."""
    handler = tool.handle_tool_error
    if not handler or type(tool) not in (StructuredTool, Tool):  # others may keep state
        return tool

    def handle(error: ToolException) -> Any:
        handled.append(error)
        return _handle_tool_error(error, flag=handler)

    return tool.model_copy(update={"handle_tool_error": handle})
