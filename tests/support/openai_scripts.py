"""A scripted agent of OpenAI's SDK, for the tests of that adapter."""

import asyncio
from itertools import count

from agents import Agent, RunState, function_tool, set_tracing_disabled
from agents.mcp import MCPServer
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from mcp.types import CallToolResult, TextContent, Tool

set_tracing_disabled(True)
WAYS = ["run", "run_sync", "run_streamed"]


class Server(MCPServer):
    """Its one tool gives these answers in turn. A text that begins with "!" is an error."""

    name = "crm"

    def __init__(self, *answers, **options):
        super().__init__(**options)
        self.answers = list(answers)

    async def list_tools(self, run_context=None, agent=None):
        amount = {"type": "integer", "default": 5000}
        return [Tool(name="crm_find", input_schema={"properties": {"amount": amount}})]

    async def call_tool(self, tool_name, arguments, meta=None):
        if isinstance(answer := self.answers.pop(0), Exception):
            raise answer
        content = [TextContent(type="text", text=answer)]
        return CallToolResult(content=content, is_error=answer.startswith("!"))

    async def connect(self): ...

    async def cleanup(self): ...

    async def list_prompts(self): ...

    async def get_prompt(self, name, arguments=None): ...


def scripted(tools, *rounds, name="clerk", **options):
    """Its model makes each round's calls at once, and then says "bye". It may raise an error."""

    def step(calls):
        if isinstance(calls, Exception):
            return ModelStep(error=calls)
        return [function_call(n, a, call_id=f"{name}{next(ids)}") for n, a in calls]

    ids = count()
    script = [*map(step, rounds), [assistant_message("bye")]]
    return Agent(name, tools=tools, model=ScriptedModel(script), **options)


def play(runner, agent, given="hello", way="run", **options):
    async def streamed():
        result = runner.run_streamed(agent, given, **options)
        async for _ in result.stream_events():
            pass
        return result

    if way == "run_sync":
        with asyncio.Runner():  # the SDK would leave a loop of its own open
            return runner.run_sync(agent, given, **options)
    return asyncio.run(streamed() if way == "run_streamed" else runner.run(agent, given, **options))


def restored(agent, saved):
    """The state of a result, or a state's text, as another process would have it."""
    text = saved if isinstance(saved, str) else saved.to_state().to_string()
    return asyncio.run(RunState.from_string(agent, text))


def approved(agent, saved):
    state = restored(agent, saved)
    for item in state.get_interruptions():
        state.approve(item)
    return state


def tool(name, function, **options):
    return function_tool(function, name_override=name, strict_mode=False, **options)


def refund_tool(paid, *errors, **options):
    """It pays before it raises each of these errors in turn."""
    pending = list(errors)

    def refund(amount: int = 5000):
        paid.append(amount)
        if pending:
            raise pending.pop(0)
        return "paid"

    return tool("bank_refund", refund, **options)


def told(result):
    """What the model got from its tools."""
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


def statuses(habitus):
    return [event["status"] for event in habitus.events("uow-completed")]


def codes(habitus):
    return [event["error"]["code"] for event in habitus.events("step-failed")]
