"""A run's variables: what a reference stands for, and the arguments of a step."""

from dataclasses import dataclass, field
from typing import Any

from habitus.memory.kernel.tables import compound
from habitus.memory.procedures.conditions import parse_condition
from habitus.memory.procedures.language import words_of
from habitus.memory.procedures.plans import SAID, Step
from habitus.memory.procedures.records import Capture, Frame, Value
from habitus.memory.rules.triggers.data import ABSENT
from habitus.schemas.envelope import Json

_NAMES_ITS_OWNER = frozenset(
    {"id", "_id", "uuid", "key", "name", "title", "number", "slug", "path", "url", "email"}
)


@dataclass(slots=True)
class Arguments:
    values: dict[str, Value] = field(default_factory=dict)
    extract: list[str] = field(default_factory=list)  # left to the host's model
    missing: dict[str, str] = field(default_factory=dict)  # argument: the reference to ask for
    targets: list[str] = field(default_factory=list)  # the arguments that say what is acted on

    @property
    def contents(self) -> Json:
        return {name: value.content for name, value in self.values.items()}


def said(name: str, content: Any, prefix: str = "") -> Value:
    return Value(content=content, origins=[compound(SAID, prefix, name)])


def element(items: Value, index: int) -> Value:
    origins = [*items.origins, f"{items.origins[-1]}/{index}"]
    return Value(content=items.content[index], origins=origins, nouns=items.nouns)


def capture(frame: Frame, step: Step, value: Value | None) -> None:
    if step.capture is None:
        return
    if frame.loops:
        frame.loops[-1].results += [] if value is None else [value.content]
    else:
        frame.captures.append(Capture(label=step.label, field=step.capture, value=value))


def resolve(frame: Frame, reference: str) -> Value | None:
    if reference in frame.answers:
        return frame.answers[reference]
    root, _, path = reference.partition(".")
    for loop in reversed(frame.loops):
        if loop.step.element == root:
            return _descend(element(loop.items, loop.place - 1), path)
    if root == SAID:
        name, _, rest = path.partition(".")
        return frame.said.get(path) or _descend(frame.said.get(name), rest)
    for kept in frame.captures:
        if kept.label == root and (not path or f"{path}.".startswith(f"{kept.field}.")):
            return _descend(kept.value, path[len(kept.field) + 1 :])
    return None


def holds(frame: Frame, condition: str) -> bool:
    def look_up(reference: str) -> Any:
        value = resolve(frame, reference)
        return ABSENT if value is None else value.content

    variables = tuple(loop.step.element for loop in frame.loops)
    return parse_condition(condition, variables).holds(look_up)


def arguments_of(frame: Frame, step: Step) -> Arguments:
    """From weakest to strongest: fixed, said by the user, a loop's element, captured."""
    bound = Arguments()
    for name, content in step.parameters.items():
        origin = compound(frame.step_id, "parameters", name)
        bound.values[name] = Value(content=content, origins=[origin])
    taken = {loop.step.element: element(loop.items, loop.place - 1) for loop in frame.loops}
    for name, reference in step.uses.items():
        value = resolve(frame, reference)
        if value is None or value.content is None:
            bound.missing[name] = reference
        else:
            taken[name] = value
    for name in step.extract:
        if name not in taken and name not in step.uses:
            _extract(frame, step, name, bound)
    bound.values |= taken
    bound.targets += taken
    # With nothing else to act on, the `task` that the user names is the item of `delete_task`.
    bound.targets = bound.targets or [n for n in step.extract if n in words_of(step.action)]
    return bound


def _extract(frame: Frame, step: Step, name: str, bound: Arguments) -> None:
    value = resolve(frame, f"{SAID}.{name}")
    if value is not None:
        bound.values[name] = value
    elif name in step.required:
        bound.missing[name] = f"{SAID}.{name}"
    elif name not in step.parameters:
        bound.extract.append(name)
    # What a calling procedure hands down is an item. What the user said may be a mere note.
    handed_down = value is not None and (
        len(value.origins) > 1 or not value.origins[0].startswith(f"{SAID}/")
    )
    if handed_down or _is_id(name):
        bound.targets.append(name)


def _descend(value: Value | None, path: str) -> Value | None:
    for part in path.split(".") if path else ():
        content = value and value.content
        if value and isinstance(content, dict) and part in content:
            itself = _names(content, part, value.nouns)
            origins = value.origins if itself else [f"{value.origins[-1]}/{compound(part)}"]
            value = Value(content=content[part], origins=origins)
        elif value and isinstance(content, list) and _is_index(part, content):
            value = element(value, int(part))
        else:
            return None
    return value


def _is_index(part: str, items: list[Any]) -> bool:
    return part.isdecimal() and int(part) < len(items)


def _is_id(name: str) -> bool:
    return words_of(name)[-1:] in (["id"], ["ids"])


def _names(item: Json, key: str, nouns: list[str]) -> bool:
    """Whether the field stands for the item itself: a task's `id` does, its `project_id` not."""
    if isinstance(item[key], dict | list):
        return False
    ids = [name for name in item if _is_id(name)]
    if len(ids) > 1 and "id" not in ids:
        ids = [name for name in ids if f"{''.join(words_of(name)[:-1])}s" in nouns]
    return key.lower() in _NAMES_ITS_OWNER or ids == [key]
