"""Reads a YAML or JSON file into plain JSON values.

YAML scalars are typed as JSON would type them. PyYAML's own YAML 1.1 rules would turn `no` into
false, `09:00` into 540 and `0429` or a date into something else than what was written. Its
loaders also let a repeated key pass and set no limit on aliases, so only its parser is used.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import yaml

from habitus.schemas.errors import HabitusError
from habitus.service.importers.files import as_text, label, note, open_utf8

MAX_BYTES = 32 << 20
MAX_DEPTH = 100
MAX_REPEATED = 4_000_000

_Faults = list[tuple[int | None, str]]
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


class DocumentFile:
    """A file's `documents`: dicts with text keys, lists, text, numbers, booleans and None.

    Empty documents are left out. `repeated_keys` has the line and the text of each such fault;
    any other is raised. `size` counts what aliases repeat.
    """

    def __init__(self, path: str) -> None:
        self.name = name = label(path)
        with open_utf8(path) as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise HabitusError(f"{name} is larger than the limit of {MAX_BYTES >> 20} MiB")
        self._text = text = _without_title(as_text(data, name), name)
        self._marked: _Builder | None = None
        self.documents = self._load(text, is_json=path.lower().endswith((".json", ".json.gz")))
        self.repeated_keys: _Faults = self._marked.repeated_keys if self._marked else []
        self.size = len(text) + (self._marked.repeated if self._marked else 0)

    def line(self, path: Sequence[str | int]) -> int | None:
        """Of a value, or of the last on the way to it. A path begins with the document's number."""
        if self._marked is None:
            self._marked = _Builder(iter(()))
            with suppress(HabitusError):  # a few escapes of JSON's are not YAML
                self._marked = self._marked_json()
        value: Any = self._marked.documents
        line = None
        for part in path:
            lines = self._marked.lines[id(value)] if isinstance(value, dict | list) else {}
            if part not in lines:
                break
            line, value = lines[part], value[part]
        return line

    def place(self, line: int | None) -> str:
        return self.name if line is None else f"{self.name}, line {line}"

    def _load(self, text: str, *, is_json: bool) -> list[Any]:
        try:
            return [json.loads(text, **_JSON_HOOKS)]
        except json.JSONDecodeError as error:
            if text.strip() and is_json:
                raise HabitusError(f"{self.place(error.lineno)}: {error.msg}") from None
            self._marked = _read_yaml(text, self.name)
        except (ValueError, RecursionError) as error:
            self._marked = self._marked_json()
            if not self._marked.repeated_keys:
                raise HabitusError(f"{self.name}: {error}") from None
        return self._marked.documents

    def _marked_json(self) -> "_Builder":
        """JSON is also YAML, whose parser knows the lines."""
        return _read_yaml(self._text.replace("\t", " "), self.name)


def read_document(path: str) -> Any:
    """The one document in the file."""
    file = DocumentFile(path)
    for line, problem in file.repeated_keys:
        raise HabitusError(f"{file.place(line)}: {problem}")
    if not file.documents:
        raise HabitusError(f"{file.name} is empty")
    if len(file.documents) > 1:
        second = file.place(file.line([1]))
        raise HabitusError(f"{second}: a second document begins: put everything in one list")
    return file.documents[0]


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


_JSON_HOOKS: dict[str, Any] = {
    "object_pairs_hook": _unique,
    "parse_constant": str,
    "parse_float": _finite,
}


def _read_yaml(text: str, name: str) -> "_Builder":
    try:
        return _Builder(yaml.parse(text, _LOADER))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = _unseen_cause(text, line) or error.context
        problem = f"{error.problem} ({cause})" if cause else error.problem
        raise HabitusError(f"{name}, line {line}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise HabitusError(f"{name}, line {line}: {error.reason}") from None


def _unseen_cause(text: str, line: int) -> str | None:
    """A fault that is easy to overlook, on this line or the one before."""
    for near in text.split("\n")[max(line - 2, 0) : line]:
        if re.match(" *\t", near):
            return "indent with spaces, not tabs"
        if re.search("(^ *|[:-])\u00a0", near):
            return "a no-break space stands where a space should"
        if re.search(r"[:-] \*(?![A-Za-z0-9])", near):
            return "put a pattern that begins with * in quotes"
    return None


def _fault(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    """Builds values from the parser's events, counting what aliases would expand to.

    `lines` has, by the `id` of each list and dict, the line of each of its items or keys.
    """

    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = self.repeated = 0
        self.lines: dict[int, dict[str | int, int]] = {}
        self.repeated_keys: _Faults = []
        self.documents = self._list((e for e in events if isinstance(e, yaml.NodeEvent)), 0)

    def _list(self, items: Iterator[Any], depth: int) -> list[Any]:
        values: list[Any] = []
        lines = self.lines[id(values)] = {}
        for item in items:
            if (value := self._value(item, depth)) is not None or depth:
                lines[len(values)] = _line(item)
                values.append(value)
        return values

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
            value = self._list(self._children(), depth + 1)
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
        self.repeated += size
        if self.repeated > MAX_REPEATED:
            raise _fault(event, f"aliases repeat more than {MAX_REPEATED:,} characters")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        lines: dict[str | int, int] = {}
        for key in self._children():
            if not isinstance(key, yaml.ScalarEvent):
                raise _fault(key, "a key must be text: quote a value that starts with {")
            if key.value in own:
                self.repeated_keys.append((_line(key), f"the key {key.value[:80]!r} appears twice"))
            value = self._value(next(self._events), depth)
            if key.value != "<<" or key.style:
                own[key.value], lines[key.value] = value, _line(key)
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _fault(key, "only a mapping can be merged with <<")
                merged, lines = source | merged, self.lines[id(source)] | lines
        self.lines[id(mapping := merged | own)] = lines
        return mapping


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if event.tag.endswith(":str") if event.tag else event.style:
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return json.loads(text) if _NUMBER.fullmatch(text) else text
