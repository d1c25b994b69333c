"""One passage of a tool call through the middleware. The step is where the tool is invoked."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from habitus.client.client import Habitus
from habitus.client.errors import Rejected, SkipRemaining, Stopped, steers
from habitus.client.failures import describe_failure
from habitus.client.langgraph.arguments import Arguments
from habitus.client.langgraph.intercept import InterceptedRequest
from habitus.client.langgraph.journal import Journal, Spent
from habitus.client.langgraph.tools import ToolCall, ToolFailed, Work
from habitus.client.langgraph.turns import Invocation, Tried
from habitus.client.pacing import BLOCKING, Pace
from habitus.client.steps import Step
from habitus.schemas.envelope import Json
from habitus.schemas.steps import Error

Handler = Callable[[ToolCallRequest], Any]
NOTHING_LEFT = "habitus_skip_remaining"


class Gate:
    def __init__(
        self,
        habitus: Habitus,
        steps: Mapping[str, Step],
        invocation: Invocation,
        envelope: Json,
        request: ToolCallRequest,
    ) -> None:
        self.habitus, self.envelope, self.request = habitus, envelope, request
        self._steps, self._invocation = steps, invocation
        # A model may give two calls one id; the graph's task for each is distinct.
        info = request.runtime.execution_info
        self.task_id = info.task_id if info else None
        self._call_id = request.tool_call["id"]
        self._running: Arguments | None = None
        self._onward: tuple[Pace, Handler] | None = None

    async def enter(self, pace: Pace, handler: Handler) -> Any:
        """Hand the request to the later middleware."""
        self._onward, request = (pace, handler), self.request
        try:
            self.check_not_halted()
            if request.tool is not None:
                return await self._hand_on(pace, handler, request)
            # A later middleware may run a tool of its own, where nothing can be intercepted.
            arguments = Arguments(None, request.tool_call["args"], self._call_id)
            return await self._step(
                pace, arguments, lambda *_: self._hand_on(pace, handler, request)
            )
        except SkipRemaining as skipped:
            self._invocation.halt = self._invocation.halt or skipped
            return self.reply(str(skipped), response_metadata={NOTHING_LEFT: True})

    async def fall_back(self, pace: Pace, tool: BaseTool, chosen: Json) -> Any:
        call = self.request.tool_call.copy()
        call["name"] = tool.name
        onward, self._onward = self._onward, None  # a middleware may send it back to this tool
        if onward is not None and chosen == call["args"]:
            return await self._hand_on(*onward, self.request.override(tool_call=call, tool=tool))
        # The later middleware has had its say on the arguments, and must not rewrite them twice.
        call["args"], runtime = chosen, self.request.runtime
        injected = ToolNode([tool])._inject_tool_args(call, runtime, tool)
        return await self._invoke(pace, tool, injected | {"type": "tool_call"}, runtime.config)

    def step_of(self, name: str) -> Step:
        return self._steps.get(name) or Step.named(name)

    def check_not_halted(self) -> None:
        if self._invocation.halt is not None:
            raise self._invocation.halt

    @contextmanager
    def running(self, arguments: Arguments) -> Iterator[None]:
        around, self._running = self._running, arguments
        try:
            yield
        finally:
            self._running = around

    def reply(self, text: str, tool: BaseTool | None = None, **fields: Any) -> ToolMessage:
        name = tool.name if tool else self.request.tool_call["name"]
        return ToolMessage(text, name=name, tool_call_id=self._call_id, **fields)

    async def _hand_on(self, pace: Pace, handler: Handler, request: ToolCallRequest) -> Any:
        handed = InterceptedRequest(
            request.tool_call, request.tool, request.state, request.runtime, self._invoke
        )
        return await (pace.call(handler, handed) if pace is BLOCKING else handler(handed))

    async def _invoke(
        self, pace: Pace, tool: BaseTool, given: Any, config: RunnableConfig | None
    ) -> Any:
        """`given` is a tool call, unless a middleware invokes the tool by itself."""
        is_call = isinstance(given, dict) and given.get("type") == "tool_call"
        args = given["args"] if is_call else given
        if not isinstance(args, dict):
            args = {next(iter(tool.args), "input"): args}

        async def work(chosen: BaseTool | None, args: Json) -> Any:
            assert chosen is not None
            invoke = chosen.invoke if pace is BLOCKING else chosen.ainvoke
            return await pace.call(invoke, given | {"args": args} if is_call else args, config)

        arguments = Arguments(tool, args, self._call_id)
        if self._running is not None and self._running.inputs == arguments.inputs:
            return await work(tool, args)  # the step around it has been judged on these
        return await self._step(pace, arguments, work)

    async def _step(self, pace: Pace, arguments: Arguments, work: Work) -> Any:
        try:
            return await self._unless_final(pace, arguments, work)
        except Rejected as rejected:
            text = f"The call was not approved. {rejected}"
            return self.reply(text, arguments.tool, status="error")
        except (Stopped, SkipRemaining) as halt:
            if not isinstance(self._invocation.halt, Stopped):
                self._invocation.halt = halt
            raise
        except ToolFailed as failed:
            outcome = failed.outcome
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _unless_final(self, pace: Pace, arguments: Arguments, work: Work) -> Any:
        """The engine's own retries ask nobody again, and get no second effect from one approval."""
        self.check_not_halted()
        step, digest = self._step_for(arguments.tool), arguments.digest
        key = step.name, str(self.task_id), str(self._call_id)
        before = self._invocation.tried.get(key)
        tried = self._invocation.tried[key] = Tried(digest)
        if before is not None and before.digest == digest:
            tried.final, tried.is_approved = before.final, before.is_approved
        if tried.final is not None:
            raise tried.final
        if tried.is_approved:
            step = replace(step, approval=False, bound_by=None, effect="write")
        asks = step.approval or step.expects_input or step.expects_output
        config = var_child_runnable_config.get() or self.request.runtime.config
        journal = Journal(pace, config) if asks else None
        while True:
            call = await self._prepare(pace, step, arguments, work, journal)
            call.repeated = before is not None
            with suppress(Spent):
                return await self._execute(call, tried)

    async def _prepare(
        self, pace: Pace, step: Step, arguments: Arguments, work: Work, journal: Journal | None
    ) -> ToolCall:
        generated, is_stale = arguments.generated, False
        if journal is not None:
            asked = await journal.begin({"digest": arguments.digest, "generated": generated})
            if asked is None:  # it was asked about the model's own arguments
                is_stale = arguments.chosen != self.request.tool_call["args"]
            elif not (is_stale := asked["digest"] != arguments.digest):
                generated = asked["generated"]
        if generated:
            arguments = Arguments(arguments.tool, arguments.given | generated, self._call_id)
        call = ToolCall(self, pace, step, arguments, work)
        call.journal, call.is_stale = journal, is_stale
        return call

    async def _execute(self, call: ToolCall, tried: Tried) -> Any:
        was_approved, tried.is_approved = tried.is_approved, False
        try:
            return await self.habitus.execute(call)
        except Exception as error:
            if isinstance(error, Rejected):
                tried.final = error
            elif (was_approved or call.step.approval) and call.has_run and not steers(error):
                tried.is_approved = _was_turned_away(call, error)
                tried.final = None if tried.is_approved else error
            raise

    def _step_for(self, tool: BaseTool | None) -> Step:
        """A middleware may put a tool of another name in the place of one that is described."""
        called = self.request.tool_call["name"]
        is_known = tool is not None and (
            tool.name in self._steps or any(t.name == tool.name for t in self.request.runtime.tools)
        )
        return self.step_of(tool.name if tool is not None and is_known else called)


def _was_turned_away(call: ToolCall, error: Exception) -> bool:
    code = None
    with suppress(Exception):  # of the step's own `code` function, which has been logged
        code = call.code_of(error)
    return Error.model_construct(**describe_failure(error, code, is_write=True)).turned_away
