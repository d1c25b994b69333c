"""Reads XES as a stream, holding one trace at a time.

Expat is used directly because it reports a DTD before using it: parsers that build trees expand
entities inside attribute values even when told not to resolve them.
"""

import io
from collections import Counter
from collections.abc import Iterator
from xml.parsers import expat

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.columns import Columns, Layout
from habitus.service.importers.logs.formats import OCEL_TAGS, not_understood, ocel_error
from habitus.service.importers.logs.model import Options
from habitus.service.importers.logs.rows import Row, is_usual_header, require

_CHUNK = 1 << 20
_LONGEST_TAG = 16 << 20
_DEEPEST = 200
_TRACE = "case:"
_BOOLEANS = {"0": "false", "1": "true"}
_STANDARD_KEYS = {
    "case": "case:concept:name",
    "step": "concept:name",
    "time": "time:timestamp",
    "actor": "org:resource",
    "role": "org:role",
    "group": "org:group",
    "lifecycle": "lifecycle:transition",
}


def read_xes(
    stream: io.BufferedReader, columns: Columns, options: Options, name: str
) -> Iterator[Row]:
    """The events of the file.

    `<global>` values are not applied: writers fill them with placeholders such as UNKNOWN, which
    would become an actor or a role.
    """
    reader = _Reader(options, name)
    columns.layout = Layout(reader.is_used)
    chunk = stream.read(_CHUNK).lstrip()
    while chunk:
        yield from reader.feed(chunk)
        chunk = stream.read(_CHUNK)
    yield from reader.feed(b"")
    reader.check_keys()


class _Reader:
    def __init__(self, options: Options, name: str) -> None:
        self._options, self._name = options, name
        self._named = {
            need: key for need in _STANDARD_KEYS if (key := getattr(options, need, None))
        }
        self._keys = (
            _STANDARD_KEYS | ({"group": options.role} if options.role else {}) | self._named
        )
        self._parser = expat.ParserCreate("utf-8")
        self._parser.StartDoctypeDeclHandler = self._doctype
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._fed = 0
        # For each open element, where its children's values go. Nested attributes go nowhere.
        self._open: list[dict[str, str] | None] = []
        self._trace: dict[str, str] | None = None
        self._events: list[tuple[int, dict[str, str]]] = []
        self._trace_names: Counter[str] = Counter()
        self._seen: dict[str, str] = {}
        self._rows: list[Row] = []

    def feed(self, chunk: bytes) -> list[Row]:
        try:
            self._parser.Parse(chunk, not chunk)
        except expat.ExpatError as error:
            raise self._fault(
                expat.ErrorString(error.code) if chunk else "the file is cut short"
            ) from None
        self._fed += len(chunk)
        if self._fed - self._parser.CurrentByteIndex > _LONGEST_TAG:
            raise self._fault(f"a tag is over the limit of {_LONGEST_TAG >> 20} MiB")
        rows, self._rows = self._rows, []
        return rows

    def is_used(self, key: str) -> bool:
        named = self._named.values()
        return key in named or key.removeprefix(_TRACE) in named or is_usual_header(key)

    def check_keys(self) -> None:
        found = [need for need, key in self._keys.items() if {key, _TRACE + key} & set(self._seen)]
        if self._seen:
            require(found, ("case", "step"), self._options, self._seen, self._name)

    def _fault(self, problem: str) -> HabitusError:
        return HabitusError(f"{self._name}, line {self._parser.CurrentLineNumber}: {problem}")

    def _doctype(self, _name: str, system: str | None, _public: str | None, subset: int) -> None:
        if system or subset:
            raise self._fault("XML entities are never expanded: remove the DOCTYPE")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        depth, values = len(self._open), None
        if depth and "key" in attributes:
            if (owner := self._open[-1]) is not None:
                value = attributes.get("value", "")
                if tag.endswith("boolean"):
                    value = _BOOLEANS.get(value, value)
                # pandas turns a missing value into a float.
                missing = tag.endswith("float") and value.lower() == "nan"
                owner[attributes["key"]] = "" if missing else value
        else:
            values = self._start_container(tag.rpartition(":")[2].lower(), depth)
        if depth > _DEEPEST:
            raise self._fault(f"elements are nested more than {_DEEPEST} deep")
        self._open.append(values)

    def _start_container(self, tag: str, depth: int) -> dict[str, str] | None:
        if (depth == 0 and tag == "ocel") or (depth == 1 and tag in OCEL_TAGS and not self._seen):
            raise ocel_error(self._name, "XML")
        if depth == 0 and tag != "log":
            raise not_understood(f"{self._name} is not XES: its root is <{tag[:40]}>, not <log>")
        if tag == "trace" and depth == 1:
            self._trace = {}
            return self._trace
        if tag == "event" and depth == (1 if self._trace is None else 2):
            self._events.append((self._parser.CurrentLineNumber, {}))
            return self._events[-1][1]
        return None

    def _end(self, _tag: str) -> None:
        self._open.pop()
        if len(self._open) == 1:
            # A trace's own attributes may come after its events.
            shared = self._shared_values()
            # Events have a concept:name too, so the trace has the last word on the case.
            key = self._keys["case"]
            case = shared.get(_TRACE + key, shared.get(key))
            of_trace = {_TRACE + key: value for key, value in (self._trace or {}).items()}
            for line, own in self._events:
                values = shared | own
                self._seen |= values
                needed = [values.get(key, "") for key in self._keys.values()]
                row = Row._make([line, *needed, own, of_trace])
                self._rows.append(row._replace(case=case) if case and case != row.case else row)
            self._trace, self._events = None, []

    def _shared_values(self) -> dict[str, str]:
        """The trace's attributes, under the keys that pm4py gives them and any that was named."""
        if self._trace is None:
            return {}
        title = self._trace.get("concept:name", "").strip() or "trace"
        self._trace_names[title] += 1
        if (repeat := self._trace_names[title]) > 1:
            title = f"{title}#{repeat}"
        shared = {_TRACE + key: value for key, value in self._trace.items()}
        shared |= {key: self._trace[key] for key in self._named.values() if key in self._trace}
        return shared | {_STANDARD_KEYS["case"]: title}
