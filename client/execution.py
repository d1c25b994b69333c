"""Running one call under its verdicts. With no verdict, the call is simply made."""

import asyncio
import json
import logging
import time
from contextvars import ContextVar
from functools import partial
from typing import Any

from habitus.client.calls import Call, Progress
from habitus.client.dialogue import Dialogue
from habitus.client.errors import Halted, Rejected, SkipRemaining, Stopped, Unanswered
from habitus.client.failures import describe_failure
from habitus.client.results import pack, unpack
from habitus.client.snapshots import Snapshot
from habitus.schemas.envelope import Json
from habitus.schemas.steps import Metrics

log = logging.getLogger("habitus.client")
_HALTS = {"stop": Stopped, "skip_remaining": SkipRemaining, "reject": Rejected}
# The steps that are being stood in for, so that two rules cannot hand a call back and forth.
_replaced: ContextVar[tuple[str, ...]] = ContextVar("habitus_replaced", default=())


class Execution:
    def __init__(self, call: Call) -> None:
        self._call, self._step, self._dialogue = call, call.step, Dialogue(call)
        self._connection = call.habitus.connection
        self._inputs = Snapshot(call.inputs()).data
        self._attempt = call.first_attempt

    async def run(self) -> Any:
        call, step = self._call, self._step
        start = partial(self._start, approval=step.approval, expects=[*step.expects_input] or None)
        now = await self._dialogue.settle(await call.once(start), self._inputs)
        if step.approval and now.verdict != "approve":
            raise _HALTS.get(now.verdict or "", Rejected)(now.reason)
        if step.approval and call.seconds_left() <= 0:  # the engine may be trying it again already
            raise Unanswered(f"{step.name} was approved after its time had run out.")
        ran = await call.once(partial(self._attempts, now))
        if ran.event is None:
            return ran.result
        if ran.verdict == "ask":
            now = await self._dialogue.settle(ran, self._output(ran.result))
        replaced = await self._replacement(now if ran.verdict == "ask" else ran)
        return ran.result if replaced is None else replaced.result

    async def _start(self, **fields: Any) -> Progress:
        event = self._dialogue.event(
            "step-started", attempt=self._attempt, data=self._inputs, **fields
        )
        return await self._dialogue.send(event)

    async def _attempts(self, now: Progress) -> Progress:
        while (replaced := await self._replacement(now)) is None:
            await self._sleep(min(now.delay_ms / 1000, self._call.seconds_left() / 2))
            began = time.monotonic()
            try:
                result = await self._call.run()
            except self._call.passes:
                raise
            except (asyncio.CancelledError, Halted):  # the latter from a step inside this one
                self._connection.publish(self._failure({"code": "CANCELLED"}))  # frees its slot
                raise
            except Exception as error:
                now = await self._dialogue.send(self._failure(self._describe(error)))
                if now.verdict == "fallback" and (replaced := await self._replacement(now)):
                    return replaced
                if now.verdict != "retry" or not self._may_retry(error, now.delay_ms / 1000):
                    raise
            else:
                return await self._complete(result, time.monotonic() - began)
            await self._sleep(now.delay_ms / 1000)
            self._attempt = self._attempt and self._attempt + 1
            # Its questions and its approval are behind it, but it may need a slot again.
            now = await self._dialogue.settle(await self._start(), self._inputs)
        return replaced

    def _failure(self, error: Json) -> Json:
        return self._dialogue.event(
            "step-failed", attempt=self._attempt, error=error, data=self._inputs
        )

    def _describe(self, error: Exception) -> Json:
        try:
            return describe_failure(error, self._call.code_of(error))
        except Exception:
            log.exception("the code function of %s raised", self._step.name)
            return describe_failure(error)

    def _may_retry(self, error: Exception, seconds: float) -> bool:
        longest = self._connection.settings.longest_retry_seconds
        return seconds <= longest and self._call.may_retry(error, seconds)

    async def _complete(self, result: Any, seconds: float) -> Progress:
        metrics: Json = {"duration_ms": round(seconds * 1000)}
        try:
            if self._step.metrics:
                # A bad figure would have habitus refuse the event, and never hear of the result.
                given = json.dumps(dict(self._step.metrics(result)), allow_nan=False, default=float)
                metrics |= Metrics.model_validate_json(given).model_dump(exclude_none=True)
        except Exception:
            log.exception("the metrics function of %s failed", self._step.name)
        event = self._dialogue.event(
            "step-completed",
            attempt=self._attempt,
            data=self._output(result),
            expects=[*self._step.expects_output] or None,
            metrics=metrics,
        )
        return (await self._dialogue.send(event))._replace(result=result)

    def _output(self, result: Any) -> Json:
        return pack(self._call.to_value(result), self._call.function)

    async def _sleep(self, seconds: float) -> None:
        if seconds > 0:
            await self._call.pace.sleep(self._connection.clock.delay(seconds))

    async def _replacement(self, now: Progress) -> Progress | None:
        """What the verdict puts in place of the call's own result, if anything."""
        params = now.params or {}
        if now.verdict in _HALTS:
            raise _HALTS[now.verdict](now.reason)
        if now.verdict == "skip":
            return Progress(result=self._call.from_value(self._step.skipped))
        if now.verdict == "use_cached":
            return self._cached(params["output"])
        if now.verdict != "fallback":
            return None
        others = params.get("fallback_steps") or ([params] if "plugin" in params else [])
        if others and (replaced := await self._stand_in(others)):
            return replaced
        if "default" in params:
            return Progress(result=self._call.from_value(params["default"]))
        return None

    def _cached(self, output: Any) -> Progress | None:
        try:
            return Progress(result=self._call.from_value(unpack(output, self._call.function)))
        except Exception as error:
            log.info("%s runs in spite of its cached result: %s", self._step.name, error)
            return None

    async def _stand_in(self, others: list[Json]) -> Progress | None:
        """Run them in order. The last one's result is the call's."""
        replaced = (*_replaced.get(), self._step.name)
        runs = []
        for name in map(self._name_of, others):
            if name in replaced or (run := self._call.fallback(name)) is None:
                fault = "has been tried" if name in replaced else "is no step of this program"
                log.warning("%s cannot fall back to %s, which %s", self._step.name, name, fault)
                return None
            runs.append(run)
        token = _replaced.set(replaced)
        try:
            return Progress(result=[await run() for run in runs][-1])
        finally:
            _replaced.reset(token)

    def _name_of(self, other: Json) -> str:
        if "plugin" not in other:
            return str(other.get("id"))
        return f"{other['plugin']}_{other.get('action') or self._step.action}"
