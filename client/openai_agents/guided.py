"""One call of the model, with a note of guidance at the end of its last item."""

from typing import Any

from habitus.client.note import note_of
from habitus.client.openai_agents.invocation import Invocation


async def with_guidance(invocation: Invocation, items: list[Any]) -> list[Any]:
    """The run's own items are never changed."""
    guidance = await invocation.run.aguidance()
    tools = reversed(invocation.tools_of(invocation.context))
    names = {invocation.options.step_of(tool).name: tool.qualified_name for tool in tools}
    last = items[-1] if items else None
    if not (note := note_of(guidance, names)) or not isinstance(last, dict):
        return items
    if last.get("type") == "function_call_output" and not last.get("caller"):  # a program parses it
        field = "output"
    elif last.get("role") == "user":
        field = "content"
    else:
        return items
    given = last[field]
    if isinstance(given, str):
        return [*items[:-1], last | {field: f"{given}\n\n{note}"}]
    return [*items[:-1], last | {field: [*given, {"type": "input_text", "text": note}]}]
