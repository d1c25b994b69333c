"""Bytes to plain JSON values that Postgres, Kafka and every JSON library can hold."""

import codecs
import json
import math
import re
from typing import Any

import orjson

from habitus.schemas.errors import Refusal

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_SHAPES = bytes.maketrans(b"123456789[", b"000000000{")
_LONG_NUMBER, _BACKSLASH = b"0" * 19, ord("\\")


def parse_json(raw: bytes, max_depth: int) -> Any:
    """A NUL or a lone surrogate becomes U+FFFD, and an integer past 64 bits its digits as text."""
    try:
        if is_plain(raw, max_depth):
            return orjson.loads(raw)
        if is_plain(raw, len(raw)):  # it has many brackets, and may be deep
            _check_depth(value := orjson.loads(raw), max_depth)
            return value
    except orjson.JSONDecodeError:
        pass
    return _parse_carefully(raw, max_depth)


def is_plain(raw: bytes, max_depth: int) -> bool:
    """Whether any strict JSON parser may stand in for `parse_json`."""
    shapes = raw.translate(_SHAPES)
    # orjson would round a long integer, which could make two ids equal. `find` is faster than `in`.
    return (
        shapes.count(b"{") <= max_depth
        and shapes.find(_LONG_NUMBER) < 0
        and (_BACKSLASH not in raw or raw.find(b"\\u0000") < 0)
    )


def clean_text(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


def _parse_carefully(raw: bytes, max_depth: int) -> Any:
    try:
        text = raw.removeprefix(codecs.BOM_UTF8).decode("utf-8", "surrogatepass")
        value = json.loads(
            text, strict=False, parse_int=_integer, parse_float=_finite, parse_constant=_finite
        )
    except UnicodeDecodeError as error:
        raise Refusal("malformed", f"not UTF-8, at byte {error.start}") from None
    except ValueError as error:
        raise Refusal("malformed", f"not JSON: {error}") from None
    except RecursionError:
        raise _too_deep(max_depth) from None
    _check_depth(value, max_depth)
    return _clean(value)


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64 else digits


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("a number is NaN or infinite")
    return number


def _clean(value: Any) -> Any:
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, list):
        return [_clean(item) for item in value]
    if isinstance(value, dict):
        return {clean_text(key): _clean(item) for key, item in value.items()}
    return value


def _check_depth(value: Any, max_depth: int) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(max_depth):
        level = [
            item
            for parent in level
            for item in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(item, dict | list)
        ]
        if not level:
            return
    raise _too_deep(max_depth)


def _too_deep(max_depth: int) -> Refusal:
    return Refusal("too_large", f"nested deeper than {max_depth} levels")
