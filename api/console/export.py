"""Rules as CSV that is safe to open in a spreadsheet."""

from habitus.schemas.envelope import Json
from habitus.service.spreadsheets import csv_header, csv_rows

_COLUMNS = (
    *("user_id", "id", "name", "description", "rule_type", "status", "priority", "agent_id"),
    *("trigger_condition", "action", "created_from", "applied_count", "effectiveness_score"),
    *("updated_at", "scope", "role_id", "enforced"),
)


def rules_as_csv(rules: list[Json]) -> bytes:
    return csv_header(_COLUMNS) + csv_rows(_COLUMNS, rules)
