"""A scripted LangGraph agent, for the tests of that adapter."""

import asyncio
import base64
import json
from itertools import count

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command
from langsmith import tracing_context

from habitus.client import Step

APPROVAL = Step("bank", "refund", approval=True, bound_by="amount")
KINDS = ["sync", "async"]


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


class Agent:
    """Its model makes each round's calls at once, and then says "bye". A text ends a turn."""

    def __init__(self, kind, tools, middleware, *rounds, **options):
        self.kind, self.config = kind, {"configurable": {"thread_id": "t"}}
        self.graph = create_agent(
            Scripted(messages=iter([*_script(rounds), "bye"])),
            tools,
            middleware=middleware,
            **{"name": "clerk", "checkpointer": InMemorySaver()} | options,
        )

    def start(self, state=None, **options):
        return self.invoke({"messages": ["hello"]} | (state or {}), **options)

    def resume(self, value, **options):
        return self.invoke(Command(resume=value), **options)

    def invoke(self, given, **options):
        return invoke(self.kind, self.graph, given, self.config, **options)


class HandBuilt(Agent):
    """The same loop as a `StateGraph`. `after_tools` runs in a node between them and the model."""

    def __init__(self, kind, node, *rounds, after_tools=None, retry_policy=None, **options):
        def model(state):
            answer = self.script.pop(0) if self.script else "bye"
            return {"messages": [AIMessage(answer) if isinstance(answer, str) else answer]}

        self.kind, self.config = kind, {"configurable": {"thread_id": "t"}}
        self.script = _script(rounds)
        graph = StateGraph(MessagesState).add_node(model).set_entry_point("model")
        graph.add_node("tools", node, retry_policy=retry_policy)
        graph.add_node("after", lambda state: after_tools and after_tools())
        graph.add_conditional_edges("model", tools_condition)
        graph.add_edge("tools", "after").add_edge("after", "model")
        self.graph = graph.compile(**{"checkpointer": InMemorySaver()} | options)


def _script(rounds):
    ids = count()
    return [
        calls
        if isinstance(calls, str)
        else AIMessage(
            "", tool_calls=[{"id": f"c{next(ids)}", "name": n, "args": a} for n, a in calls]
        )
        for calls in rounds
    ]


class Around(AgentMiddleware):
    """Middleware that may change a tool's request, and make a result of its exception."""

    def __init__(self, change=lambda request: request, caught=None):
        self.change, self.caught = change, caught
        self.catches = Exception if caught else ()

    def wrap_tool_call(self, request, handler):
        try:
            return handler(self.change(request))
        except self.catches:
            return self.caught(request)

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(self.change(request))
        except self.catches:
            return self.caught(request)


def rewriting(change):
    def rewrite(request):
        call = request.tool_call
        return request.override(tool_call=call | {"args": change(call["args"])})

    return Around(rewrite)


def invoke(kind, graph, given, config=None, **options):
    with tracing_context(enabled=False):
        if kind == "sync":
            return graph.invoke(given, config, **options)
        return asyncio.run(graph.ainvoke(given, config, **options))


def as_tool(name, function, **options):
    return StructuredTool.from_function(function, name=name, description="A tool.", **options)


def refund_tool(paid, *errors):
    """It pays before it raises each of these errors in turn."""
    pending = list(errors)

    def refund(amount: int = 5000):
        paid.append(amount)
        if pending:
            raise pending.pop(0)
        return "paid"

    return as_tool("bank_refund", refund)


def said(state):
    return [message.text for message in state["messages"][2:]]


def question(state):
    (pause,) = state["__interrupt__"]
    return pause.value


def endings(habitus):
    """Of each unit of work that has a step, in order. None for one that has not ended."""
    found = {event["uow_id"]: None for event in habitus.events("step-started")}
    for event in habitus.events("uow-completed"):
        assert found[event["uow_id"]] is None
        found[event["uow_id"]] = event["status"]
    return list(found.values())


def dump_thread(saver):
    """The latest checkpoint of the thread `t`, as text."""
    saved = saver.get_tuple({"configurable": {"thread_id": "t"}})
    kind, data = saver.serde.dumps_typed([saved.checkpoint, saved.metadata, saved.pending_writes])
    return json.dumps([kind, base64.b64encode(data).decode()])


def load_thread(text):
    saver, (kind, data) = InMemorySaver(), json.loads(text)
    checkpoint, metadata, writes = saver.serde.loads_typed((kind, base64.b64decode(data)))
    config = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    config = saver.put(config, checkpoint, metadata, checkpoint["channel_versions"])
    for task in {task for task, _, _ in writes}:
        saver.put_writes(config, [write[1:] for write in writes if write[0] == task], task)
    return saver
