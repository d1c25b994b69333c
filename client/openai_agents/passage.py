"""One passage of a call through the SDK, which asks for approval first and invokes it later."""

from contextlib import suppress
from typing import Any

from habitus.client.calls import Progress
from habitus.client.errors import Withdrawal
from habitus.client.execution import Execution
from habitus.client.known_rules import is_a_start
from habitus.client.openai_agents.journal import Pause
from habitus.client.openai_agents.tools import ToolCall
from habitus.client.replacing import HALTS
from habitus.client.serialization import unpack
from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive


def outcome_id(pause: Pause) -> str:
    """Of the event that says how a resumed call went, by which any later resume can tell."""
    return derive("outcome", pause.event["id"])


class Passage(Execution):
    """After `admit` comes `run` or `drop`. Without it, `run` does all."""

    _call: ToolCall

    def __init__(self, call: ToolCall) -> None:
        super().__init__(call)
        pause = call.pause
        self._admitted: Progress | BaseException | None = None
        self._outcome_id = outcome_id(pause) if pause else None
        self._output_pause = pause if pause and pause.output is not None else None
        # Any other start is made again, which replaces it if it is still open.
        self._kept = pause.now if pause and pause.is_open_in(call.invocation.run.id) else None
        if pause is not None:
            self._dialogue.expect_state()
        self._has_begun = False

    async def admit(self) -> None:
        try:
            self._admitted = now = Progress() if self._output_pause else await super()._admit()
            if now.verdict in HALTS:
                raise HALTS[now.verdict](now.reason)
        except BaseException as error:
            self._admitted = error
            await self.run()

    async def drop(self) -> None:
        """The SDK is not going to invoke it, as when a guardrail has refused it."""
        if not self._has_begun:
            self._admitted = Withdrawal()
            with suppress(Withdrawal):
                await self.run()

    async def _admit(self) -> Progress:
        self._has_begun = True
        if isinstance(self._admitted, BaseException):
            raise self._admitted
        return await super()._admit() if self._admitted is None else self._admitted

    async def _start(self, **fields: Any) -> Progress:
        kept, self._kept = self._kept, None
        return await (super()._start(**fields) if kept is None else self._take_up(kept))

    async def _take_up(self, now: Progress) -> Progress:
        assert now.event is not None
        if now.number == 0 and is_a_start(now.event):  # it may have been lost with its process
            return await self._dialogue.send(now.event | {"data": self._inputs})
        if now.verdict == "ask" and not self._call.has_an_answer:  # the inbox may have one
            return await self._dialogue.look(now)
        return now

    async def _attempts(self, now: Progress) -> Progress:
        call, pause = self._call, self._output_pause
        if pause is not None:
            result = unpack(pause.output, call.function)
            return (await self._take_up(pause.now))._replace(result=result)
        could_pause, call.may_pause = call.may_pause, False
        try:
            return await super()._attempts(now)
        finally:
            call.may_pause = could_pause

    async def _replacement(self, now: Progress) -> Progress | None:
        self._call.now = now
        if now.verdict == "use_cached" and not self._call.is_cacheable:
            return None
        return await super()._replacement(now)

    def _event(self, event_type: str, about: Json | None = None, **fields: Any) -> Json:
        if event_type in ("step-completed", "step-failed"):
            fields["id"], self._outcome_id = self._outcome_id, None
        return super()._event(event_type, about, **fields)
