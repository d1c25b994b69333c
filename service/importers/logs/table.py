"""Reads a table's header and rows. In CSV, finds the separator and the header first."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from habitus.schemas.errors import HabitusError
from habitus.service.importers.files import as_text
from habitus.service.importers.logs import outcomes
from habitus.service.importers.logs.columns import Columns, Layout
from habitus.service.importers.logs.formats import is_ocel_header, not_understood, ocel_error
from habitus.service.importers.logs.model import Log, Options, loosely
from habitus.service.importers.logs.rows import (
    REQUIRED,
    TELLING,
    Row,
    find_columns,
    find_job_columns,
    is_from_bupar,
    is_usual_header,
    require,
)

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_LONGEST_LINE = 1 << 20
_CLOCK_ALONE = re.compile(r"\s*\d\d?:\d\d[\d:.,]*\s*([AaPp][Mm])?\s*")


class Header(NamedTuple):
    """`places` has the column of each need, and `job_places` by the headers of tables of jobs."""

    line: int
    separator: str
    cells: list[str]
    places: dict[str, int]
    job_places: dict[str, int]

    def all_places(self) -> dict[str, int]:
        return self.job_places | self.places


def read_table(
    stream: io.BufferedReader, log: Log, columns: Columns, options: Options, name: str
) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_LINE)
    lines = _lines(stream, name)
    top = list(islice(lines, _HEADER_WITHIN))
    header = _find_header([line.decode(errors="replace") for line in top], options, name)
    body = enumerate(chain(top[header.line :], lines), header.line + 1)
    records = _records((as_text(data, name, at) for at, data in body), header, name)
    yield from rows_of(records, header, log, columns, name)


def header_of(cells: list[str], options: Options, name: str) -> Header:
    """Of a table that is no text, and has its names apart from its rows."""
    return _checked(_candidate(0, ",", cells, options), options, name)


def rows_of(
    records: Iterable[tuple[int, list[str]]], header: Header, log: Log, columns: Columns, name: str
) -> Iterator[Row]:
    places = [header.all_places().get(need) for need in Row._fields[1:-2]]
    from_bupar = is_from_bupar(header.cells)
    columns.layout = _layout(header, from_bupar)
    by_object = is_ocel_header([header.cells[header.all_places()["case"]]])
    # Airflow gives the runs of all DAGs that are due at one time the same id.
    by_dag = "case" not in header.places and "dag_id" in header.cells
    for line, cells in records:
        needed = ["" if place is None else cells[place] for place in places]
        row = Row._make([line, *needed, dict(zip(header.cells, cells, strict=False)), {}])
        if from_bupar:
            row = _without_na(row)
        if by_dag and row.case.strip():
            row = row._replace(case=f"{row.cells['dag_id'].strip()}/{row.case.strip()}")
        if by_object:
            row = _of_one_object(row, name)
        if not (row.step.strip() or row.actor.strip()):
            log.notes["rows with neither a step nor an actor, which are not events"] += 1
        elif "date" in header.places and _CLOCK_ALONE.fullmatch(row.time):
            yield row._replace(time=f"{cells[header.places['date']]} {row.time.strip()}")
        else:
            yield row


def _layout(header: Header, from_bupar: bool) -> Layout:
    """Where commas separate the fields, a point is rarely anything but a decimal point."""
    places = {need: header.cells[place] for need, place in header.all_places().items()}
    told = {need: places.pop(need) for need in outcomes.HEADERS if need in places}
    used = set(places.values())
    return Layout(
        lambda cell: cell in used or is_usual_header(cell),
        has_xes_keys=loosely(places["step"]).endswith("conceptname"),
        is_from_bupar=from_bupar,
        usual_mark="." if header.separator == "," else None,
        outcomes=told if told.keys() & {"outcome", "error"} else {},
        is_of_jobs=not header.places.keys() >= set(REQUIRED),
    )


def _without_na(row: Row) -> Row:
    """R writes NA for a missing value. A case or a step of that name keeps it."""
    optional = row.actor, row.role, row.group, row.lifecycle
    actor, role, group, lifecycle = ("" if cell.strip() == "NA" else cell for cell in optional)
    cells = {header: "" if cell.strip() == "NA" else cell for header, cell in row.cells.items()}
    return row._replace(actor=actor, role=role, group=group, lifecycle=lifecycle, cells=cells)


def _of_one_object(row: Row, name: str) -> Row:
    """OCEL writes an event's objects as a list, which is a case only if it has one member."""
    if row.case.startswith("[") and "," in row.case:
        raise ocel_error(name, f"CSV, with several objects on line {row.line}")
    return row._replace(case="") if row.case.strip() == "[]" else row


def _lines(stream: io.BufferedReader, name: str) -> Iterator[bytes]:
    for number, line in enumerate(iter(lambda: stream.readline(4 * _LONGEST_LINE), b""), 1):
        if len(line) >= _LONGEST_LINE and len(line.decode(errors="replace")) >= _LONGEST_LINE:
            raise HabitusError(
                f"{name}, line {number}: over the limit of {_LONGEST_LINE:,} characters a line"
            )
        yield line


def _find_header(top: list[str], options: Options, name: str) -> Header:
    """The line and separator that give the most known columns, so titles above it do no harm."""
    candidates = []
    for number, line in enumerate(top, 1):
        for separator in _SEPARATORS if line.strip() else "":
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                candidates.append(_candidate(number, separator, cells, options))
    if not candidates:
        raise not_understood(f"{name} is empty: its first {_HEADER_WITHIN} lines hold no header")
    header = max(candidates, key=_likeness)
    binary = not header.places and any("\0" in line for line in top)
    if binary or len(header.cells) < 2:
        raise not_understood(f"{name} is not a process log")
    return _checked(header, options, name)


def _candidate(line: int, separator: str, cells: list[str], options: Options) -> Header:
    places = find_columns(cells, options), find_job_columns(cells, options)
    return Header(line, separator, cells, *places)


def _checked(header: Header, options: Options, name: str) -> Header:
    places = header.all_places()
    if "case" not in header.places and not options.case and is_ocel_header(header.cells):
        raise ocel_error(name, "CSV")
    require(places, REQUIRED, options, header.cells, name)
    if outcomes.is_asked_for(options) and not places.keys() & {"outcome", "error"}:
        require(places, ["outcome"], options, header.cells, name)
    return header


def _likeness(header: Header) -> tuple[int, int]:
    known = sum(need in header.all_places() for need in TELLING)
    # pandas and R leave the first column, their row numbers, without a name.
    filled = sum(bool(cell.strip()) for cell in header.cells[1:])
    # One familiar word proves little: it may be a title, or a value.
    return known if known > 1 else 0, filled


def _records(lines: Iterable[str], header: Header, name: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, each with its first line and as wide as the header."""
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    width, line = len(header.cells), header.line + 1
    try:
        for cells in reader:
            if "".join(cells[width:]).strip():
                raise HabitusError(
                    f"{name}, line {line}: {len(cells)} fields, but the header has {width}: "
                    f"put quotes around a value that holds {header.separator!r}"
                )
            # The header comes again, perhaps after a BOM, where exports were joined.
            if "".join(cells).strip() and cells[1:] != header.cells[1:]:
                yield line, cells + [""] * (width - len(cells))
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise HabitusError(f"{name}, line {line}: check the quotes in this row: {error}") from None
