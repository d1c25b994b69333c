"""CSV in which text stays text when a spreadsheet opens it."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

from habitus.schemas.envelope import Json

# The full-width signs begin a formula too, in East Asian locales.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def csv_header(columns: Sequence[str]) -> bytes:
    return _lines([columns]).encode("utf-8-sig")  # without the mark, Excel guesses the encoding


def csv_rows(columns: Sequence[str], rows: Iterable[Json]) -> bytes:
    """A column that a row lacks is left empty."""
    return _lines([_cell(row.get(column)) for column in columns] for row in rows).encode()


def _lines(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r", "\n"))
    ):
        return f"'{value}"
    return value
