"""A tool call as a step."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.func import task
from langgraph.types import interrupt

from habitus.client.calls import Call, Progress
from habitus.client.client import Habitus
from habitus.client.pacing import BLOCKING, Pace, finish
from habitus.client.questions import Answer, Question
from habitus.client.steps import Step
from habitus.schemas.envelope import Json

Handler = Callable[[ToolCallRequest], Any]
DEFER = "defer"  # resumes with whatever is answered in habitus's own inbox


class ToolFailed(Exception):
    """A failure that came as a message for the model."""

    def __init__(self, message: ToolMessage) -> None:
        super().__init__(message.text)
        self.message = message


class ToolCall(Call):
    first_attempt = None
    passes = (GraphBubbleUp,)

    def __init__(
        self,
        habitus: Habitus,
        pace: Pace,
        steps: Mapping[str, Step],
        envelope: Json,
        request: ToolCallRequest,
        handler: Handler,
    ) -> None:
        name = request.tool_call["name"]
        # A model may give two calls one id; the graph's task for each is distinct.
        info = request.runtime.execution_info
        key = info.task_id if info else None
        super().__init__(habitus, pace, steps.get(name) or Step.named(name), envelope, key)
        self._steps, self._request, self._handler = steps, request, handler

    def inputs(self) -> Any:
        return self._request.tool_call["args"]

    async def run(self) -> Any:
        if self.pace is BLOCKING:
            result = await self.pace.call(self._handler, self._request)
        else:
            result = await self._handler(self._request)
        if isinstance(result, ToolMessage) and result.status == "error":
            raise ToolFailed(result)
        return result

    def fallback(self, name: str) -> Callable[[], Awaitable[Any]] | None:
        """Another of the agent's tools, which answers this call of the model's."""
        for tool in self._request.runtime.tools:
            if (self._steps.get(tool.name) or Step.named(tool.name)).name == name:
                renamed = self._request.tool_call.copy()
                renamed["name"] = tool.name
                request = self._request.override(tool_call=renamed, tool=tool)
                other = ToolCall(
                    self.habitus, self.pace, self._steps, self.envelope, request, self._handler
                )
                return lambda: self.habitus.execute(other)
        return None

    async def ask(self, question: Question) -> Answer | None:
        shown = vars(question) | {"title": question.title, "choices": list(question.choices)}
        while (given := interrupt(shown)) != DEFER:
            try:
                return question.accept(Answer(**given) if isinstance(given, dict) else given)
            except (TypeError, ValueError) as error:
                shown = shown | {"error": str(error)}
        return None

    def to_value(self, result: Any) -> Any:
        if not isinstance(result, ToolMessage) or result.artifact is not None:
            return object()  # no cache could rebuild it
        if not isinstance(result.content, str):
            return tuple(result.content)  # readable by rules, but not to be cached as JSON text
        try:
            value = json.loads(result.content)
        except (ValueError, RecursionError):
            return result.content
        return value if value is None or isinstance(value, dict | list) else result.content

    def from_value(self, value: Any) -> Any:
        text = (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        )
        return reply(self._request, text)

    async def once(self, phase: Callable[[], Awaitable[Progress]]) -> Progress:
        """A resumed node starts again from its top. As tasks, its finished phases are not redone,
        so the tool does not run twice, and a person's answer meets the question that they saw."""
        if not (self.step.approval or self.step.expects_input or self.step.expects_output):
            return await phase()

        async def fields() -> Json:
            return (await phase())._asdict()

        as_task: Any = task(name="habitus")
        if self.pace is BLOCKING:
            return Progress(**as_task(lambda: finish(fields()))().result())
        return Progress(**await as_task(fields)())


def reply(request: ToolCallRequest, text: str, **fields: Any) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], **fields)
