"""Where LangGraph would take a halt for an error. It is read, never imported.

Its retry policies, error handlers and tool nodes catch every `Exception` but a `GraphBubbleUp`.
A halt is made one only where it would be caught, since an error also cancels the nodes beside it.
"""

import sys
from typing import Any, NamedTuple

# A partial of the runner's, which holds the running task and its graph's loop.
RUNNER = "__pregel_call"


class Catchers(NamedTuple):
    retries: bool = False  # the node or the tool may be run again
    tells_model: bool = False  # the error becomes a tool's message
    handles: bool = False  # the graph may go on in some other way


def catchers() -> Catchers:
    """What awaits an exception that is raised here."""
    configs = sys.modules.get("langchain_core.runnables.config")
    config = configs and configs.var_child_runnable_config.get()
    if not config or RUNNER not in config.get("configurable", {}):
        return Catchers()
    try:
        return _catchers(config)
    except (AttributeError, LookupError):  # a version that is built otherwise
        return Catchers(retries=True)


def bubble_up() -> Any:
    return sys.modules["langgraph.errors"].GraphBubbleUp


def _catchers(config: Any) -> Catchers:
    runner = config["configurable"][RUNNER]
    task, loop = runner.args[0](), runner.keywords["schedule_task"].__self__
    node = loop.nodes.get(task.name)  # a `@task` has none
    tools = node and node.bound
    has_middleware = any(getattr(tools, f"_{a}wrap_tool_call", None) for a in ("", "a"))
    handling = getattr(tools, "_handle_tool_errors", False)
    return Catchers(
        retries=bool(task.retry_policy or has_middleware or loop.is_nested or not node),
        tells_model=handling is True or isinstance(handling, str),
        handles="lc_tool_call_id" in config["metadata"] or bool(node and node.error_handler_node),
    )
