"""Changes that keep an input's syntax. Coverage cannot guide a fuzzer through parsers in C."""

import json
import re

from habitus.schemas.catalog import EVENT_TYPES
from habitus.schemas.envelope import Event
from habitus.schemas.procedures import ProcedureStep
from habitus.schemas.rules import BehaviorRule
from tests.support.fuzzing import AWKWARD, KNOWN

TEXTS = [
    *("²", "٣", "İ", "ß", "\u2028", "\x1b[0m", "%", "%2F", "{0}", "\\", "\\Q", "\\C", ")", "(?i"),
    *("1e999", "-0", "nan", "9" * 30, "9" * 4400, "a." + "9" * 4400, "." + "0" * 400 + "1"),
    *("é" * 255, "😀" * 255, "y" * 256, "y" * 1024, "(a{999}){9}", "\\pL{999}", "../x", "Europe"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "8999-12-31T00:00:00Z", "24:00"),
]
NUMBERS = [24, 1e-320, 1e18, -1e308, 2**63 - 1, 2**64 - 1, -(2**63), 10**400]
_WORD = re.compile(rb"[\w.:+-]+")


def mutate(data, dice, mutate_bytes):
    """`mutate_bytes` is the fuzzer's own way, which knows the values that the code compared."""
    lines = data.split(b"\n")
    number = dice.randrange(len(lines))
    if dice.random() < 0.2:
        return mutate_bytes(data)
    try:
        holder = [json.loads(lines[number])]
        _change_a_value(holder, dice, mutate_bytes)
        lines[number] = json.dumps(holder[0] if holder else None).encode()
    except (ValueError, RecursionError):
        words = list(_WORD.finditer(data))
        if not words or dice.random() < 0.7:
            return mutate_bytes(data)
        word = dice.choice(words)
        return data[: word.start()] + dice.choice(TEXTS).encode() + data[word.end() :]
    return b"\n".join(lines)


def _change_a_value(holder, dice, mutate_bytes):
    places = list(_places(holder))
    parent, key = dice.choice(places)
    value, choice = parent[key], dice.random()
    if choice < 0.1:
        del parent[key]
    elif choice < 0.3 and isinstance(value, dict):
        model = EVENT_TYPES.get(str(value.get("type"))) or dice.choice(
            [BehaviorRule, ProcedureStep]
        )
        names = model.__struct_fields__ if issubclass(model, Event) else list(model.model_fields)
        name, (other, other_key) = dice.choice(names), dice.choice(places)
        value[name] = json.loads(json.dumps(dice.choice(KNOWN.get(name, [other[other_key], True]))))
    elif choice < 0.25:
        other, other_key = dice.choice(places)
        parent[key] = json.loads(json.dumps(dice.choice(KNOWN.get(key, [other[other_key]]))))
    elif choice < 0.5 and isinstance(value, str):
        parent[key] = mutate_bytes(value.encode(errors="ignore")).decode(errors="ignore")
    elif choice < 0.75 and isinstance(value, str):
        parent[key] = dice.choice(["", value]) + dice.choice(TEXTS)
    elif choice < 0.75 and isinstance(value, int | float):
        parent[key] = dice.choice(NUMBERS)
    else:
        parent[key] = dice.choice(AWKWARD + NUMBERS)


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])
