"""The tool middleware that comes after ours, which LangChain hands over as one function."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from langchain.agents.middleware import ToolCallRequest

Handler = Callable[[ToolCallRequest], Any]
Wrapper = Callable[[ToolCallRequest, Handler], Any]
# These invoke the tool or refuse the call. None of them does the tool's work in another way.
_INVOKERS = {
    f"langchain.agents.middleware.{name}"
    for name in ("auto_mode", "human_in_the_loop", "pii", "tool_error", "tool_retry", "tool_search")
}


class Chain(NamedTuple):
    wrappers: tuple[Wrapper, ...]
    execute: Handler  # the tool node's own, which invokes the tool

    @classmethod
    def behind(cls, handler: Handler) -> "Chain":
        if handler.__module__ == "langgraph.prebuilt.tool_node":
            return cls((), handler)
        cells = _cells(handler, "call_inner")
        if cells.keys() != {"inner", "execute"}:  # it may hold any middleware
            return cls((lambda request, onward: onward(request),), handler)
        return cls(_flattened(cells["inner"]), cells["execute"])

    def last(self, count: int) -> "Chain":
        return Chain(self.wrappers[len(self.wrappers) - count :], self.execute)

    def may_answer(self, request: ToolCallRequest) -> bool:
        """Whether its next link may deal with the call and never invoke `request.tool`."""
        if not self.wrappers:
            return request.tool is None
        return getattr(inspect.unwrap(self.wrappers[0]), "__module__", None) not in _INVOKERS


def _flattened(wrapper: Wrapper) -> tuple[Wrapper, ...]:
    cells = _cells(wrapper, "composed")
    if cells.keys() != {"outer", "inner"}:
        return (wrapper,)
    return (cells["outer"], *_flattened(cells["inner"]))


def _cells(function: Any, name: str) -> dict[str, Any]:
    """What the function closes over, if it is the one of that name that `create_agent` makes."""
    if (function.__module__, getattr(function, "__name__", "")) != (
        "langchain.agents.factory",
        name,
    ):
        return {}
    return dict(inspect.getclosurevars(function).nonlocals)
