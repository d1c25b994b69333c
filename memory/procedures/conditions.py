"""Conditions such as `if step_1.count > 10 and not step_2.done`: parsed, never run as code."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from habitus.memory.rules.triggers.data import ABSENT, is_blank, value_test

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


@dataclass(frozen=True, slots=True)
class Condition:
    holds: Callable[[LookUp], bool]
    references: tuple[str, ...]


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
