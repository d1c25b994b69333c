"""A tool call as a step."""

import json
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
from langchain_core.tools.base import _handle_tool_error
from langgraph.errors import GraphBubbleUp, GraphInterrupt, is_invalid_resume
from langgraph.prebuilt.tool_node import msg_content_output
from langgraph.types import Interrupt
from pydantic import ValidationError

from habitus.client.calls import Call, Follow, Progress
from habitus.client.errors import ToolFailed, Withdrawal
from habitus.client.langgraph.arguments import Arguments
from habitus.client.langgraph.journal import Journal, Spent
from habitus.client.questions import Answer, Question
from habitus.client.steps import Step
from habitus.client.sync_async import Pace
from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive

if TYPE_CHECKING:
    from habitus.client.langgraph.gate import Gate

DEFER = "defer"  # resumes with whatever is answered in habitus's own inbox
_RESUME_SECONDS = 30.0  # where it is not known how long a call is going to be held


class Place(NamedTuple):
    """Where a call stands on its way through the middleware, and what it has become there."""

    pace: Pace
    step: Step
    arguments: Arguments
    work: Callable[["ToolCall"], Awaitable[Any]]
    around: "ToolCall | None"  # the leg that has led here
    links_left: int | None = None  # None where the tool is invoked


class Held(GraphInterrupt, Withdrawal):
    """It takes no answer, so it leaves alone the order by which LangGraph matches those."""


class ToolCall(Call):
    """One leg of it. `started` is the leg whose start it keeps."""

    first_attempt = None
    passes = (GraphBubbleUp,)

    def __init__(
        self, gate: "Gate", place: Place, generated: Json, started: "ToolCall | None"
    ) -> None:
        super().__init__(gate.habitus, place.pace, place.step, gate.envelope, gate.task_id)
        self._gate, self._place, self.generated = gate, place, generated
        self.arguments = place.arguments.with_values(generated)
        own = self.arguments.variant(gate.request.runtime)
        self.variant = started.variant if started else own
        # Only the tool's own result is cached, and the middleware gets to see it each time.
        self.is_cacheable = place.links_left is None and self.variant == own
        self.journal: Journal | None = None
        # If not, a resume makes the starts of the legs around it again, which replace its own.
        self.is_outermost = False
        self.open_journal: Callable[[], Awaitable[Journal]] | None = None  # if a guard holds it
        self.is_stale = False  # its questions were about other arguments
        self.is_under_way = False  # its attempts are one phase, which a resume would begin again
        self.has_run = False
        self.is_handed_over = False  # to a leg inside it
        self.successors: set[str] = set()  # the ids of those that began
        self._kept: Progress | None = started._start if started else None
        self._start: Progress | None = None
        self._handled: list[ToolException] = []
        self._is_in_a_phase = False

    def inputs(self) -> Any:
        return self.arguments.inputs

    def note_start(self, now: Progress) -> None:
        self._start = now._replace(delay_ms=0)  # it is waited for once

    def passes_start_to(self, place: Place) -> bool:
        """Only to the first leg inside it, and only if that is the call which was judged."""
        if self.successors or place.step.name != self.step.name:
            return False
        return (
            place.arguments.digest == self._place.arguments.digest
            or place.arguments.inputs == self.arguments.inputs
        )

    async def run(self) -> Any:
        self._gate.check_not_halted()  # it may have waited for a slot meanwhile
        if self.journal is not None:
            self.journal.spend()
        if self.is_stale:
            raise Spent
        self.has_run = True
        self._handled.clear()
        try:
            result = await self._place.work(self)
        except ValidationError as error:
            if is_invalid_resume(error) or self.is_handed_over:
                raise
            result = error
        if self.is_handed_over:
            return result
        if isinstance(result, ValidationError):  # its own text shows the injected arguments
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in result.errors())
            raise ToolFailed(f"Error invoking tool: {'; '.join(faults)}", result)
        if isinstance(result, ToolMessage) and result.status == "error":
            raise ToolFailed(result.text, result) from next(iter(self._handled), None)
        return result

    def fallback(self, name: str) -> Callable[[], Awaitable[Any]] | None:
        """Another of the agent's tools, which answers this call of the model's."""
        for tool in self._gate.request.runtime.tools:
            if self._gate.step_of(tool.name).name == name:
                return partial(self._gate.fall_back, tool, self._place)
        return None

    def can_ask(self, now: Progress) -> bool:
        return not now.is_guarded or self._can_leave_its_start()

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

    def may_retry_protected(self, error: Exception, seconds: float) -> bool:
        if seconds > self._gate.longest_hold:
            raise self._held(f"{self.step.name} is to be tried again.", seconds) from error
        return True

    async def hold(self, now: Progress, follow: Follow) -> Progress:
        if now.is_guarded and self.has_lapsed and not self.is_outermost:
            assert self.journal is not None
            self.journal.spend()
            raise Spent
        may_leave = self._can_leave_its_start() if now.is_guarded else now.is_at_the_gate
        longest = self._gate.longest_hold if may_leave else math.inf
        if (following := await self.follow_for(follow, longest)) is not None:
            return following
        reason = now.reason or f"{self.step.name} waits for habitus."
        raise self._held(reason, _RESUME_SECONDS, kept=now if now.is_guarded else None)

    def _can_leave_its_start(self) -> bool:
        """Whether a resume is going to find the start that is open now."""
        return self.journal is not None and self.is_outermost and not self.is_under_way

    async def make_time(self, now: Progress, seconds_left: float) -> float:
        if (seconds := now.delay_ms / 1000) > self._gate.longest_hold and not now.is_guarded:
            raise self._held(f"{self.step.name} waits for its moment.", seconds)
        return await super().make_time(now, seconds_left)

    def _held(self, reason: str, seconds: float, kept: Progress | None = None) -> GraphInterrupt:
        """The start is withdrawn, unless it is `kept`."""
        shown: Json = {"kind": "held", "step_name": self.step.name, "reason": reason}
        shown |= {"resume_after_seconds": seconds}
        if kept is not None and kept.param("request_id"):
            shown["request_id"] = kept.param("request_id")
        interrupts = [Interrupt(shown, derive("held", self.step_id))]
        return Held(interrupts) if kept is None else GraphInterrupt(interrupts)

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
        return self._gate.reply(text, self.arguments.tool)

    async def once(self, phase: Callable[[], Awaitable[Progress]]) -> Progress:
        if (kept := self._kept) is not None:  # the first phase is the start
            self._kept, phase = None, partial(_as_it_was, kept)
        if self.journal is None and self.open_journal is not None and not self.is_under_way:
            now = await phase()
            if not (now.is_guarded and now.is_pending):
                return now
            self.journal, phase = await self.open_journal(), partial(_as_it_was, now)
        # A phase that is run again must not be given the outcomes of the waits that it had before.
        if self.journal is None or self._is_in_a_phase:
            self.has_lapsed = False
            return await phase()
        self._is_in_a_phase = True
        try:
            now = await self.journal.once(phase)
        finally:
            self._is_in_a_phase = False
        self.has_lapsed = self.journal.has_replayed
        return now

    def watched(self, tool: BaseTool) -> BaseTool:
        """A tool that makes a message of its own exception would hide that exception's code."""
        handler = tool.handle_tool_error
        if not handler or type(tool) not in (StructuredTool, Tool):  # others may keep state
            return tool

        def handle(error: ToolException) -> Any:
            self._handled.append(error)
            return _handle_tool_error(error, flag=handler)

        return tool.model_copy(update={"handle_tool_error": handle})


async def _as_it_was(progress: Progress) -> Progress:
    return progress
