"""A run's variables, and conditions such as `step_1.count > 10`: parsed, never run as code."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from habitus.memory.kernel.tables import compound
from habitus.memory.procedures.language import words_of
from habitus.memory.procedures.records import SAID, Capture, Frame, Step, Value
from habitus.memory.rules.triggers import ABSENT, is_blank, value_test
from habitus.schemas.envelope import Json

_NAMES_ITS_OWNER = frozenset(
    {"id", "_id", "uuid", "key", "name", "title", "number", "slug", "path", "url", "email"}
)
LookUp = Callable[[str], Any]
_Term = Callable[[LookUp], Any]

_TOKEN = re.compile(r"""\s*("[^"]*"|'[^']*'|[<>=!]=|[<>()\[\],]|[\w+-][\w.-]*)""")
_NUMBER = re.compile(r"[+-]?\d{1,18}(\.\d{1,18})?", re.ASCII)
_NAME = re.compile(r"[^\W\d][\w.-]*")
_STEP = re.compile(r"step_\d+", re.ASCII)
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in", "contains")
_TESTS = ("empty", "not_empty", "exists")
_DEEPEST = 20


@dataclass(slots=True)
class Arguments:
    values: dict[str, Value] = field(default_factory=dict)
    extract: list[str] = field(default_factory=list)  # left to the host's model
    missing: dict[str, str] = field(default_factory=dict)  # argument: the reference to ask for
    targets: list[str] = field(default_factory=list)  # the arguments that say what is acted on

    @property
    def contents(self) -> Json:
        return {name: value.content for name, value in self.values.items()}


@dataclass(frozen=True, slots=True)
class Condition:
    holds: Callable[[LookUp], bool]
    references: tuple[str, ...]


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


@lru_cache(maxsize=2000)
def parse_condition(text: str, variables: tuple[str, ...] = ()) -> Condition:
    """Raises `ValueError`. `variables` are the names of the enclosing loops' elements."""
    parser = _Parser(_tokens(text), variables)
    parser.accept("if")
    holds = parser.any_of(0)
    if parser.rest:
        raise ValueError(f"unexpected {parser.rest[-1][:40]!r}")
    if not parser.references:
        raise ValueError("it names no captured value, such as step_1.count")
    return Condition(holds, tuple(parser.references))


def _tokens(text: str) -> list[str]:
    tokens, place, text = [], 0, text.strip()
    while place < len(text):
        found = _TOKEN.match(text, place)
        if found is None:
            raise ValueError(f"unexpected {text[place:].lstrip()[:20]!r}")
        tokens.append(found[1])
        place = found.end()
    return tokens


def _compare(name: str, left: Any, right: Any) -> bool:
    if left is ABSENT or right is ABSENT:
        return False
    if name == "in":
        name, left, right = "contains", right, left
    try:
        return value_test(name, right)(left)
    except ValueError:  # an order comparison with what is no number
        return False


class _Parser:
    def __init__(self, tokens: list[str], variables: tuple[str, ...]) -> None:
        self.rest, self.variables = tokens[::-1], variables
        self.references: list[str] = []

    def accept(self, *words: str) -> str | None:
        return self.rest.pop().lower() if self.rest and self.rest[-1].lower() in words else None

    def expect(self, *words: str) -> str:
        found = self.accept(*words)
        if found is None:
            raise ValueError(f"expected {' or '.join(words)}")
        return found

    def any_of(self, depth: int) -> _Term:
        parts = [self._all_of(depth)]
        while self.accept("or"):
            parts.append(self._all_of(depth))
        return lambda look_up: any(part(look_up) for part in parts)

    def _all_of(self, depth: int) -> _Term:
        parts = [self._clause(depth)]
        while self.accept("and"):
            parts.append(self._clause(depth))
        return lambda look_up: all(part(look_up) for part in parts)

    def _clause(self, depth: int) -> _Term:
        if depth > _DEEPEST:
            raise ValueError(f"nested deeper than {_DEEPEST} levels")
        if self.accept("not"):
            denied = self._clause(depth + 1)
            return lambda look_up: not denied(look_up)
        if self.accept("("):
            inner = self.any_of(depth + 1)
            self.expect(")")
            return inner
        left = self._operand(bare_word=False)
        if name := self.accept(*_COMPARISONS):
            right = self._operand(bare_word=name in ("==", "!=", "contains"))
            return lambda look_up: _compare(name, left(look_up), right(look_up))
        test = self._test()
        return lambda look_up: test(None if (value := left(look_up)) is ABSENT else value)

    def _test(self) -> Callable[[Any], bool]:
        if self.accept("is"):
            name = "not_empty" if self.accept("not") else "empty"
            self.expect("empty")
        else:
            name = self.accept(*_TESTS) or ""
        if name == "exists":
            return lambda value: value is not None
        if name == "not_empty":
            return lambda value: not is_blank(value)
        return is_blank if name else operator.truth

    def _operand(self, *, bare_word: bool) -> _Term:
        if self.accept("["):
            options = [self._literal(bare_word=True)]
            while self.expect(",", "]") == ",":
                options.append(self._literal(bare_word=True))
            return lambda _: options
        if self.rest and self._is_reference(self.rest[-1]):
            self.references.append(reference := self.rest.pop())
            return lambda look_up: look_up(reference)
        value = self._literal(bare_word=bare_word)
        return lambda _: value

    def _is_reference(self, token: str) -> bool:
        dotted = "." in token and _NAME.fullmatch(token)
        return bool(dotted or token in self.variables or _STEP.fullmatch(token))

    def _literal(self, *, bare_word: bool) -> Any:
        if not self.rest:
            raise ValueError("it ends where a value should follow")
        token = self.rest.pop()
        if token[0] in "'\"":
            return token[1:-1]
        if _NUMBER.fullmatch(token):
            return float(token) if "." in token else int(token)
        if token.lower() in _CONSTANTS:
            return _CONSTANTS[token.lower()]
        if bare_word and _NAME.fullmatch(token) and "." not in token:
            return token
        raise ValueError(f"{token[:40]!r} is neither a value nor a reference such as step_1.count")
