"""Gathers the other columns of one CSV or XES file, and gives each case its value of each."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.model import (
    NO_VALUE,
    Log,
    Options,
    Step,
    Value,
    loosely,
    normalise,
)
from habitus.service.importers.logs.numbers import Readings
from habitus.service.importers.logs.times import looks_like_a_time

TIME = "times"
FEW_VALUES = 12

# As pm4py, Disco and bupaR mark what was a trace's.
_OF_THE_CASE = re.compile(r"(?i:case:|\(case\))\s*")
_OF_THE_CASE_IN_BUPAR = re.compile("CASE_")
# The standard's own keys, and what those tools add. A variant would give the whole path away.
_BOOKKEEPING = re.compile(
    r"(event )?(concept|org|time|lifecycle|identity|ocel):.*|@@.*|unnamed: \d+|\.order|"
    r"activity_instance_id|variant([ _-]index)?|creator|",
    re.IGNORECASE,
)
_MISSING = NO_VALUE - {"na", "none"}  # which may be North America, and a kind of discount
_STRAYS = 0.1  # the share of a column's cases that may differ from its kind


class Layout(NamedTuple):
    """What a reader knows of its file. `is_used` is asked about a header.

    `outcomes` has the headers that may say how a step went. A table `is_of_jobs` if only the
    headers of such tables say which columns have its cases, steps or times.
    """

    is_used: Callable[[str], bool]
    has_xes_keys: bool = True
    is_from_bupar: bool = False
    usual_mark: str | None = "."
    outcomes: Mapping[str, str] = {}
    is_of_jobs: bool = False


class _Cell(NamedTuple):
    line: int
    text: str


@dataclass
class _Column:
    name: str
    is_the_cases: bool
    rows: list[int] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)


class Columns:
    """A reader sets `layout` before its first row."""

    def __init__(self, log: Log, options: Options, name: str) -> None:
        self.layout = Layout(lambda _: False)
        self._log, self._options, self._name = log, options, name
        self._columns: dict[str, _Column | None] = {}
        self._rows: list[tuple[int, str, Step | None]] = []
        self._shared: tuple[str, Mapping[str, str]] | None = None

    def add(
        self,
        place: tuple[int, str, Step | None],
        cells: Mapping[str, str],
        shared: Mapping[str, str],
    ) -> None:
        """A row's line, case and step if it is one; its cells; and those of its whole trace."""
        row = len(self._rows)
        self._rows.append(place)
        if shared and (place[1], shared) != self._shared:
            self._shared, cells = (place[1], shared), {**shared, **cells}
        for header, cell in cells.items():
            if header not in self._columns:
                self._columns[header] = self._column(header)
            if (column := self._columns[header]) and (
                text := normalise(cell)
            ).lower() not in _MISSING:
                column.rows.append(row)
                column.texts.append(text)

    def skip(self, steps: set[int]) -> None:
        """The steps with these ids have turned out to be none."""
        self._rows = [(at, case, None if id(s) in steps else s) for at, case, s in self._rows]

    def use(self, headers: Iterable[str]) -> None:
        """These have turned out to be read as something else."""
        if self._options.attributes is None:
            self._columns |= dict.fromkeys(headers)

    def finish(self) -> None:
        """Once the steps have their times."""
        at_start, found = self._rows_at_the_start(), []
        for column in sorted(filter(None, self._columns.values()), key=lambda c: -c.is_the_cases):
            if cells := self._by_case(column, at_start):
                found.append((column.name, cells, Readings(c.text for c in cells.values())))
        numeric = [read for _, cells, read in found if _are_numbers(cells, read)]
        proven = {read.marks[0] for read in numeric if len(read.marks) == 1}
        for name, cells, read in found:
            if read in numeric:
                values = self._numbers(name, cells, read, proven)
            elif self._options.attributes is None and _mostly(cells, looks_like_a_time):
                values = self._leave_out(name, TIME)
            else:
                values = _labels(cells)
            if values:
                self._log.attributes[name] = values | self._log.attributes.get(name, {})

    def _column(self, header: str) -> _Column | None:
        whole = normalise(header)
        prefix = _OF_THE_CASE.match(whole)
        if self.layout.is_from_bupar:
            prefix = prefix or _OF_THE_CASE_IN_BUPAR.match(whole)
        name = whole[prefix.end() :] if prefix else whole
        self._log.columns.setdefault(name)
        if (wanted := self._options.attributes) is None:
            if self.layout.is_used(header) or _BOOKKEEPING.fullmatch(name):
                return None
        elif named := [one for one in wanted if loosely(one) in (loosely(whole), loosely(name))]:
            self._log.matches.update((one, name) for one in named if normalise(one) == name)
            for one in named:
                self._log.matches.setdefault(one, name)
        else:
            return None
        return _Column(name, bool(prefix))

    def _rows_at_the_start(self) -> set[int]:
        """Each case's first step and, in a case that is in order, the skipped events above it."""
        steps = [(row, step) for row, (_, _, step) in enumerate(self._rows) if step]
        top = {step.case: row for row, step in reversed(steps)}
        first = {step.case: row for row, step in sorted(steps, key=lambda one: one[1].time)[::-1]}
        return set(first.values()).union(
            row
            for row, (_, case, _) in enumerate(self._rows)
            if row < top.get(case, 0) == first.get(case)
        )

    def _by_case(self, column: _Column, at_start: set[int]) -> dict[str, _Cell]:
        """Each case's earliest value. What was not known at the start would foretell the rest."""
        earliest: dict[str, tuple[bool, float, _Cell]] = {}
        changing, repeating = set(), set()
        for row, text in zip(column.rows, column.texts, strict=True):
            line, case, step = self._rows[row]
            rank = row not in at_start, step.time if step else math.inf
            if (before := earliest.get(case)) is not None:
                repeating.add(case)
                if text != before[2].text and text.casefold() != before[2].text.casefold():
                    changing.add(case)
            if before is None or rank < before[:2]:
                earliest[case] = (*rank, _Cell(line, text))
        cells = {case: cell for case, (_, _, cell) in earliest.items()}
        if column.is_the_cases or self._options.attributes:
            return cells
        early = {case: cell for case, (is_late, _, cell) in earliest.items() if not is_late}
        if 2 * len(early) < len(cells):
            self._leave_out(column.name, "known only after the first step")
        elif len(changing) <= _STRAYS * len(repeating):
            return cells
        elif self.layout.has_xes_keys:
            return early
        elif _mostly(cells, looks_like_a_time):
            self._leave_out(column.name, TIME)
        else:
            self._leave_out(column.name, "changing within a case")
        return {}

    def _numbers(
        self, name: str, cells: dict[str, _Cell], read: Readings, proven: set[str]
    ) -> dict[str, Value]:
        """`proven` are the decimal marks that this file's columns leave no doubt of."""
        marks = [mark for mark in read.marks if self._options.decimal_mark in (None, mark)]
        doubtful = sorted(cell for cell in cells.values() if read.depends_on_the_mark(cell.text))
        if len(marks) > 1 and doubtful:
            if len(proven) == 1:
                marks = list(proven)
            elif (usual := self.layout.usual_mark) and all(usual in c.text for c in doubtful):
                marks = [usual]
            else:
                fix = "could have decimals or thousands: pass --decimal-point or --decimal-comma"
                return self._refuse(name, doubtful[0], fix)
        if not marks:
            mark = self._options.decimal_mark or max(".,", key=lambda m: len(read.by_mark[m]))
            odd = next(cell for cell in doubtful if cell.text not in read.by_mark[mark])
            fix = f"is no number with {mark!r} before the decimals: write them all one way"
            return self._refuse(name, odd, fix)
        numbers = read.by_mark[marks[0]]
        if strays := [c for c in cells.values() if c.text not in numbers and _is_given(c)]:
            line, text = min(strays)
            note = f"cases with no number for {name}, such as {text[:40]!r} on line {line}"
            self._log.notes[note] += len(strays)
        return {case: numbers[cell.text] for case, cell in cells.items() if cell.text in numbers}

    def _refuse(self, name: str, cell: _Cell, fault: str) -> dict[str, Value]:
        """A column that nobody asked for does not stop the import."""
        message = f"{self._name}, line {cell.line}: {name} {cell.text[:40]!r} {fault}"
        if self._options.attributes:
            raise HabitusError(message)
        self._log.warnings.append(f"{name} is left out. {message}")
        return self._leave_out(name, "numbers that cannot be read")

    def _leave_out(self, name: str, reason: str) -> dict[str, Value]:
        self._log.left_out.setdefault(name, reason)
        return {}


def _is_given(cell: _Cell) -> bool:
    return cell.text.lower() not in NO_VALUE


def _are_numbers(cells: dict[str, _Cell], read: Readings) -> bool:
    """A few numbers among other texts are codes. Many are amounts, with remarks such as "open"."""
    return _mostly(
        cells, read.numbers.__contains__, 0.5 if len(read.numbers) > FEW_VALUES else _STRAYS
    )


def _mostly(
    cells: dict[str, _Cell], fits: Callable[[str], object], strays: float = _STRAYS
) -> bool:
    texts = Counter(cell.text for cell in cells.values() if _is_given(cell))
    fitting = sum(number for text, number in texts.items() if fits(text))
    return fitting > 0 and fitting >= (1 - strays) * texts.total()


def _labels(cells: dict[str, _Cell]) -> dict[str, Value]:
    meanings = _commonest_spellings(cell.text for cell in cells.values())
    meanings |= {"true": True, "false": False}
    return {case: meanings[cell.text.casefold()] for case, cell in cells.items()}


def _commonest_spellings(texts: Iterable[str]) -> dict[str, Value]:
    counts = Counter(texts)
    return {text.casefold(): text for text in sorted(counts, key=lambda t: (counts[t], t))}
