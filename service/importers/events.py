"""Cuts a file into events without parsing them, so that each reaches the core as it was written."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from habitus.schemas.errors import HabitusError
from habitus.schemas.policy import Policy
from habitus.schemas.settings import FromEnvironment, from_environment
from habitus.service.importers.files import label, open_utf8

_OPENS_ARRAY = re.compile(rb'\[\s*(\{|\]?$|["\[\dtfn-].*(\{|,$))')
_OPENS_EVENTS = re.compile(rb"\[\s*(\{|$)")
_OPENS_OBJECT = re.compile(rb'\{\s*("|$)')
_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*(?:"|(?P<unended>\\?\Z))|[\[\]{},]', re.DOTALL)


class _Limits(FromEnvironment, Policy):
    pass


def read_events(path: str) -> Iterator[tuple[int, bytes]]:
    """(line number, JSON text) for each event of JSON Lines, an array, or pretty-printed objects.

    What is not JSON is yielded too, for the caller to refuse. An event over the size limit is cut,
    but stays over the limit.
    """
    limit = from_environment(_Limits).max_event_bytes
    with open_utf8(path) as stream:
        yield from split_values(stream, label(path), limit)


def split_values(stream: io.BufferedReader, name: str, limit: int) -> Iterator[tuple[int, bytes]]:
    """`read_events` for an open stream, and values of up to `limit` bytes."""
    lines = _Lines(stream, limit)
    opens_array: re.Pattern[bytes] | None = _OPENS_ARRAY
    while line := lines.take():
        # Joining files with `cat` leaves their BOMs in the middle.
        text = line.removeprefix(codecs.BOM_UTF8).strip()
        if not text:
            continue
        if opens_array and opens_array.match(text):
            lines.give_back(line.partition(b"[")[2])
            yield from _elements(lines, name, limit)
            continue
        # An array may follow a title. Among JSON Lines it is one bad event.
        opens_array = _OPENS_EVENTS if opens_array and text[:1] not in b"[{" else None
        number = lines.number
        if lines.partial:
            lines.skip_rest()
            yield number, line
        elif not text.endswith(b"}") and _OPENS_OBJECT.match(text):
            yield number, _object(line, lines, limit)
        else:
            yield number, text


class _Lines:
    """Numbered lines. One that is longer than the limit comes in pieces."""

    def __init__(self, stream: io.BufferedReader, limit: int) -> None:
        self._stream = stream
        self._size = limit + len(b"\r\n")
        self._returned = b""
        self.number = 0
        self.partial = False

    def take(self) -> bytes:
        if self._returned:
            line, self._returned = self._returned, b""
            return line
        self.number += not self.partial
        line = self._stream.readline(self._size)
        self.partial = len(line) == self._size and not line.endswith(b"\n")
        return line

    def give_back(self, line: bytes) -> None:
        self._returned = line

    def skip_rest(self) -> None:
        while self.partial:
            self.take()


@dataclass
class _Value:
    """The text of one value so far, kept only up to just over the limit."""

    limit: int
    line: int = 0
    text: bytearray = field(default_factory=bytearray)

    def add(self, part: bytes, line: int) -> None:
        if not self.text:
            part, self.line = part.lstrip(), line
        self.text += part[: self.limit + 1 - len(self.text)]

    def finish(self) -> bytes:
        text, self.text = bytes(self.text), bytearray()
        return text if len(text) > self.limit else text.rstrip()


def _object(line: bytes, lines: _Lines, limit: int) -> bytes:
    """An object that spans lines. If it is never closed, it ends where the next event begins."""
    value, margin, brackets = _Value(limit), _indent(line), bytearray()
    while True:
        value.add(line, lines.number)
        lines.skip_rest()
        for token in _TOKEN.finditer(line):
            if token[0] in b"[{":
                brackets += token[0]
            elif token[0] in b"]}":
                del brackets[-1:]
        line = lines.take() if brackets and len(value.text) <= limit else b""
        if not line or not _continues(line, margin, in_list=brackets.endswith(b"[")):
            lines.give_back(line)
            return value.finish()


def _continues(line: bytes, margin: int, in_list: bool) -> bool:
    text = line.strip()
    return _indent(line) > margin or text[:1] in b'"]},' or (in_list and not text.strip(b"{},"))


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def _elements(lines: _Lines, name: str, limit: int) -> Iterator[tuple[int, bytes]]:
    """The elements of an array whose opening bracket has been read."""
    value, depth, opened, carried = _Value(limit), 0, lines.number, b""
    while piece := lines.take():
        # A string that was cut between two pieces is opened again in the second.
        piece, start, carried = carried + piece, len(carried), b""
        for token in _TOKEN.finditer(piece):
            mark = token[0]
            if token["unended"] is not None and lines.partial:
                carried = b'"' + token["unended"]
            elif mark in b"[{":
                depth += 1
            elif depth and mark in b"]}":
                depth -= 1
            elif not depth and mark in (b",", b"]"):
                value.add(piece[start : token.start()], lines.number)
                start = token.end()
                if text := value.finish():
                    yield value.line, text
                if mark == b"]":
                    lines.give_back(piece[start:])
                    return
        value.add(piece[start:], lines.number)
    broken = f", or the element on line {value.line} lacks a bracket" if depth else ""
    raise HabitusError(
        f"{name}: the array on line {opened} is never closed: the file is cut short{broken}"
    )
