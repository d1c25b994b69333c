"""What the SDK does with one tool call, under habitus's verdicts."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from agents import FunctionTool, FunctionToolResult, RunContextWrapper, ToolApprovalItem
from agents._function_tool_arguments import FunctionToolApproval
from agents._tool_identity import (
    get_function_tool_lookup_key_for_call,
    get_tool_call_namespace,
    has_mcp_approval_policy,
    is_deferred_top_level_function_tool,
    should_allow_bare_name_approval_alias,
)
from agents.run_internal import tool_execution
from agents.run_internal.items import function_rejection_item
from agents.run_internal.run_cancellation import _issued_approval
from agents.tool import get_function_tool_origin
from agents.tool_context import ToolContext

from habitus.client.calls import abandonment_of
from habitus.client.errors import Halted, Rejected, Stopped
from habitus.client.openai_agents.arguments import Arguments
from habitus.client.openai_agents.invocation import Invocation
from habitus.client.openai_agents.journal import Journal, Pause
from habitus.client.openai_agents.passage import Passage, outcome_id
from habitus.client.openai_agents.tools import Paused, Result, ToolCall
from habitus.client.questions import Answer, Question
from habitus.client.sync_async import AWAITING
from habitus.schemas.outputs import RuleCommand

Batch = tool_execution._FunctionToolBatchExecutor
# The SDK's own step: None if the call may run, and else its interruption or its rejection.
Approve = Callable[[FunctionToolApproval | None], Awaitable[FunctionToolResult | None]]


class Gate:
    def __init__(
        self, invocation: Invocation, batch: Batch, tool: FunctionTool, context: ToolContext[Any]
    ) -> None:
        self._invocation, self._batch, self._tool, self._context = invocation, batch, tool, context
        self._call_id, self._journal = context.tool_call_id, Journal(batch.context_wrapper)
        self._item = _approval_item(batch, tool, context)
        self._claimed: str | None = None
        self._call: ToolCall
        self._passage: Passage

    async def admit(
        self, approve: Approve, evaluation: FunctionToolApproval | None
    ) -> FunctionToolResult | None:
        """None if the SDK is to invoke the call."""
        await self._invocation.ready()
        tool, pause = self._tool, self._journal.pause_of(self._call_id)
        is_marked = pause.is_marked if pause else bool(tool.needs_approval)
        if pause is None and self._status() is None and self._invocation.halt is None:
            evaluation = evaluation or await self._evaluate()
            is_marked = evaluation.outcome != "invoke"
        # Under an MCP policy the SDK takes only a person's decision, so no rule is asked first.
        needs_a_person = is_marked and has_mcp_approval_policy(tool._mcp_tool_binding)
        if self._invocation.halt is not None:
            return self._refusal(str(self._invocation.halt))
        if (status := self._status()) is False:
            await note_rejection(self._invocation, self._batch.context_wrapper, self._call_id)
        is_the_sdks = status is False or (status is None and pause is None and needs_a_person)
        if is_the_sdks and (result := await approve(evaluation)) is not None:
            return result
        text = self._context.tool_arguments
        await self._prepare(text, pause, is_marked, is_approved=self._status() is True)
        try:
            await self._passage.admit()
        except Paused as paused:
            return await self._interruption(paused.pause, approve)
        except Halted as halt:
            return self._refusal(self._heed(halt))
        except BaseException:
            self._release()
            raise
        return None

    async def proceed(self, body: Awaitable[Any]) -> Any:
        """`body` has the SDK's guardrails and hooks, and may come to `invoke`."""
        try:
            result = await body
        except Paused as paused:  # it has run, and a resume only asks about its result
            self._batch.context_wrapper._tool_invocations[self._call_id].executed = False
            return await self._interruption(paused.pause, None)
        finally:
            await self._passage.drop()
            self._release()
        return result

    async def invoke(
        self, text: str, producer: Any, on_return: Callable[[], None] | None
    ) -> Result:
        """What the SDK made of the last attempt, or what a verdict has put in its place."""
        if text != self._call.arguments.text:  # a guardrail or a hook has rewritten them
            await self._passage.drop()
            await self._prepare(text, None, self._call.is_marked, is_approved=False)
            self._call.may_pause = False  # a resume would begin with the rewritten ones
        call = self._call
        call.producer, call.on_return = producer, on_return
        self._journal.forget(self._call_id)
        try:
            output = await self._passage.run()
        except Paused as paused:
            if paused.pause.reason is not None:
                raise
            self._journal.keep(self._call_id, paused.pause)
            self._release(is_paused=True)
            return Result(None)  # the SDK finds the agent's own interruptions
        except Halted as halt:
            if isinstance(halt, Rejected) and halt is call.error:  # of a step inside the tool
                return _given(call.outcome)
            return Result(self._heed(halt), is_sdk_generated_error=True)
        except Exception as error:
            if error is not call.error:
                raise
        else:
            return Result(output)
        return _given(call.outcome)

    async def _prepare(
        self, text: str, pause: Pause | None, is_marked: bool, *, is_approved: bool
    ) -> None:
        arguments = Arguments(self._tool, text)
        if pause is not None and pause.output is None:
            if await self._is_spent(pause):
                pause, is_approved = None, False
            elif not arguments.become(pause.inputs):
                _abandon(self._invocation, pause)
                pause, is_approved = None, False
        call = self._call = ToolCall(
            self._invocation,
            self._tool,
            self._context,
            arguments,
            is_marked=is_marked,
            is_approved=is_approved,
            pause=pause,
        )
        known = self._invocation.tools_of(self._batch.context_wrapper)
        call.neighbours = known or self._batch.available_function_tools
        self._passage = Passage(call)

    async def _is_spent(self, pause: Pause) -> bool:
        """Whether a copy of this state has been resumed before, and has run the call."""
        resumed, start = self._invocation.options.resumed, pause.event
        if start["id"] in resumed:
            return True
        resumed.append(start["id"])
        self._claimed = start["id"]
        found = self._invocation.look_up(start | {"id": outcome_id(pause)})
        return found is not None and isinstance(await AWAITING.result(found), RuleCommand)

    def _release(self, *, is_paused: bool = False) -> None:
        if is_paused or not self._call.has_run:
            with suppress(ValueError):
                self._invocation.options.resumed.remove(self._claimed or "")
            self._claimed = None

    async def _interruption(self, pause: Pause, approve: Approve | None) -> FunctionToolResult:
        self._release()
        self._journal.keep(self._call_id, pause)
        self._journal.take_back_approval(self._call_id)
        if approve is not None and self._status() is None:  # its guardrails may refuse it yet
            tool, text = self._tool, self._context.tool_arguments
            result = await approve(
                FunctionToolApproval("require_approval", tool, tool.on_invoke_tool, text)
            )
            if result is not None:
                if not isinstance(result.run_item, ToolApprovalItem):
                    _abandon(self._invocation, pause)
                    self._journal.forget(self._call_id)
                return result
        item = _issued_approval(self._batch.context_wrapper, self._item)
        return FunctionToolResult(tool=self._tool, output=None, run_item=item)

    def _heed(self, halt: Halted) -> str:
        """What the model is told. A stop is raised once the calls beside this one are over."""
        self._release()
        if isinstance(halt, Rejected):
            return f"The call was not approved. {halt}"
        self._invocation.note_halt(halt)
        return str(halt)

    def _refusal(self, text: str) -> FunctionToolResult:
        self._journal.forget(self._call_id)
        item = function_rejection_item(
            self._batch.public_agent,
            self._context.tool_call,
            rejection_message=text,
            output_json_schema=self._tool.output_json_schema,
            scope_id=self._batch.tool_state_scope_id,
            tool_origin=self._item.tool_origin,
        )
        return FunctionToolResult(tool=self._tool, output=text, run_item=item)

    async def _evaluate(self) -> FunctionToolApproval:
        assert self._context.tool_call is not None
        return await tool_execution.function_needs_approval(
            self._tool, self._batch.context_wrapper, self._context.tool_call
        )

    def _status(self) -> bool | None:
        context, item = self._batch.context_wrapper, self._item
        if has_mcp_approval_policy(self._tool._mcp_tool_binding):
            context._bind_mcp_request(item)
        return context.get_approval_status(
            self._tool.name,
            self._call_id,
            tool_namespace=item.tool_namespace,
            tool_lookup_key=item.tool_lookup_key,
            current_invocation=item,
        )


async def note_rejection(
    invocation: Invocation, context: RunContextWrapper[Any], call_id: str
) -> None:
    """The SDK's `reject` answers the call's question, or else gives its start up."""
    journal = Journal(context)
    if (pause := journal.pause_of(call_id)) is None:
        return
    await invocation.ready()
    journal.forget(call_id)
    if not isinstance(question := pause.reason, Question):
        _abandon(invocation, pause)
        return
    answer = Answer("reject" if question.kind == "approval" else "once")
    if pause.answer and pause.answer["choice"] == answer.choice:
        answer = Answer(**pause.answer)
    if pause.is_open_in(invocation.run.id):  # else the question has closed with its run
        habitus = invocation.options.habitus
        habitus.publish(invocation.run.envelope | answer.as_event(question.request_id))
    if question.kind != "approval":
        invocation.note_halt(Stopped(f"A person answered {answer.choice}."))


def _abandon(invocation: Invocation, pause: Pause) -> None:
    if pause.is_open_in(invocation.run.id):
        invocation.options.habitus.publish(abandonment_of(pause.event))


def _given(outcome: Result | Exception | None) -> Result:
    assert outcome is not None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _approval_item(batch: Batch, tool: FunctionTool, context: ToolContext[Any]) -> ToolApprovalItem:
    """As the SDK makes it."""
    call = context.tool_call
    assert call is not None
    namespace, key = get_tool_call_namespace(call), get_function_tool_lookup_key_for_call(call)
    if is_deferred_top_level_function_tool(tool):
        namespace, key = namespace or tool.name, ("deferred_top_level", tool.name)
    return ToolApprovalItem(
        agent=batch.public_agent,
        raw_item=call,
        tool_name=tool.name,
        tool_namespace=namespace,
        tool_origin=get_function_tool_origin(tool),
        tool_lookup_key=key,
        _allow_bare_name_alias=should_allow_bare_name_approval_alias(
            tool, batch.available_function_tools
        ),
    )
