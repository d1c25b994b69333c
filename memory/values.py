"""Telling JSON values apart, and naming what is remembered."""

from functools import lru_cache
from hashlib import blake2b
from typing import Any

import orjson

from habitus.memory.kernel.context import View
from habitus.schemas.ids import derive

_LONGEST_KEY = 255


def digest(value: Any) -> str:
    """Equal for equal JSON values, whatever the order of their keys."""
    return blake2b(_canonical(value), digest_size=16).hexdigest()


def keyed_hash(view: View, value: Any) -> str:
    """Tells equal private values apart. Without the key it cannot be tried against guesses."""
    hasher = _keyed(view.policy.hash_key.get_secret_value()).copy()
    hasher.update(_canonical([view.tenant, view.owner, value]))
    return hasher.hexdigest()


@lru_cache(maxsize=8)
def _keyed(key: str) -> blake2b:
    return blake2b(key=blake2b(key.encode()).digest(), digest_size=16)


def memory_key(text: str) -> str:
    """A key of at most 255 characters. A longer one is cut, and ends in a hash of the whole."""
    return text if len(text) <= _LONGEST_KEY else f"{text[: _LONGEST_KEY - 17]}#{derive(text)[:16]}"


def may_be_cut(key: str) -> bool:
    return len(key) == _LONGEST_KEY


def rule_key(step_pattern: str, field: str) -> str:
    return memory_key(f"rule:{step_pattern}:{field}")


def _canonical(value: Any) -> bytes:
    text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    if b".0" not in text:  # which ends every whole float below 2**53
        return text
    return orjson.dumps(_whole_numbers(value), option=orjson.OPT_SORT_KEYS)


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value
