"""The tool node, for graphs that are built by hand: it puts each call through a gate."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.prebuilt import ToolNode, ToolRuntime

from habitus.client.client import Habitus
from habitus.client.errors import SkipRemaining, Stopped
from habitus.client.langgraph.gate import Gate
from habitus.client.langgraph.intercept import Chain, Handler
from habitus.client.langgraph.internals import Loop, numbered, run_as_task
from habitus.client.langgraph.turns import Invocation, Turns, status_when_left, turn_id
from habitus.client.runs import Run, Status
from habitus.client.steps import Scope, Step
from habitus.client.sync_async import AWAITING, BLOCKING, Pace, finish
from habitus.schemas.ids import derive

_TURN = "turn"
_BREAKS = {"__interrupt__", "__error__"}


class _Batch(NamedTuple):
    """The calls of one run of the node."""

    invocation: Invocation
    run: Run
    calls: list[ToolCall]
    number: int = 0  # of those with the same ids that one task has made before


_batch: ContextVar[_Batch] = ContextVar("habitus_batch")
_key: ContextVar[str] = ContextVar("habitus_call_key")
_numbering = threading.Lock()


class _Unhandled(GraphBubbleUp):
    """Carries an error past the second look that `ToolNode` takes at one if it has a wrapper."""


class _GraphInvocation(Invocation):
    """No node of ours runs last, so it takes the graph's own end for the turn's."""

    loop: Loop

    def on_chain_end(self, outputs: Any, **details: Any) -> None:
        if self.run is not None and self.loop.is_done:
            self._end(self.run, "CANCELLED" if isinstance(self.halt, Stopped) else "COMPLETED")


class HabitusToolNode(ToolNode):
    """In the place of `ToolNode`, whose options it takes. The others are the middleware's."""

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        habitus: Habitus,
        *,
        steps: Mapping[str, Step] | None = None,
        scope: Callable[[RunnableConfig], Scope] | None = None,
        interrupt_after_seconds: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tools, **options)
        self._turns = Turns(habitus, steps, scope, interrupt_after_seconds)
        own, awaited = self._wrap_tool_call, self._awrap_tool_call
        self._wrap_tool_call = lambda *given: finish(self._enter(BLOCKING, own, *given))
        if awaited is not None or own is None:  # else `ToolNode` uses the sync one in both
            self._awrap_tool_call = partial(self._enter, AWAITING, awaited)

    def _func(self, input: Any, config: RunnableConfig, runtime: Any) -> Any:
        with _as_current(finish(self._open(BLOCKING, input)), runtime):
            return super()._func(input, config, runtime)

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Any) -> Any:
        with _as_current(await self._open(AWAITING, input), runtime):
            return await super()._afunc(input, config, runtime)

    def _run_one(self, call: ToolCall, input_type: Any, tool_runtime: Any) -> Any:
        own = partial(super()._run_one, call, input_type)
        return finish(self._call(BLOCKING, call, tool_runtime, own))

    async def _arun_one(self, call: ToolCall, input_type: Any, tool_runtime: Any) -> Any:
        own = partial(super()._arun_one, call, input_type)
        return await self._call(AWAITING, call, tool_runtime, own)

    def _combine_tool_outputs(self, outputs: list[Any], input_type: Any) -> Any:
        """Every call has had its turn by now, so all questions are put at once."""
        halt = _batch.get().invocation.halt
        if isinstance(halt, Stopped):
            raise halt
        if raised := [output for output in outputs if isinstance(output, Exception)]:
            raise _as_one(raised)
        if isinstance(halt, SkipRemaining):
            Loop(get_config()).finish()
        return super()._combine_tool_outputs(outputs, input_type)

    async def _open(self, pace: Pace, input: Any) -> _Batch:
        habitus, loop = self._turns.habitus, Loop(get_config())
        # All the tool nodes of a graph share a turn.
        invocation = self._turns.invocation(f"habitus:{id(habitus)}", _GraphInvocation)
        vars(invocation)["loop"] = loop
        if (run := habitus.current_run()) is None:
            if invocation.run is None:
                found = self._turns.run_of(await self._turn_id(pace, loop))
                invocation.run = loop.keep(f"habitus:{id(habitus)}:run", found)
            run = invocation.run
            if loop.can_resume:
                loop.save(_TURN, run.id)
        return _Batch(invocation, run, self._parse_input(input)[0])

    async def _turn_id(self, pace: Pace, loop: Loop) -> str:
        """That which is resumed, or a new one. Then the last one ends, if its end was not seen."""
        last, written = await loop.look_back(pace, _TURN) if loop.can_resume else (None, [])
        if last is not None and loop.is_resumed:
            return last
        if last is not None and any(_BREAKS & channels for channels in written):
            status: Status = "COMPLETED"
            if _BREAKS & written[0]:
                status = status_when_left(await loop.earlier_errors(pace))
            self._turns.end(self._turns.run_of(last), status)
        return turn_id(get_config()["configurable"]["checkpoint_ns"])

    async def _call(
        self, pace: Pace, call: ToolCall, runtime: ToolRuntime[Any, Any], own: Callable[..., Any]
    ) -> Any:
        """Calls that are made at once get a task each, with its own questions and its result."""
        batch, info = _batch.get(), runtime.execution_info
        place = next(place for place, other in enumerate(batch.calls) if other is call)
        key = derive(str(info and info.task_id), str(place), str(call["id"]), str(batch.number))

        async def run(config: RunnableConfig) -> Any:
            tokens = _key.set(key), var_child_runnable_config.set(config)
            try:
                return await pace.call(own, replace(runtime, config=config))
            except _Unhandled as carrier:
                error: Exception = carrier.args[0]
            finally:
                for token in tokens:
                    token.var.reset(token)  # type: ignore[arg-type]
            raise error

        async def run_in_task() -> Any:
            configurable = get_config()["configurable"]
            try:
                output = await run(runtime.config | {"configurable": configurable})
            except ParentCommand as handed:  # by a graph in the tool, which means this node's
                if handed.args[0].graph == configurable["checkpoint_ns"]:
                    graph = runtime.config["configurable"]["checkpoint_ns"]
                    raise ParentCommand(replace(handed.args[0], graph=graph)) from None
                raise
            return {"call": {"output": output}}  # too deep for the stream of messages

        try:
            if len(batch.calls) == 1 or not batch.invocation.can_resume:
                return await run(runtime.config)
            config = numbered(runtime.config, int(key[:12], 16))
            task = (lambda: finish(run_in_task())) if pace is BLOCKING else run_in_task
            return (await run_as_task(pace, config, task))["call"]["output"]
        except (GraphInterrupt, Stopped) as steering:
            return steering

    async def _enter(
        self, pace: Pace, wrapper: Any, request: ToolCallRequest, execute: Handler
    ) -> Any:
        invocation, run, *_ = _batch.get()
        gate = Gate(self._turns, invocation, run.envelope, request, _key.get())
        try:
            return await gate.enter(pace, Chain((wrapper,) if wrapper else (), execute))
        except Exception as error:
            if isinstance(error, GraphBubbleUp) or (wrapper and not isinstance(error, Stopped)):
                raise
            raise _Unhandled(error) from None


@contextmanager
def _as_current(batch: _Batch, runtime: Any) -> Iterator[None]:
    """A function may invoke the node in a loop, and its model give each round's calls the same ids.

    A batch that raises gives its number back, so that a retry finds the calls that have finished.
    """
    info = runtime.execution_info
    name = info and (info.task_id, info.node_attempt), tuple(call["id"] for call in batch.calls)
    taken: set[int] = Loop(get_config()).keep(f"habitus:batches:{name}", set())
    with _numbering:
        taken.add(number := next(number for number in count() if number not in taken))
    token = _batch.set(batch._replace(number=number))
    try:
        yield
    except BaseException:
        taken.discard(number)
        raise
    finally:
        _batch.reset(token)


def _as_one(raised: list[Exception]) -> Exception:
    if stops := [one for one in raised if isinstance(one, Stopped)]:
        return stops[0]
    interrupts = [pause for one in raised for pause in one.args[0]]
    for one in raised:  # their tasks have saved them, and a subgraph would pass them up twice
        one.args = ((),)
    return GraphInterrupt(interrupts)
