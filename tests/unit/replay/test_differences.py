"""A verify names the fields in which two rows differ."""

import pytest

from habitus.drivers.replay.verifying import differing_fields
from habitus.memory.kernel.tables import encode
from habitus.memory.rules.stats import RULE_COUNTS, RuleCounts


def test_a_row_stored_as_an_array_has_its_fields_named():
    one, other = (encode(RuleCounts(successes=n)).decode() for n in (1, 2))
    assert one.startswith("[")
    assert differing_fields(RULE_COUNTS.kind, one, other) == ["successes"]


@pytest.mark.parametrize(
    ("kind", "one", "other", "fields"),
    [
        ("rule", '{"a": 1, "b": null}', '{"a": 2, "c": 3}', ["a", "b", "c"]),
        ("rule", '{"a": 1, "b": 2}', '{"b":2,"a":1}', []),
        ("rule", "[1]", "{}", []),
        ("rule", "7", '{"a": 1e999}', []),
        ("of a later release", "[1]", "[2]", []),
    ],
)
def test_other_rows(kind, one, other, fields):
    assert differing_fields(kind, one, other) == fields
