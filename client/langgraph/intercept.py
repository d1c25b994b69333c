"""Getting between the last middleware and the tool, from any place in the list.

The request that is handed on holds a copy of its tool, whose `invoke` and `ainvoke` are ours.
"""

import inspect
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain.agents.middleware import ToolCallRequest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from habitus.client.sync_async import AWAITING, BLOCKING, Pace, finish

Handler = Callable[[ToolCallRequest], Any]
Wrapper = Callable[[ToolCallRequest, Handler], Any]
# These invoke the tool or refuse the call. None of them does the tool's work in another way.
_INVOKERS = {
    f"langchain.agents.middleware.{name}"
    for name in ("auto_mode", "human_in_the_loop", "pii", "tool_error", "tool_retry", "tool_search")
}
Interceptor = Callable[[Pace, BaseTool, Any, RunnableConfig | None], Coroutine[Any, Any, Any]]
_ORIGIN = "_habitus_origin"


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


@dataclass(repr=False)
class InterceptedRequest(ToolCallRequest):
    """`override` keeps its class, so a tool that a later middleware puts in is intercepted too."""

    interceptor: Interceptor

    def __post_init__(self) -> None:
        vars(self)["tool"] = self._intercept(self.tool)

    def __setattr__(self, name: str, value: Any) -> None:
        is_reassigned = name == "tool" and name in vars(self)
        super().__setattr__(name, self._intercept(value) if is_reassigned else value)

    def _intercept(self, tool: BaseTool | None) -> BaseTool | None:
        return None if tool is None else _intercepted(real(tool), self.interceptor)


def _intercepted(tool: BaseTool, interceptor: Interceptor) -> BaseTool:
    def invoke(input: Any, config: RunnableConfig | None = None) -> Any:
        return finish(interceptor(BLOCKING, tool, input, config))

    async def ainvoke(input: Any, config: RunnableConfig | None = None) -> Any:
        return await interceptor(AWAITING, tool, input, config)

    copy = tool.model_copy()
    vars(copy).update({"invoke": invoke, "ainvoke": ainvoke, _ORIGIN: (copy, tool)})
    return copy


def real(tool: BaseTool) -> BaseTool:
    """The program's own object, which may keep state, unless a middleware has made another."""
    if _ORIGIN not in vars(tool):
        return tool
    copy, original = vars(tool)[_ORIGIN]
    if copy is not tool:
        original = tool.model_copy()
        for name in ("invoke", "ainvoke", _ORIGIN):
            del vars(original)[name]
    found: BaseTool = original
    return found
