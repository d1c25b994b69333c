"""What a verdict puts in the place of a call's own result: a halt, a value, or other steps."""

import logging
from contextvars import ContextVar

from habitus.client.arguments import Checkpoint
from habitus.client.calls import Call, Progress
from habitus.client.errors import Rejected, SkipRemaining, Stopped
from habitus.client.nesting import Nest
from habitus.client.serialization import unpack
from habitus.schemas.envelope import Json

log = logging.getLogger("habitus.client")
HALTS = {"stop": Stopped, "skip_remaining": SkipRemaining, "reject": Rejected}
_NO_SUCH_STEP = "is no step of this program, names several, or takes other arguments"
# The steps that are being stood in for, so that two rules cannot hand a call back and forth.
_replaced: ContextVar[tuple[str, ...]] = ContextVar("habitus_replaced", default=())


async def replacement(
    now: Progress, call: Call, nest: Nest, arguments: Checkpoint
) -> Progress | None:
    """None if the call is to be made, or its own outcome stands."""
    params = now.params or {}
    if now.verdict in HALTS:
        raise HALTS[now.verdict](now.reason)
    if now.verdict == "skip":
        return Progress(result=call.from_value(call.step.skipped))
    if now.verdict == "use_cached":
        return _cached(call, params)
    if now.verdict != "fallback":
        return None
    others = params.get("fallback_steps") or ([params] if "plugin" in params else [])
    names = [_name_of(other, call) for other in others]
    if names and (replaced := await _stand_in(names, call, nest, arguments)):
        return replaced
    if "default" in params:
        return Progress(result=call.from_value(params["default"]))
    return None


def _cached(call: Call, params: Json) -> Progress | None:
    try:
        return Progress(result=call.from_value(unpack(params["output"], call.function)))
    except Exception as error:
        log.info("%s runs in spite of its cached result: %s", call.step.name, error)
        return None


async def _stand_in(
    names: list[str], call: Call, nest: Nest, arguments: Checkpoint
) -> Progress | None:
    """Run them in order. The last one's result is the call's."""
    own, runs = call.step.name, []
    replaced = (*_replaced.get(), own)
    for name in names:
        if name in replaced or (run := call.fallback(name)) is None:
            fault = "has been tried" if name in replaced else _NO_SUCH_STEP
            log.warning("%s cannot fall back to %s, which %s", own, name, fault)
            return None
        runs.append(run)
    if not arguments.restore():
        log.warning("%s cannot fall back: an argument may be used up", own)
        return None
    arguments.take()
    token = _replaced.set(replaced)
    try:
        with nest.inside(nest.attempt(1)):  # what stands in for a write is one
            for run in runs[:-1]:
                await run()
                if not arguments.restore():
                    raise Stopped(f"A fallback of {own} may have used up an argument.")
            return Progress(result=await runs[-1]())
    finally:
        _replaced.reset(token)


def _name_of(other: Json, call: Call) -> str:
    if "plugin" not in other:
        return str(other.get("id"))
    return f"{other['plugin']}_{other.get('action') or call.step.action}"
