"""A tool's validated arguments, as rules and people are to read them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic.v1 import BaseModel as BaseModelV1
from pydantic_core import to_jsonable_python


def readable(value: Any) -> Any:
    """Validation makes objects of the model's numbers and text, which rules must still read."""
    if isinstance(value, str | int | float | Secret | SecretStr | SecretBytes | None):
        return value
    if isinstance(value, Decimal) and value.is_finite():
        number = int(value) if value == value.to_integral_value() else float(value)
        return number if Decimal(str(number)) == value else value
    if isinstance(value, dict):
        return {str(readable(key)): readable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [readable(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(readable, value), key=repr)
    if isinstance(value, BaseModel | BaseModelV1):
        kind: Any = type(value)
        declared = kind.model_fields if isinstance(value, BaseModel) else kind.__fields__
        aliases = {name: field.alias for name, field in declared.items()}
        return {aliases.get(name) or name: readable(item) for name, item in value}
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: readable(getattr(value, field.name)) for field in fields(value)}
    with suppress(Exception):  # an object of no known kind, which is sent as a placeholder
        return value if isinstance(value, Iterator) else to_jsonable_python(value)
    return value
