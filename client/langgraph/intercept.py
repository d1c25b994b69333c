"""Getting between the last middleware and the tool, from any place in the list of middleware.

The request that is handed on holds a copy of its tool, whose `invoke` and `ainvoke` are ours.
"""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from habitus.client.sync_async import AWAITING, BLOCKING, Pace, finish

Interceptor = Callable[[Pace, BaseTool, Any, RunnableConfig | None], Coroutine[Any, Any, Any]]
_ORIGIN = "_habitus_origin"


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
