"""Rules as CSV that is safe to open in a spreadsheet."""

import csv
import io
from typing import Any

from habitus.api.console.formats import as_json
from habitus.schemas.envelope import Json

_COLUMNS = (
    *("user_id", "id", "name", "description", "rule_type", "status", "priority", "agent_id"),
    *("trigger_condition", "action", "created_from", "applied_count", "effectiveness_score"),
    *("updated_at", "scope", "role_id", "enforced"),
)
# The full-width signs begin a formula too, in East Asian locales.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def rules_as_csv(rules: list[Json]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_COLUMNS)
    writer.writerows([_cell(rule[column]) for column in _COLUMNS] for rule in rules)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel guesses the encoding


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        return as_json(value)
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r", "\n"))
    ):
        return f"'{value}"
    return value
