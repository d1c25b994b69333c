"""Where the adapter gets into the SDK's run loop, whose own hooks can only watch.

Each hook wraps a private function, and does nothing outside a run of a `HabitusRunner`. So
they reach the tools of any agent that the run comes to, and no agent or tool is changed.
"""

import inspect
from collections.abc import Awaitable, Callable
from functools import cache, partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

from agents import ToolsToFinalOutputResult, UserError
from agents import tool as sdk_tool
from agents._function_tool_arguments import FunctionToolApproval
from agents.mcp._compat import result_is_error
from agents.mcp.util import MCPUtil
from agents.run_internal import run_loop, tool_execution, turn_resolution

from habitus.client.errors import Halted, Rejected, SkipRemaining, ToolFailed, leaves
from habitus.client.openai_agents.gate import Batch, Gate, note_rejection
from habitus.client.openai_agents.guided import with_guidance
from habitus.client.openai_agents.invocation import Invocation, current
from habitus.client.openai_agents.journal import Journal
from habitus.client.openai_agents.tools import running

Own = Callable[..., Awaitable[Any]]  # the SDK's function
_gates: WeakKeyDictionary[Any, Gate] = WeakKeyDictionary()  # of admitted calls, by their context


@cache
def install() -> None:
    for owner, name, hook in (
        (run_loop, "get_all_tools", _list_tools),
        (run_loop, "maybe_filter_model_input", _call_model),
        (turn_resolution, "_select_function_tool_runs_for_resume", _resume),
        (turn_resolution, "check_for_final_output_from_tools", _finish),
        (Batch, "execute", _run_batch),
        (Batch, "_maybe_execute_tool_approval", _admit),
        (Batch, "_execute_single_tool_body", _proceed),
        (tool_execution, "_invoke_function_tool_with_metadata", _invoke),
        (sdk_tool, "maybe_invoke_function_tool_failure_error_function", _handle_failure),
        (MCPUtil, "_extract_custom_data", _read_mcp_result),
    ):
        own = inspect.getattr_static(owner, name)
        if isinstance(own, classmethod):
            setattr(owner, name, classmethod(_hooked(own.__func__, hook)))
        else:
            setattr(owner, name, _hooked(own, hook))
    select: Own = turn_resolution._select_function_tool_runs_for_resume  # type: ignore[attr-defined]
    vars(turn_resolution)[select.__name__] = partial(_unless_held, select)


def _hooked(own: Own, hook: Own) -> Own:
    @wraps(own)
    def hooked(*args: Any, **kwargs: Any) -> Awaitable[Any]:
        if (invocation := current.get()) is None:
            return own(*args, **kwargs)
        return hook(invocation, own, *args, **kwargs)

    return hooked


def _unless_held(select: Own, runs: Any, **given: Any) -> Awaitable[Any]:
    """The SDK's own runner would take its `approve` for habitus's word."""
    for run in runs if current.get() is None else ():
        pause = Journal(given["context_wrapper"]).pause_of(run.tool_call.call_id)
        if pause is not None and (pause.held or pause.now.is_guarded):
            name = run.function_tool.name
            raise UserError(f"{name} waits for habitus, so only a HabitusRunner can resume it.")
    return select(runs, **given)


async def _list_tools(invocation: Invocation, own: Own, agent: Any, context: Any) -> Any:
    tools = await own(agent, context)
    invocation.note_tools(context, tools)
    return tools


async def _call_model(invocation: Invocation, own: Own, **given: Any) -> Any:
    await invocation.ready()
    invocation.check_not_stopped()
    request = await own(**given)
    if invocation.takes_notes and given["context_wrapper"] is invocation.context:
        request.input = await with_guidance(invocation, request.input)
    return request


async def _resume(invocation: Invocation, own: Own, runs: Any, **given: Any) -> Any:
    """The SDK would leave an undecided call where it is, but habitus may have decided it."""
    context = given["context_wrapper"]

    async def check(run: Any) -> Any:
        tool, call = run.function_tool, run.tool_call
        if Journal(context).pause_of(call.call_id) is None:
            return await given["needs_approval_checker"](run)
        return FunctionToolApproval("invoke", tool, tool.on_invoke_tool, call.arguments)

    async def reject(call_id: str, *details: Any) -> None:
        await note_rejection(invocation, context, call_id)
        await given["record_rejection"](call_id, *details)

    return await own(runs, **given | {"needs_approval_checker": check, "record_rejection": reject})


async def _finish(invocation: Invocation, own: Own, agent: Any, results: Any, context: Any) -> Any:
    """An inner agent that calls no tool, such as a guardrail's, keeps its own output."""
    invocation.check_not_stopped()
    if isinstance(invocation.halt, SkipRemaining) and (results or invocation.is_outermost(context)):
        return ToolsToFinalOutputResult(is_final_output=True, final_output=str(invocation.halt))
    return await own(agent, results, context)


async def _run_batch(invocation: Invocation, own: Own, batch: Batch) -> Any:
    results = await own(batch)
    invocation.check_not_stopped()
    return results


async def _admit(invocation: Invocation, own: Own, batch: Batch, **given: Any) -> Any:
    evaluation, context = given.pop("approval_evaluation"), given["tool_context"]
    gate = Gate(invocation, batch, given["func_tool"], context)
    approve = partial(own, batch, **given)
    result = await gate.admit(lambda chosen: approve(approval_evaluation=chosen), evaluation)
    if result is None:
        _gates[context] = gate
    return result


async def _proceed(invocation: Invocation, own: Own, batch: Batch, **given: Any) -> Any:
    try:
        return await _gates[given["tool_context"]].proceed(own(batch, **given))
    finally:
        del _gates[given["tool_context"]]


async def _invoke(invocation: Invocation, own: Own, **given: Any) -> Any:
    gate = _gates[given["context"]]
    return await gate.invoke(given["arguments"], given["producer"], given["on_timed_return"])


async def _handle_failure(invocation: Invocation, own: Own, **given: Any) -> Any:
    """Here the SDK makes a text of an exception. With None, it raises the exception."""
    call, error = running.get(), given["error"]
    for leaf in leaves(error):
        if isinstance(leaf, Halted) and not isinstance(leaf, Rejected):
            raise leaf
    if call is not None and call.tool.name == given["function_tool"].name:
        call.error = error
    return await own(**given)


async def _read_mcp_result(invocation: Invocation, own: Own, kind: Any, **given: Any) -> Any:
    """The SDK hands a server's error to the model as it does any result."""
    call, result = running.get(), given["result"]
    if call is not None and call.context is given["context"] and result_is_error(result):
        text = " ".join(item.text for item in result.content if item.type == "text")
        call.error = ToolFailed(text, result)
    return await own(kind, **given)
