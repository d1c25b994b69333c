"""Three runs of a LangGraph agent with a flaky tool. Needs `habitus up`, and no model."""

import json

import warehouse
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langsmith import tracing_context

from habitus.client import Habitus, Step
from habitus.client.langgraph import HabitusMiddleware


@tool
def warehouse_reserve(order: int) -> dict[str, int]:
    """Reserve the goods of an order."""
    return warehouse.reserve(order)


class Clerk(BaseChatModel):
    """Stands in for a model: it calls the tool, and then repeats what the tool said."""

    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        last = messages[-1]
        if isinstance(last, ToolMessage):
            answer = AIMessage(last.text)
        else:
            call = {"id": "1", "name": "warehouse_reserve", "args": {"order": int(last.text)}}
            answer = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=answer)])


# An order's goods are reserved once, however often that is asked for.
steps = {"warehouse_reserve": Step("warehouse", "reserve", effect="idempotent")}
agent = create_agent(
    Clerk(),
    [warehouse_reserve],
    name="fulfil",
    middleware=[HabitusMiddleware(Habitus("langgraph-example"), steps=steps)],
)

with tracing_context(enabled=False):
    for order in (1, 2, 3):
        try:
            state = agent.invoke({"messages": [str(order)]})
            warehouse.show(order, json.loads(state["messages"][-1].text))
        except warehouse.Overloaded as error:
            warehouse.show(order, f"failed: {error}")
