"""What the readers of JSON logs share."""

import json
import re
from collections.abc import Iterator
from typing import Any

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.model import tidy

_NOT_SPACE = re.compile(r"\S")
_LONGEST_MESSAGE = 500


def json_values(text: str, name: str) -> Iterator[Any]:
    """One JSON value, or several in a row as in JSON Lines."""
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise HabitusError(f"{name}, line {error.lineno}: not JSON: {error.msg}") from None
        except (ValueError, RecursionError):
            raise HabitusError(
                f"{name}: a number is too long, or the JSON too deeply nested"
            ) from None
        yield value


def dig(record: Any, path: str) -> Any:
    """The value at a dotted path, or None."""
    if isinstance(record, dict) and path in record:
        return record[path]
    for key in path.split("."):
        record = record.get(key) if isinstance(record, dict) else None
    return record


def text_at(record: Any, *paths: str) -> str:
    """The first text or number found at one of the paths, or nothing."""
    for path in paths:
        value = dig(record, path)
        if isinstance(value, str | int | float) and (text := tidy(str(value))):
            return text
    return ""


def error_of(code: str, message: str) -> dict[str, str]:
    fields = {"code": code[:100], "message": message[:_LONGEST_MESSAGE]}
    return {key: value for key, value in fields.items() if value}
