"""The targets on their seeds, on seeded changes of those, and on all that fuzzing has found."""

import json
import random

import pytest

from habitus.memory.rules.triggers import Glob
from habitus.schemas.catalog import EVENT_TYPES
from tests.fuzz.mutation import mutate
from tests.fuzz.seeds import seeds
from tests.fuzz.targets import TARGETS


def with_attempt(number):
    return seeds("temporal")[0].replace(b'"attempt": 2', b'"attempt": %d' % number)


FOUND = {
    "minutes too long for a decimal": ("times", "2025-12-31T00:" + "9" * 40 + " PM"),
    "an attempt that no event may name": ("temporal", with_attempt(2**63)),
    "an attempt past 64 bits": ("temporal", with_attempt(10**30)),
}


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_and_changes_of_them(name):
    dice, starts = random.Random(name), seeds(name)

    def change_a_byte(data):
        place = dice.randrange(len(data) + 1)
        return data[:place] + dice.randbytes(1) + data[place + 1 :]

    for data in starts + [mutate(dice.choice(starts), dice, change_a_byte) for _ in range(60)]:
        TARGETS[name](data)


@pytest.mark.parametrize(("name", "data"), FOUND.values(), ids=FOUND)
def test_what_was_found(name, data):
    TARGETS[name](data.encode() if isinstance(data, str) else data)


def test_every_event_type_has_a_seed():
    lines = [
        line for name in ("events", "triggers") for s in seeds(name) for line in s.splitlines()
    ]
    assert {json.loads(line)["type"] for line in lines} == set(EVENT_TYPES)


def test_the_targets_notice_a_wrong_answer_and_a_crash_in_the_core(monkeypatch):
    monkeypatch.setattr(Glob, "overlaps", lambda *_: False)
    with pytest.raises(AssertionError):
        TARGETS["globs"](b"a*\n*b\nab")
    monkeypatch.setattr("habitus.memory.endings.touch", lambda *_: 1 / 0)
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        TARGETS["events"](
            b'{"id": 1, "type": "uow-completed", "user_id": 1, "uow_id": 1, "status": "FAILED"}'
        )
