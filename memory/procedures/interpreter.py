"""Takes a run forward to the next thing that it must wait for: a call, or the user's consent.

A step that pauses is performed again once the answer is in, so it changes nothing before it
pauses. A call is the exception: its result finishes it, and so it is issued only once.
"""

from collections.abc import Callable
from typing import Any

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import compound
from habitus.memory.procedures import usage, wording
from habitus.memory.procedures.expressions import (
    Arguments,
    arguments_of,
    capture,
    element,
    holds,
    resolve,
)
from habitus.memory.procedures.language import listed, words_of
from habitus.memory.procedures.records import (
    PROCEDURES,
    SAID,
    Frame,
    Kind,
    Loop,
    Pause,
    Run,
    Step,
    Value,
)

_DELETES = frozenset({"delete", "remove"})
_DESTROYS = _DELETES | {"complete", "archive"}


class RunFailed(Exception):
    """The run cannot go on. The message is for the user, and quotes no variable."""


def advance(ctx: HandlerContext, run: Run) -> Pause | None:
    """None if the run is done. Raises `RunFailed`."""
    while True:
        frame = run.frame
        frame.current = frame.current or _next_step(ctx, run)
        if frame.current is not None:
            if pause := _PERFORM[frame.current.kind](ctx, run, frame.current):
                return pause
            continue
        if frame.plan.checked and not holds(frame, frame.plan.criteria):
            raise RunFailed(f"{frame.plan.name} did not meet its criteria: {frame.plan.criteria}")
        if len(run.frames) == 1:
            return None
        _leave(ctx, run)


def enter(ctx: HandlerContext, run: Run, frame: Frame) -> None:
    run.frames.append(frame)
    run.agreed = False
    usage.count_start(ctx, frame)


def finish_step(run: Run, result: Value | None = None) -> None:
    capture(run.frame, run.frame.step, result)
    run.frame.current, run.agreed = None, False


def _next_step(ctx: HandlerContext, run: Run) -> Step | None:
    frame, step = run.frame, None
    while frame.loops and frame.loops[-1].place == len(frame.loops[-1].items.content):
        loop = frame.loops.pop()
        frame.current = loop.step
        finish_step(run, Value(content=loop.results, origins=[compound(frame.step_id)]))
    if frame.loops:
        loop = frame.loops[-1]
        loop.place, step = loop.place + 1, loop.step.body
        # An answer about one element says nothing of the next.
        frame.answers = {
            reference: value
            for reference, value in frame.answers.items()
            if reference.partition(".")[0] != loop.step.element
        }
    elif frame.place < len(frame.plan.steps):
        frame.place += 1
        step = frame.plan.steps[frame.place - 1]
    run.steps_taken += step is not None
    if run.steps_taken > ctx.policy.max_run_steps:
        raise RunFailed(f"The run has reached the limit of {ctx.policy.max_run_steps} steps.")
    return step


def _leave(ctx: HandlerContext, run: Run) -> None:
    called = run.frames.pop()
    usage.count_end(ctx, called, "done")
    wanted = run.frame.step.capture
    finish_step(run, next((c.value for c in reversed(called.captures) if c.field == wanted), None))


def _call(ctx: HandlerContext, run: Run, step: Step) -> Pause | None:
    arguments = arguments_of(run.frame, step)
    if question := _question_before(run, step, arguments):
        return question
    fields = {"step_id": run.frame.step_id, "action": step.action}
    fields |= {"description": step.description} if step.description else {}
    given = {"arguments": arguments.contents, "extract": arguments.extract}
    return Pause(status="call", fields=fields | given)


def _execute(ctx: HandlerContext, run: Run, step: Step) -> Pause | None:
    caller, callee = run.frame, ctx.get(PROCEDURES, step.action)
    if callee is None:
        raise RunFailed(f"{caller.step_id} calls {step.action!r}, and there is no such procedure.")
    # Saving checks the depth too, but procedures may be edited while a run waits.
    if len(run.frames) >= ctx.policy.max_procedure_depth:
        raise RunFailed(f"Calls nest deeper than the limit of {len(run.frames)} procedures.")
    arguments = arguments_of(caller, step)
    if question := _question_before(run, step, arguments):
        return question
    frame = Frame(plan=callee.plan, started_at=ctx.time, usage=(callee.name, ""))
    frame.prefix, frame.said = f"{caller.step_id}/", caller.said | arguments.values
    enter(ctx, run, frame)
    return None


def _branch(ctx: HandlerContext, run: Run, step: Step) -> Pause | None:
    run.frame.current = step.then if holds(run.frame, step.condition) else step.otherwise
    return None


def _loop(ctx: HandlerContext, run: Run, step: Step) -> Pause | None:
    items = _items(ctx, run, step)
    if isinstance(items, Pause):
        return items
    if _loop_needs_consent(run, step, items):
        return _confirm(wording.about_loop(run.frame, step, items.content), items)
    run.frame.loops.append(Loop(step=step, items=items, agreed=run.agreed))
    run.frame.current, run.agreed = None, False
    return None


def _select(ctx: HandlerContext, run: Run, step: Step) -> Pause | None:
    items = _items(ctx, run, step)
    if isinstance(items, Pause):
        return items
    if not items.content:
        raise RunFailed("Nothing was found to choose from.")
    if len(items.content) > 1:
        return _confirm(wording.about_choice(run.frame, items.content), items, "choice")
    finish_step(run, element(items, 0))
    return None


def _batch(ctx: HandlerContext, run: Run, step: Step) -> Pause | None:
    items = _items(ctx, run, step)
    if isinstance(items, Pause):
        return items
    if _batch_needs_consent(run, step, items):
        return _confirm(wording.about_batch(run.frame, items.content), items)
    finish_step(run, items)
    return None


def _question_before(run: Run, step: Step, arguments: Arguments) -> Pause | None:
    """Values are asked for first, so that the user confirms the call as it will be made."""
    if arguments.missing:
        return _ask(step, *next(iter(arguments.missing.items())))
    if not _call_needs_consent(run, step, arguments):
        return None
    shown = [arguments.values[name] for name in arguments.targets if name in arguments.values]
    fields = {"message": wording.about_call(step, arguments), "expects": "yes_no"}
    return Pause(status="confirm", fields=fields, origins=[value.origins[-1] for value in shown])


def _ask(step: Step, name: str, reference: str) -> Pause:
    fields = {"missing": name, "message": wording.about_missing(step, name)}
    return Pause(status="ask", fields=fields, reference=reference)


def _confirm(message: str, items: Value, expects: str = "yes_no") -> Pause:
    fields = {"message": message, "expects": expects, "choices": items.content}
    return Pause(status="confirm", fields=fields, origins=items.origins[-1:], nouns=items.nouns)


def _items(ctx: HandlerContext, run: Run, step: Step) -> Value | Pause:
    frame, source = run.frame, step.collection
    spoken = isinstance(source, str) and source.startswith(f"{SAID}.")
    if isinstance(source, list):
        found: Value | None = Value(content=source, origins=[compound(frame.step_id, "collection")])
    else:
        found = resolve(frame, source) if source else _latest_list(run)
    if found is None and spoken:
        return _ask(step, str(source).removeprefix(f"{SAID}."), str(source))
    content: Any = found and ([] if found.content is None else found.content)
    if spoken and isinstance(content, str):
        content = listed(content)
    if found is None or not isinstance(content, list):
        raise RunFailed(f"{frame.step_id} needs a list, and {source or 'the last result'} is none.")
    if len(content) > (limit := ctx.policy.max_loop_items):
        raise RunFailed(f"{frame.step_id} has {len(content)} items; the limit is {limit}.")
    return Value(content=content, origins=found.origins, nouns=found.nouns)


def _latest_list(run: Run) -> Value | None:
    """A capture that came back with nothing ends the search, lest an older list be offered."""
    for frame in reversed(run.frames):
        for kept in reversed(frame.captures):
            if kept.value is None or isinstance(kept.value.content, list | None):
                return kept.value
    return None


def _call_needs_consent(run: Run, step: Step, arguments: Arguments) -> bool:
    if not _gated(step):
        return False
    loops = run.frame.loops
    if run.agreed or (loops and loops[-1].agreed) or _skipped(run, step):
        return False
    targets = [arguments.values.get(name) for name in arguments.targets]
    return not (
        targets and all(value is not None and _has_consent(run, value) for value in targets)
    )


def _loop_needs_consent(run: Run, step: Step, items: Value) -> bool:
    gated = len(items.content) > 1 or step.waits or step.destructive
    if gated and _batch_needs_consent(run, step, items):
        return True
    # Its calls would each ask about the same further item, so the loop asks once for them all.
    calls = (inner for inner in step.walk() if inner.kind == "call")
    return len(items.content) > 1 and any(_reaches_further(run, inner) for inner in calls)


def _batch_needs_consent(run: Run, step: Step, items: Value) -> bool:
    return bool(items.content) and not (
        run.agreed or _skipped(run, step) or _has_consent(run, items)
    )


def _gated(step: Step) -> bool:
    return step.waits or step.destructive or _named(step, _DESTROYS)


def _reaches_further(run: Run, step: Step) -> bool:
    if run.agreed or not _gated(step) or _skipped(run, step):
        return False
    arguments = arguments_of(run.frame, step)
    known = (arguments.values[name] for name in arguments.targets if name in arguments.values)
    return not all(_has_consent(run, value) for value in known)


def _skipped(run: Run, step: Step) -> bool:
    """Nothing is shown for a skipped question, so it covers nothing."""
    return run.auto and not _named(step, _DELETES)


def _named(step: Step, words: frozenset[str]) -> bool:
    return any(not words.isdisjoint(words_of(action)) for action in step.actions())


def _has_consent(run: Run, value: Value) -> bool:
    consented = set(run.consented)
    if not consented.isdisjoint(value.origins):
        return True
    size = len(value.content) if isinstance(value.content, list) else 0
    return size > 0 and all(element(value, i).origins[-1] in consented for i in range(size))


_PERFORM: dict[Kind, Callable[[HandlerContext, Run, Step], Pause | None]] = {
    "call": _call,
    "branch": _branch,
    "for_each": _loop,
    "execute_workflow": _execute,
    "confirm_selection": _select,
    "confirm_batch": _batch,
}
