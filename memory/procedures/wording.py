"""What a run says: its questions, and the procedure as text for a model."""

from typing import Any

import orjson

from habitus.memory.procedures.expressions import Arguments, arguments_of
from habitus.memory.procedures.language import label
from habitus.memory.procedures.records import Frame, Plan, Step


def about_call(step: Step, arguments: Arguments) -> str:
    return f"Run {step.action}{_with(arguments)}? (yes or no)"


def about_loop(frame: Frame, step: Step, items: list[Any]) -> str:
    calls = [
        inner.action + _with(arguments_of(frame, inner))
        for inner in step.walk()
        if inner.kind in ("call", "execute_workflow")
    ]
    heading = f"Run {' or '.join(calls) or 'a step'} for {_these(items)}?"
    return f"{heading}\n{_numbered(items)}\n(yes or no)"


def about_batch(frame: Frame, items: list[Any]) -> str:
    return f"Go on with {_these(items)}?{_still_to_come(frame)}\n{_numbered(items)}\n(yes or no)"


def about_choice(frame: Frame, items: list[Any]) -> str:
    heading = f"Which of {_these(items)}?{_still_to_come(frame)}"
    return f"{heading}\n{_numbered(items)}\n(a number or a name)"


def about_missing(step: Step, name: str) -> str:
    return f"What is the {name} for {step.action or 'the next step'}?"


def prompt(plan: Plan) -> str:
    lines = [f"Procedure: {plan.name}", plan.description, "Steps, in order:"]
    for step in plan.steps:
        purpose = f" ({step.description})" if step.description else ""
        lines.append(f"{step.label}: {_describe(step)}{purpose}")
    if plan.criteria:
        lines.append(f"It has succeeded when: {plan.criteria}")
    lines.append("Make only the call that is asked for next, and report its result.")
    return "\n".join(filter(None, lines))


def _describe(step: Step) -> str:
    if step.kind == "branch":
        then, otherwise = (_describe(s) if s else "nothing" for s in (step.then, step.otherwise))
        return f"if {step.condition.removeprefix('if ')}: {then}; else: {otherwise}"
    if step.body is not None:
        return f"for each {step.element} of {label(step.collection)}: {_describe(step.body)}"
    parts = [
        {
            "confirm_selection": "the user chooses one",
            "confirm_batch": "the user confirms the list",
            "execute_workflow": f"run the procedure {step.action}",
        }.get(step.kind, f"call {step.action}"),
        *(f"{name} = {orjson.dumps(value).decode()}" for name, value in step.parameters.items()),
        *(f"{name} from the user" for name in step.extract),
        *(f"{name} from {reference}" for name, reference in step.uses.items()),
    ]
    return ", ".join([*parts, f"keep {step.capture}"] if step.capture else parts)


def _with(arguments: Arguments) -> str:
    parts = [f"{name}: {_in_full(value)}" for name, value in arguments.contents.items()]
    parts += [f"{name}: not known yet" for name in arguments.extract]
    return f" ({'; '.join(parts)})" if parts else ""


def _in_full(value: Any) -> str:
    """A yes covers each element of a list, so none may be cut off."""
    return f"[{', '.join(map(_in_full, value))}]" if isinstance(value, list) else label(value)


def _these(items: list[Any]) -> str:
    return "this item" if len(items) == 1 else f"these {len(items)} items"


def _still_to_come(frame: Frame) -> str:
    actions = [action for step in frame.plan.steps[frame.place :] for action in step.actions()]
    return f" Next: {', '.join(dict.fromkeys(actions))}." if actions else ""


def _numbered(items: list[Any]) -> str:
    return "\n".join(f"{number}. {label(item)}" for number, item in enumerate(items, 1))
