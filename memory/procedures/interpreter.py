"""Takes a run forward to the next thing that it must wait for.

A step that pauses is performed again once the answer is in, so it changes nothing before it
pauses. A call is the exception: its result finishes it, and so it is issued only once.
"""

from collections.abc import Callable
from typing import Any

from habitus.memory.kernel.tables import compound
from habitus.memory.kernel.turn import Turn
from habitus.memory.procedures import consent, usage, wording
from habitus.memory.procedures.language import listed
from habitus.memory.procedures.plans import SAID, Kind, Step
from habitus.memory.procedures.records import PROCEDURES, Frame, Loop, Pause, Run, Value
from habitus.memory.procedures.variables import (
    Arguments,
    arguments_of,
    capture,
    element,
    holds,
    resolve,
)


class RunFailed(Exception):
    """The run cannot go on. The message is for the user, and quotes no variable."""


def advance(turn: Turn, run: Run) -> Pause | None:
    """None if the run is done. Raises `RunFailed`."""
    while True:
        frame = run.frame
        frame.current = frame.current or _next_step(turn, run)
        if frame.current is not None:
            if pause := _PERFORM[frame.current.kind](turn, run, frame.current):
                return pause
            continue
        if frame.plan.checked and not holds(frame, frame.plan.criteria):
            raise RunFailed(f"{frame.plan.name} did not meet its criteria: {frame.plan.criteria}")
        if len(run.frames) == 1:
            return None
        _leave(turn, run)


def enter(turn: Turn, run: Run, frame: Frame) -> None:
    run.frames.append(frame)
    run.agreed = False
    usage.count_start(turn, frame)


def finish_step(run: Run, result: Value | None = None) -> None:
    capture(run.frame, run.frame.step, result)
    run.frame.current, run.agreed = None, False


def _next_step(turn: Turn, run: Run) -> Step | None:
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
    if run.steps_taken > turn.policy.max_run_steps:
        raise RunFailed(f"The run has reached the limit of {turn.policy.max_run_steps} steps.")
    return step


def _leave(turn: Turn, run: Run) -> None:
    called = run.frames.pop()
    usage.count_end(turn, called, "done")
    wanted = run.frame.step.capture
    finish_step(run, next((c.value for c in reversed(called.captures) if c.field == wanted), None))


def _call(turn: Turn, run: Run, step: Step) -> Pause | None:
    arguments = arguments_of(run.frame, step)
    if question := _question_before(run, step, arguments):
        return question
    fields = {"step_id": run.frame.step_id, "action": step.action}
    fields |= {"description": step.description} if step.description else {}
    given = {"arguments": arguments.contents, "extract": arguments.extract}
    return Pause(status="call", fields=fields | given)


def _execute(turn: Turn, run: Run, step: Step) -> Pause | None:
    caller, callee = run.frame, turn.get(PROCEDURES, step.action)
    if callee is None:
        raise RunFailed(f"{caller.step_id} calls {step.action!r}, and there is no such procedure.")
    # Saving checks the depth too, but procedures may be edited while a run waits.
    if len(run.frames) >= turn.policy.max_procedure_depth:
        raise RunFailed(f"Calls nest deeper than the limit of {len(run.frames)} procedures.")
    arguments = arguments_of(caller, step)
    if question := _question_before(run, step, arguments):
        return question
    frame = Frame(plan=callee.plan, started_at=turn.time, usage=(callee.name, ""))
    frame.prefix, frame.said = f"{caller.step_id}/", caller.said | arguments.values
    enter(turn, run, frame)
    return None


def _branch(turn: Turn, run: Run, step: Step) -> Pause | None:
    run.frame.current = step.then if holds(run.frame, step.condition) else step.otherwise
    return None


def _loop(turn: Turn, run: Run, step: Step) -> Pause | None:
    items = _items(turn, run, step)
    if isinstance(items, Pause):
        return items
    if consent.before_loop(run, step, items):
        return _confirm(wording.about_loop(run.frame, step, items.content), items)
    run.frame.loops.append(Loop(step=step, items=items, agreed=run.agreed))
    run.frame.current, run.agreed = None, False
    return None


def _select(turn: Turn, run: Run, step: Step) -> Pause | None:
    items = _items(turn, run, step)
    if isinstance(items, Pause):
        return items
    if not items.content:
        raise RunFailed("Nothing was found to choose from.")
    if len(items.content) > 1:
        return _confirm(wording.about_choice(run.frame, items.content), items, "choice")
    finish_step(run, element(items, 0))
    return None


def _batch(turn: Turn, run: Run, step: Step) -> Pause | None:
    items = _items(turn, run, step)
    if isinstance(items, Pause):
        return items
    if consent.before_batch(run, step, items):
        return _confirm(wording.about_batch(run.frame, items.content), items)
    finish_step(run, items)
    return None


def _question_before(run: Run, step: Step, arguments: Arguments) -> Pause | None:
    """Values are asked for first, so that the user confirms the call as it will be made."""
    if arguments.missing:
        return _ask(step, *next(iter(arguments.missing.items())))
    if not consent.before_call(run, step, arguments):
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


def _items(turn: Turn, run: Run, step: Step) -> Value | Pause:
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
    if len(content) > (limit := turn.policy.max_loop_items):
        raise RunFailed(f"{frame.step_id} has {len(content)} items; the limit is {limit}.")
    return Value(content=content, origins=found.origins, nouns=found.nouns)


def _latest_list(run: Run) -> Value | None:
    """A capture that came back with nothing ends the search, lest an older list be offered."""
    for frame in reversed(run.frames):
        for kept in reversed(frame.captures):
            if kept.value is None or isinstance(kept.value.content, list | None):
                return kept.value
    return None


_PERFORM: dict[Kind, Callable[[Turn, Run, Step], Pause | None]] = {
    "call": _call,
    "branch": _branch,
    "for_each": _loop,
    "execute_workflow": _execute,
    "confirm_selection": _select,
    "confirm_batch": _batch,
}
