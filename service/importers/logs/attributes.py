"""Chooses the attributes of a log's cases, once all of its files are read."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from habitus.memory.guidance.examples import LARGEST_NUMBER, LONGEST_TEXT, MOST_ATTRIBUTES
from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.columns import FEW_VALUES, TIME
from habitus.service.importers.logs.model import Log, Options, Value, dig, listed, normalise

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|#")
# By the last word of a name.
_IDENTIFIERS = {"id", "uuid", "guid", "key", "number", "no", "nr", "ref", "index", "#"}
_TIMES = {"date", "time", "timestamp", "at", "on", "deadline", "start", "end"}
_OUTCOMES = {"outcome", "result", "status", "success", "reward"}
_ALIKE = 0.95
_SPREADSHEET_1970 = 25_569


def attributes_at(record: Any, options: Options) -> dict[str, Value]:
    """Those of a JSON record, which has none but the ones that are named by their paths."""
    found = {path: dig(record, path) for path in options.attributes or ()}
    return {
        path: normalise(value) if isinstance(value, str) else value
        for path, value in found.items()
        if isinstance(value, bool | int | float | str) and value != ""
    }


def give(log: Log, case: str, attributes: dict[str, Value]) -> None:
    for path, value in attributes.items():
        log.matches[path] = name = normalise(path)
        log.attributes.setdefault(name, {})[case] = value


def choose(log: Log, options: Options, files: str) -> None:
    """Leaves in `log.attributes` those that are to be learned from."""
    if options.attributes is not None:
        log.attributes = dict(_named(log, wanted, files) for wanted in options.attributes)
        if len(log.attributes) > MOST_ATTRIBUTES:
            raise HabitusError(f"--attribute may name {MOST_ATTRIBUTES} columns at most")
    kept: dict[str, dict[str, Value]] = {}
    for name, values in sorted(log.attributes.items(), key=_fullest_first):
        fitting = {case: value for case, value in values.items() if _fits(value)}
        if options.attributes is None and (
            reason := _why_not(name, values.values()) or _copied(values, kept)
        ):
            log.left_out[name] = reason
        elif not fitting or len(name) > LONGEST_TEXT:
            log.left_out[name] = "too long"
        elif len(kept) == MOST_ATTRIBUTES:
            log.left_out[name] = f"over the limit of {MOST_ATTRIBUTES}"
        else:
            kept[name] = fitting
            log.left_out.pop(name, None)
            if lost := len(values) - len(fitting):
                log.notes[f"cases whose {name} is too long to keep"] = lost
    log.attributes = dict(sorted(kept.items()))


def _named(log: Log, wanted: str, files: str) -> tuple[str, dict[str, Value]]:
    if (name := log.matches.get(wanted)) is None:
        if not log.columns:
            raise HabitusError(f"{files}: no run has a text or number {wanted!r} for --attribute")
        raise HabitusError(
            f"{files} has no column {wanted!r} for --attribute (it has: {listed(log.columns)})"
        )
    if name not in log.attributes:
        raise HabitusError(f"{files}: no case has a value of {name!r} for --attribute")
    return name, log.attributes[name]


def _fullest_first(attribute: tuple[str, dict[str, Value]]) -> tuple[int, int, str]:
    name, values = attribute
    return -len(values), len(name), name


def _copied(values: dict[str, Value], kept: dict[str, dict[str, Value]]) -> str | None:
    """A copy would have each condition said twice. A usual value, such as 0, proves none."""
    usual = Counter(values.values()).most_common(1)[0][0]
    telling = {case: value for case, value in values.items() if value != usual}.items()
    for name, others in kept.items() if len(telling) > FEW_VALUES else ():
        if all(len(own & others.items()) >= _ALIKE * len(own) for own in (telling, values.items())):
            return f"copies of {name}"
    return None


def _fits(value: Value) -> bool:
    return len(value) <= LONGEST_TEXT if isinstance(value, str) else abs(value) < LARGEST_NUMBER


def _why_not(name: str, values: Collection[Value]) -> str | None:
    word = "".join(_WORD.findall(name)[-1:]).lower()
    distinct = set(values)
    numbers = [value for value in distinct if isinstance(value, float)]
    if word in _OUTCOMES:
        return "outcomes"
    if word in _TIMES and numbers and min(numbers) > _SPREADSHEET_1970:
        return TIME
    if len(distinct) <= FEW_VALUES:
        return None
    if len(numbers) < len(distinct):
        is_unique = 2 * len(distinct) > len(values)
    else:  # an amount may never repeat either, but it is not counted up one by one
        is_serial = max(numbers) - min(numbers) < 2 * len(values) == 2 * len(distinct)
        is_unique = is_serial and all(map(float.is_integer, numbers))
    return "identifiers" if is_unique or word in _IDENTIFIERS else None
