"""The LangGraph node in which a step runs, if any. LangGraph is read, never imported.

Its retry policies, error handlers and tool nodes catch every `Exception` but a `GraphBubbleUp`.
A halt is made one only where it would be caught, since an error also cancels the nodes beside it.
"""

import inspect
import sys
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

# A partial of the runner's, which holds the running task and its graph's loop.
RUNNER = "__pregel_call"
SCRATCHPAD = "__pregel_scratchpad"


class Node:
    """One attempt of a node or of a `@task`. `loop` is one invocation of its graph."""

    def __init__(self, config: Any) -> None:
        self.config, runner = config, config["configurable"][RUNNER]
        while not isinstance(runner, partial):  # a node's timeout puts a guard around it
            runner = inspect.getclosurevars(runner).nonlocals["call"]
        self.runner = runner
        self.task, self._futures = runner.args[0](), runner.keywords["futures"]
        self.loop = runner.keywords["schedule_task"].__self__
        outer = self.loop.config
        # This one, and then the nodes of other graphs that it runs in.
        self.lineage: list[Node] = [self]
        if RUNNER in outer["configurable"]:
            self.lineage += Node(outer).lineage

    @property
    def is_retried(self) -> bool:
        runtimes = (node.config["configurable"]["__pregel_runtime"] for node in self.lineage)
        return any(one.execution_info and one.execution_info.node_attempt > 1 for one in runtimes)

    @property
    def is_answered(self) -> bool:
        """By this invocation, with no interrupt's id. LangGraph also gives out an earlier one's."""
        root = self.lineage[-1].loop
        is_resumed = getattr(root.input, "resume", None) is not None
        return is_resumed and "__pregel_resume_map" not in root.config["configurable"]

    def errors_beside(self) -> list[BaseException]:
        """What has come out of the nodes that began together with it."""
        if (futures := self._futures()) is None:
            return []
        handled = sys.modules["langgraph.pregel._runner"].SKIP_RERAISE_SET
        return [future.exception() for future in list(futures.failed) if future not in handled]


def config_variable() -> Any:
    return sys.modules["langchain_core.runnables.config"].var_child_runnable_config


def current_node() -> Node | None:
    if (config := _config()) is not None:
        with suppress(AttributeError, LookupError, TypeError):  # a version that is built otherwise
            return Node(config)
    return None


def _config() -> Any:
    configs = sys.modules.get("langchain_core.runnables.config")
    # Another thread may still be importing it.
    variable = getattr(configs, "var_child_runnable_config", None)
    config = variable and variable.get()
    return config if config and RUNNER in config.get("configurable", {}) else None


class Catchers(NamedTuple):
    retries: bool = False  # the node or the tool may be run again
    tells_model: bool = False  # the error becomes a tool's message
    handles: bool = False  # the graph may go on in some other way


def catchers() -> Catchers:
    """What awaits an exception that is raised here."""
    if (config := _config()) is None:
        return Catchers()
    try:
        return _catchers(config)
    except (AttributeError, LookupError, TypeError):  # a version that is built otherwise
        return Catchers(retries=True)


def bubble_up() -> Any:
    return sys.modules["langgraph.errors"].GraphBubbleUp


def _catchers(config: Any) -> Catchers:
    here = Node(config)
    task, loop = here.task, here.loop
    node = loop.nodes.get(task.name)  # a `@task` has none
    tools = node and node.bound
    has_middleware = any(getattr(tools, f"_{a}wrap_tool_call", None) for a in ("", "a"))
    handling = getattr(tools, "_handle_tool_errors", False)
    return Catchers(
        retries=bool(task.retry_policy or has_middleware or loop.is_nested or not node),
        tells_model=handling is True or isinstance(handling, str),
        handles="lc_tool_call_id" in config["metadata"] or bool(node and node.error_handler_node),
    )
