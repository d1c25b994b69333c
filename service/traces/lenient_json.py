"""JSON in which a NaN or a broken character in one span is no reason to refuse the others."""

import json
import math
from contextlib import suppress
from typing import Any

import orjson

from habitus.schemas.errors import Refusal


def parse_leniently(body: bytes) -> Any:
    """Whatever is kept of it must be checked."""
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(body)
    try:
        return json.loads(body.decode("utf-8-sig", "replace"), strict=False, parse_int=_integer)
    except ValueError as error:
        raise Refusal("malformed", f"not JSON: {error}") from None
    except RecursionError:
        raise Refusal("too_large", "the JSON is nested too deeply") from None


def _integer(digits: str) -> float:
    return int(digits) if len(digits) <= 20 else math.inf
