"""One passage of a tool call through the middleware, judged wherever it may run."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from habitus.client import graphs
from habitus.client.errors import Rejected, SkipRemaining, Stopped, ToolFailed, steers
from habitus.client.langgraph.arguments import Arguments
from habitus.client.langgraph.intercept import Chain, Handler, InterceptedRequest, real
from habitus.client.langgraph.internals import Loop
from habitus.client.langgraph.journal import Journal, Spent
from habitus.client.langgraph.relay import Leg
from habitus.client.langgraph.tools import Place, ToolCall
from habitus.client.langgraph.turns import Invocation, Tried, Turns
from habitus.client.nodes import Halts, was_turned_away
from habitus.client.steps import Step
from habitus.client.sync_async import BLOCKING, Pace, finish
from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive

NOTHING_LEFT = "habitus_skip_remaining"


class Gate:
    def __init__(
        self,
        turns: Turns,
        invocation: Invocation,
        envelope: Json,
        request: ToolCallRequest,
        key: str | None = None,
    ) -> None:
        """`key` tells the call from others that the same task of the graph makes."""
        # In seconds, after which the graph is interrupted.
        self.longest_hold = turns.longest_hold if invocation.can_resume else math.inf
        self.habitus, self.envelope, self.request = turns.habitus, envelope, request
        self._steps, self.step_of, self._invocation = turns.steps, turns.step_of, invocation
        # A model may give two calls one id; the graph's task for each is distinct.
        info = request.runtime.execution_info
        self.task_id = key or (info.task_id if info else None)
        self._call_id = request.tool_call["id"]
        self._running: Arguments | None = None
        self._open_legs = 0
        self._halts = Halts(graphs.current_node(), self.habitus)
        self._onward: tuple[Pace, Chain]
        self._fallbacks: set[str] = set()  # that are on their way through the later middleware

    async def enter(self, pace: Pace, chain: Chain) -> Any:
        """Hand the request to the later middleware."""
        request = self.request
        self._onward = pace, chain
        try:
            self.check_not_halted()
            # Version 0.1 ran all of it inside the step, and its interrupts are to be found there.
            if chain.wrappers and Loop(request.runtime.config).has_old_journal(self.task_id):
                return await self._judge(pace, chain, None, request)
            return await self._reach(pace, chain, None, request)
        except SkipRemaining as skipped:
            self._invocation.halt = self._invocation.halt or skipped
            return self.reply(str(skipped), response_metadata={NOTHING_LEFT: True})

    async def fall_back(self, tool: BaseTool, failed: Place) -> Any:
        call, (chain_pace, chain) = self.request.tool_call.copy(), self._onward
        is_rewritten = failed.arguments.chosen != call["args"]
        call["name"], call["args"] = tool.name, failed.arguments.chosen
        if is_rewritten:  # no middleware is to rewrite them twice
            chain = chain.last(failed.links_left or 0)
        if chain.wrappers and tool.name not in self._fallbacks:
            self._fallbacks.add(tool.name)  # a middleware may send it back to the tool that failed
            try:
                request = self.request.override(tool_call=call, tool=tool)
                return await self._reach(chain_pace, chain, None, request)
            finally:
                self._fallbacks.discard(tool.name)
        pace, runtime = failed.pace, self.request.runtime
        injected = ToolNode([tool])._inject_tool_args(call, runtime, tool)
        return await self._invoke(
            None, pace, tool, injected | {"type": "tool_call"}, runtime.config
        )

    def check_not_halted(self) -> None:
        if self._invocation.halt is not None:
            raise self._invocation.halt
        self._halts.check()

    def reply(self, text: str, tool: BaseTool | None = None, **fields: Any) -> ToolMessage:
        name = tool.name if tool else self.request.tool_call["name"]
        return ToolMessage(text, name=name, tool_call_id=self._call_id, **fields)

    async def _reach(
        self, pace: Pace, chain: Chain, around: ToolCall | None, request: ToolCallRequest
    ) -> Any:
        onward = self._judge if chain.may_answer(request) else self._hand_on
        return await onward(pace, chain, around, request)

    async def _judge(
        self, pace: Pace, chain: Chain, around: ToolCall | None, request: ToolCallRequest
    ) -> Any:
        """A leg on the arguments as they stand, whose work is all the rest of the chain."""
        tool, call = request.tool and real(request.tool), request.tool_call
        if tool is not None:
            with suppress(Exception):  # the tool node will say what it cannot inject
                call = ToolNode([tool])._inject_tool_args(call, request.runtime, tool)
        step = self._step_for(call["name"], tool.name if tool else None)
        arguments = Arguments(tool, call["args"], self._call_id)

        async def work(leg: ToolCall) -> Any:
            return await self._hand_on(pace, chain, leg, request)

        return await self._step(Place(pace, step, arguments, work, around, len(chain.wrappers)))

    async def _hand_on(
        self, pace: Pace, chain: Chain, around: ToolCall | None, request: ToolCallRequest
    ) -> Any:
        interceptor = partial(self._invoke, around)
        handed = InterceptedRequest(
            request.tool_call, request.tool, request.state, request.runtime, interceptor
        )
        link = chain.execute
        if chain.wrappers:
            reach = partial(self._reach, pace, chain.last(len(chain.wrappers) - 1), around)
            handler: Handler = (lambda later: finish(reach(later))) if pace is BLOCKING else reach
            link = lambda request: chain.wrappers[0](request, handler)  # noqa: E731
        return await (pace.call(link, handed) if pace is BLOCKING else link(handed))

    async def _invoke(
        self,
        around: ToolCall | None,
        pace: Pace,
        tool: BaseTool,
        given: Any,
        config: RunnableConfig | None,
    ) -> Any:
        """`given` is a tool call, unless a middleware invokes the tool by itself."""
        is_call = isinstance(given, dict) and given.get("type") == "tool_call"
        args = given["args"] if is_call else given
        if not isinstance(args, dict):
            args = {next(iter(tool.args), "input"): args}

        async def invoke(chosen: BaseTool, args: Json) -> Any:
            method = chosen.invoke if pace is BLOCKING else chosen.ainvoke
            return await pace.call(method, given | {"args": args} if is_call else args, config)

        async def work(leg: ToolCall) -> Any:
            with self._running_on(leg.arguments):
                return await invoke(leg.watched(tool), leg.arguments.given)

        arguments = Arguments(tool, args, self._call_id)
        if self._running is not None and self._running.inputs == arguments.inputs:
            return await invoke(tool, args)  # a tool that wraps it has been judged on these
        return await self._step(Place(pace, self._step_for(tool.name), arguments, work, around))

    @contextmanager
    def _running_on(self, arguments: Arguments) -> Iterator[None]:
        around, self._running = self._running, arguments
        try:
            yield
        finally:
            self._running = around

    async def _step(self, place: Place) -> Any:
        try:
            return await self._unless_final(place)
        except Rejected as rejected:
            text = f"The call was not approved. {rejected}"
            return self.reply(text, place.arguments.tool, status="error")
        except (Stopped, SkipRemaining) as halt:
            if not isinstance(self._invocation.halt, Stopped):
                self._invocation.halt = halt
            self._halts.note(halt, everywhere=False)  # the turn is a unit of work of its own
            raise
        except ToolFailed as failed:
            outcome = failed.outcome
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _unless_final(self, place: Place) -> Any:
        """The engine's own retries ask nobody again, and get no second effect from one approval."""
        step, digest, around = place.step, place.arguments.digest, place.around
        if around is not None:
            around.is_handed_over = True
        self.check_not_halted()
        key = step.name, str(self.task_id), str(self._call_id), str(place.links_left)
        before = self._invocation.tried.get(key)
        tried = self._invocation.tried[key] = Tried(digest)
        if before is not None and before.digest == digest:
            tried.final, tried.is_approved = before.final, before.is_approved
        if tried.final is not None:
            raise tried.final
        started = around if around is not None and around.passes_start_to(place) else None
        if started is not None:
            tried.is_approved = step.approval and not started.step.approval
        if tried.is_approved:
            step = replace(step, approval=False, bound_by=None, effect="write")
        config = var_child_runnable_config.get() or self.request.runtime.config
        journal, is_outermost = Journal(place.pace, config, derive(*key)), not self._open_legs
        # Whether a guard holds any other call is known only from its first verdict.
        may_be_guarded = is_outermost and self._invocation.can_resume
        asks = step.approval or step.expects_input or step.expects_output
        while True:
            is_kept = asks or (may_be_guarded and journal.exists)
            call = await self._prepare(
                place._replace(step=step), journal if is_kept else None, started
            )
            call.is_outermost = is_outermost
            if may_be_guarded:
                call.open_journal = partial(
                    _opened, journal, place.arguments.digest, call.generated
                )
            call.repeated, started = before is not None, None
            if around is not None:
                around.successors.add(call.step_id)
            with suppress(Spent):
                return await self._execute(call, tried)

    async def _prepare(
        self, place: Place, journal: Journal | None, started: ToolCall | None
    ) -> ToolCall:
        arguments, is_stale = place.arguments, False
        generated = arguments.generated | (started.generated if started else {})
        if journal is not None:
            asked = await journal.begin(arguments.digest, generated)
            if asked is None:  # it was asked about the model's own arguments
                is_stale = arguments.chosen != self.request.tool_call["args"]
            elif not (is_stale := asked["digest"] != arguments.digest):
                generated = asked["generated"]
        call = ToolCall(self, place, generated, started)
        call.journal, call.is_stale = journal, is_stale
        return call

    async def _execute(self, call: ToolCall, tried: Tried) -> Any:
        was_approved, tried.is_approved = tried.is_approved, False
        self._open_legs += 1
        try:
            return await Leg(call).run()
        except Exception as error:
            if isinstance(error, Rejected):
                tried.final = error
            elif (was_approved or call.needed_approval) and call.has_run and not steers(error):
                tried.is_approved = was_turned_away(call, error)
                tried.final = None if tried.is_approved else error
            raise
        finally:
            self._open_legs -= 1

    def _step_for(self, *names: str | None) -> Step:
        """A middleware may put a tool of another name in the place of one that is described."""
        called = self.request.tool_call["name"]
        known = {*self._steps, *(tool.name for tool in self.request.runtime.tools)} - {called}
        return self.step_of(next((name for name in names if name in known), called))


async def _opened(journal: Journal, digest: str, generated: Json) -> Journal:
    await journal.begin(digest, generated)
    return journal
