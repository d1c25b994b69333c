"""Three runs of an agent of OpenAI's SDK with a flaky tool. Needs `habitus up`, and no model."""

import warehouse
from agents import Agent, UserError, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, function_call

from habitus.client import Habitus, Step
from habitus.client.openai_agents import HabitusRunner

set_tracing_disabled(True)


@function_tool(failure_error_function=None)  # its failure is the run's
def warehouse_reserve(order: int) -> dict[str, int]:
    """Reserve the goods of an order."""
    return warehouse.reserve(order)


# An order's goods are reserved once, however often that is asked for.
steps = {"warehouse_reserve": Step("warehouse", "reserve", effect="idempotent")}
Runner = HabitusRunner(Habitus("openai-example"), steps=steps)

for order in (1, 2, 3):
    # Stands in for a model, and calls the tool.
    clerk = ScriptedModel([[function_call("warehouse_reserve", {"order": order}, call_id="1")]])
    agent = Agent(
        "fulfil", model=clerk, tools=[warehouse_reserve], tool_use_behavior="stop_on_first_tool"
    )
    try:
        warehouse.show(order, Runner.run_sync(agent, f"Fulfil order {order}.").final_output)
    except UserError as error:
        warehouse.show(order, f"failed: {error.__cause__}")
