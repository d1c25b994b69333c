"""Reads a YAML or JSON file into plain JSON values.

YAML scalars are typed as JSON would type them. PyYAML's own YAML 1.1 rules would turn `no` into
false, `09:00` into 540 and `0429` or a date into something else than what was written. Its
loaders also let a repeated key pass and set no limit on aliases, so only its parser is used.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from habitus.schemas.errors import HabitusError
from habitus.service.importers.files import as_text, label, note, open_utf8

MAX_BYTES = 32 << 20
MAX_DEPTH = 100
MAX_REPEATED = 4_000_000

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# Prose above a list or an object. Above a key it could be a key that has lost its colon.
# Atomic groups, since early releases of Python 3.11 mismatch possessive ones.
_TITLE = re.compile(
    r"(?>(?:[ \t]*\n)*)(?>(\w(?>(?:[^:\n]|:\S)*)\n(?>(?:[ \t]*\n)*))+)"
    r"(?=[\[{]|-\s|---|rules:|procedures:)"
)
_CORE_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map)")


def read_document(path: str) -> Any:
    """The one document in the file: dicts with text keys, lists, text, numbers, booleans, None."""
    name = label(path)
    with open_utf8(path) as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise HabitusError(f"{name} is larger than the limit of {MAX_BYTES >> 20} MiB")
    text = _without_title(as_text(data, name), name)
    try:
        return json.loads(text, object_pairs_hook=_unique, parse_constant=str, parse_float=_finite)
    except json.JSONDecodeError as error:
        if text.strip() and path.lower().endswith((".json", ".json.gz")):
            raise HabitusError(f"{name}, line {error.lineno}: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        # JSON is also YAML, whose parser can say on which line the fault is.
        _read_yaml(text.replace("\t", " "), name)
        raise HabitusError(f"{name}: {error}") from None
    return _read_yaml(text, name)


def _without_title(text: str, name: str) -> str:
    if not (title := _TITLE.match(text)):
        return text
    note(f"{name} starts with a title, which is passed over: {title[0].strip()[:60]!r}")
    return "\n" * title[0].count("\n") + text[title.end() :]


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("an object has the same key twice")
    return mapping


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"the number {text[:40]} is too large")
    return number


def _read_yaml(text: str, name: str) -> Any:
    try:
        documents = _Builder(yaml.parse(text, _LOADER)).documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = _unseen_cause(text, line) or error.context
        problem = f"{error.problem} ({cause})" if cause else error.problem
        raise HabitusError(f"{name}, line {line}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise HabitusError(f"{name}, line {line}: {error.reason}") from None
    if not documents:
        raise HabitusError(f"{name} is empty")
    return documents[0]


def _unseen_cause(text: str, line: int) -> str | None:
    """A fault that an editor does not show, on this line or the one before."""
    for near in text.split("\n")[max(line - 2, 0) : line]:
        if re.match(" *\t", near):
            return "indent with spaces, not tabs"
        if re.search("(^ *|[:-])\u00a0", near):
            return "a no-break space stands where a space should"
    return None


def _fault(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


class _Builder:
    """Builds values from the parser's events, counting what aliases would expand to."""

    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0
        self._repeated = 0

    def documents(self) -> list[Any]:
        found: list[Any] = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) is not None:
                if found:
                    raise _fault(event, "a second document begins: put everything in one list")
                found.append(value)
        return found

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > MAX_DEPTH:
            raise _fault(event, f"nested more than {MAX_DEPTH} levels deep")
        if event.tag and not _CORE_TAG.fullmatch(event.tag):
            raise _fault(event, f"the tag {event.tag} is not supported: quote the value")
        before = self._size
        self._size += 1 + len(getattr(event, "value", ""))
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._children()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _fault(event, f"*{event.anchor} names no earlier anchor: quote it if it is text")
        value, size = self._anchors[event.anchor]
        self._size += size
        self._repeated += size
        if self._repeated > MAX_REPEATED:
            raise _fault(event, f"aliases repeat more than {MAX_REPEATED:,} characters")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key in self._children():
            if not isinstance(key, yaml.ScalarEvent):
                raise _fault(key, "a key must be text: quote a value that starts with {")
            if key.value in own:
                raise _fault(key, f"the key {key.value[:80]!r} appears twice")
            value = self._value(next(self._events), depth)
            if key.value != "<<" or key.style:
                own[key.value] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _fault(key, "only a mapping can be merged with <<")
                merged = source | merged
        return merged | own


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if event.tag.endswith(":str") if event.tag else event.style:
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return json.loads(text) if _NUMBER.fullmatch(text) else text
