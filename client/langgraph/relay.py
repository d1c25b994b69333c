"""One tool call is judged at each place where it may run, and is still one step.

A leg begins before each middleware that may answer the call, and where the tool is invoked. Each
takes the step over from the leg around it, and keeps that one's start if the call is unchanged.
The innermost leg that is reached reports the outcome, so no middleware can hide an error's code.
"""

from typing import Any

from habitus.client.calls import Progress
from habitus.client.execution import Execution
from habitus.client.langgraph.tools import ToolCall
from habitus.client.serialization import MARK, PARTIAL
from habitus.schemas.envelope import Json


class Leg(Execution):
    _call: ToolCall

    async def _attempts(self, now: Progress) -> Progress:
        call = self._call
        call.is_under_way = True
        if now.is_guarded and now.event and call.is_outermost and call.journal is not None:
            call.has_lapsed |= not await call.journal.claim(now.event)
        return await super()._attempts(now)

    async def _replacement(self, now: Progress) -> Progress | None:
        self._call.note_start(now)
        if now.verdict == "use_cached" and not self._call.is_cacheable:
            return None
        return await super()._replacement(now)

    def _is_a_failure(self, error: BaseException) -> bool:
        return not self._is_taken_over() and super()._is_a_failure(error)

    async def _complete(self, result: Any, seconds: float) -> Progress:
        if self._is_taken_over():
            return Progress(result=result)
        return await super()._complete(result, seconds)

    def _output(self, result: Any) -> Json:
        data = super()._output(result)
        if self._call.is_cacheable or PARTIAL in data.get(MARK, ()):
            return data
        return data | {MARK: [*data.get(MARK, ()), PARTIAL]}

    def _is_taken_over(self) -> bool:
        call = self._call
        if call.step_id in call.successors:
            self._is_open = False
        elif call.is_handed_over:  # to another tool's step, or to a call that is not run again
            self._abandon()
        return call.is_handed_over
