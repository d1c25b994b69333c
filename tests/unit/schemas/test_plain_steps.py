"""The short cuts in decoding give what the long way gives."""

import json
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from habitus.schemas.decode import decode_event
from habitus.schemas.errors import Refusal
from habitus.schemas.plain_steps import plain_step
from habitus.schemas.policy import Policy
from habitus.schemas.steps import StepCompleted, StepFailed, StepStarted
from habitus.schemas.times import parse_time

MODELS = (StepStarted, StepCompleted, StepFailed)
FULL = {
    "id": "e1",
    "user_id": "ada",
    "time": "2026-03-02T12:00:00.250Z",
    "tenant": "acme",
    "uow_id": "u",
    "agent_id": "orders",
    "role_id": "clerk",
    "actor_id": "bo",
    "context": {"plan": "free", "seats": 3, "share": 1.0, "trial": True, "none": None},
    "step": {"id": "a", "plugin": "crm", "action": "get"},
    "attempt": 2,
    "data": {"items": [1, 2.5, "é", None]},
    "expects": ["items"],
    "metrics": {"tokens": 7},
    "error": {"code": 429},
}
ODD = [
    *(None, "", " ", "1", 0, 1, -1, 1.0, 1.5, True, 2**53, 2**53 + 1, 2**64, 1e300, float("nan")),
    *("x" * length for length in (100, 101, 255, 256, 1024, 1025)),
    *("é" * 255, "😀" * 1024, "a\x00", "\ud800", "step_failed", "tick"),
    *([], [""], [1], ["x" * 1025], {}, {"a": []}, {"a": 2**70}, json.loads("[" * 70 + "]" * 70)),
    *({"id": 7}, {"ID": "a"}, {"id": ""}, {"id": "a", "note": "x" * 600}),
    *({"Tokens": "5"}, {"tokens": -1}, {"Code": "x", "more": 1}),
]
POLICY = Policy()


def outcome(raw, **options):
    try:
        event = decode_event(raw, POLICY, time=5, **options)
    except Refusal as refusal:
        return refusal.reason, refusal.detail
    return repr(event), event.model_dump_json()


def assert_both_ways_agree(fields, **options):
    raw = json.dumps(fields).encode()
    with patch("habitus.schemas.decode.plain_step", return_value=None):
        wanted = outcome(raw, **options)
    assert outcome(raw, **options) == wanted


@pytest.mark.parametrize("model", MODELS)
def test_an_ordinary_step_takes_the_short_cut_with_every_field(model):
    event = plain_step(json.dumps(FULL).encode(), 64, 5, model.TYPE)
    assert type(event) is model
    assert list(vars(event)) == list(model.model_fields)
    assert_both_ways_agree(FULL, topic_type=model.TYPE)


@pytest.mark.parametrize("model", MODELS)
def test_any_one_field_may_be_odd_or_missing(model):
    event = FULL | {"type": model.TYPE}
    for name in (*event, "Time", "specversion", "unknown"):
        assert_both_ways_agree({key: value for key, value in event.items() if key != name})
        for value in ODD:
            assert_both_ways_agree(event | {name: value}, topic_type="step-started")


@settings(max_examples=100)
@given(
    st.datetimes(datetime.fromisoformat("1990-01-01"), datetime.fromisoformat("3010-01-01")),
    st.sampled_from(["milliseconds", "microseconds"]),
    st.sampled_from(["Z", "+00:00", "-09:30", "+0100"]),
)
def test_a_time_is_cut_to_its_millisecond(moment, digits, zone):
    text = moment.isoformat(timespec=digits) + zone
    since = datetime.fromisoformat(text) - datetime(1970, 1, 1, tzinfo=UTC)
    assert parse_time(text) == since // timedelta(milliseconds=1)


@pytest.mark.parametrize("name", [b'"step"', b'"st\\u0065p"', b'"data"', b'"id"'])
@pytest.mark.parametrize("value", [b"1e999", b'"\xff"', b'"\\ud800"', b'{"id":"other"}', b"7"])
def test_a_field_that_is_given_twice_is_checked_twice(name, value):
    raw = b"{%s:%s,%s" % (name, value, json.dumps(FULL).encode()[1:])
    with patch("habitus.schemas.decode.plain_step", return_value=None):
        wanted = outcome(raw, topic_type="step-started")
    assert outcome(raw, topic_type="step-started") == wanted
