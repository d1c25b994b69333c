from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from habitus.memory.procedures.expressions import parse_condition
from habitus.memory.rules.triggers import look_up

CAPTURED = {"step_1": {"n": 10, "text": "10.5", "state": "done", "tags": ["a"], "none": []}}


def holds(text):
    return parse_condition(text).holds(lambda reference: look_up(CAPTURED, reference))


@pytest.mark.parametrize(
    "text",
    [
        "if step_1.n >= 10",
        "step_1.n>-1",
        "step_1.text > step_1.n",
        "step_1.n == 10.0",
        "step_1.state == 'done' and step_1.state != \"open\"",
        "step_1.state == done",
        "step_1.state in [open, 'done']",
        "'a' in step_1.tags",
        "step_1.tags contains a",
        "step_1.tags",
        "step_1.none is empty and step_1.absent empty",
        "step_1.tags is not empty and step_1.n not_empty and step_1.none exists",
        "step_1.n == 10 or step_1.n == 1 and step_1.n == 2",
        "NOT (step_1.n < 5 OR step_1.absent)",
    ],
)
def test_a_condition_holds(text):
    assert holds(text)
    assert not holds(f"not ({text.removeprefix('if ')})")


@pytest.mark.parametrize(
    "text", ["step_1.absent != 1", "step_1.state < 1", "step_1.n > step_1.tags", "step_1.n == '10'"]
)
def test_what_is_absent_or_of_another_kind_fails_a_comparison(text):
    assert not holds(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1 > 0",
        "step_1.n >",
        "step_1.n > many",
        "step_1.n + 1 > 2",
        "len(step_1.tags) > 0",
        "step_1.state.upper() == 'DONE'",
        "(step_1.n",
        "(" * 500 + "step_1.n" + ")" * 500,
    ],
)
def test_anything_else_does_not_parse(text):
    with pytest.raises(ValueError):
        parse_condition(text)


WORDS = ["step_1.n", "step_1.tags", "1", "'a'", "and", "or", "not", "is", "empty", "in", "==", "<"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*WORDS, *"()[],"]), max_size=6))
def test_what_parses_can_be_decided(words):
    condition = None
    with suppress(ValueError):
        condition = parse_condition(" ".join(words))
    if condition is not None:
        assert condition.holds(lambda reference: look_up(CAPTURED, reference)) in (True, False)
