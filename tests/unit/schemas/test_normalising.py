"""An event is the same whether it is decoded as it stands, or normalised first."""

import json
from datetime import UTC, datetime, timedelta
from typing import get_args, get_type_hints
from unittest.mock import patch

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic.fields import FieldInfo

from benchmarks.speed.load import Load
from habitus.schemas.catalog import EVENT_TYPES
from habitus.schemas.decode import decode_event
from habitus.schemas.envelope import Lower, Struct, Unset, Upper
from habitus.schemas.errors import Refusal
from habitus.schemas.policy import Policy
from habitus.schemas.steps import StepCompleted, StepFailed, StepStarted
from habitus.schemas.times import parse_time
from tests.fuzz.seeds import seeds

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
    "client_verdict": {"verdict": "stop", "version": 2, "rule_id": "r", "acted": ["r"]},
    "observed": True,
    "metrics": {"tokens": 7},
    "error": {"code": "429"},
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
SEEDS = {
    event["type"]: event
    for lines in seeds("events") + seeds("triggers")
    for event in map(json.loads, lines.splitlines())
}


def outcome(raw, **options):
    try:
        event = decode_event(raw, POLICY, time=5, **options)
    except Refusal as refusal:
        return refusal.reason, refusal.detail
    return repr(event), msgspec.json.encode(event, enc_hook=repr)


def assert_both_ways_agree(fields, **options):
    raw = json.dumps(fields).encode()
    with patch("habitus.schemas.decode.is_plain", return_value=False):
        wanted = outcome(raw, **options)
    assert outcome(raw, **options) == wanted


def own_fields(model, fields):
    return {name: value for name, value in fields.items() if name in model.__struct_fields__}


def as_it_stands(fields, **options):
    with patch("habitus.schemas.decode.read_fields", side_effect=AssertionError("normalised")):
        return decode_event(json.dumps(fields).encode(), POLICY, time=5, **options)


@pytest.mark.parametrize("model", MODELS)
def test_an_ordinary_step_needs_no_normalising_with_every_field(model):
    fields = own_fields(model, FULL)
    event = as_it_stands(fields, topic_type=model.TYPE)
    assert type(event) is model
    assert set(fields) == set(model.__struct_fields__)
    assert_both_ways_agree(fields, topic_type=model.TYPE)


def test_the_benchmarks_load_needs_no_normalising():
    events = Load().traffic(300).events
    assert [as_it_stands(event).TYPE for event in events] == [event["type"] for event in events]


@pytest.mark.parametrize("name", EVENT_TYPES)
def test_no_type_takes_as_it_stands_what_normalising_would_change(name):
    event = own_fields(EVENT_TYPES[name], SEEDS[name])
    assert name == as_it_stands(event | {"type": name}).TYPE
    for field in EVENT_TYPES[name].__struct_fields__:
        for value in (None, "", " Mixed ", 1, 1.0, True):
            assert_both_ways_agree(event | {field: value}, topic_type=name)


def parts_of(kind):
    """The types and annotations within a struct, but for those that pydantic checks."""
    is_struct = isinstance(kind, type) and issubclass(kind, Struct)
    inner = get_type_hints(kind, include_extras=True).values() if is_struct else get_args(kind)
    return [kind, *(part for each in inner for part in parts_of(each))]


@pytest.mark.parametrize("model", EVENT_TYPES.values())
def test_no_event_has_a_check_that_msgspec_would_ignore(model):
    for part in parts_of(model):
        marks = [m for m in getattr(part, "__metadata__", ()) if m not in (Lower, Upper, Unset)]
        bounds = [m for m in marks if not (isinstance(m, msgspec.Meta) and m.description)]
        assert list(map(type, bounds)) in ([], [msgspec.Meta, FieldInfo]), "use `limits`"


@pytest.mark.parametrize(
    ("name", "loose", "exact"),
    [
        ("step-started", {"attempt": " 2 ", "tenant": 7}, {"attempt": 2, "tenant": "7"}),
        ("step-started", {"expects": [1.5], "role_id": ""}, {"expects": ["1.5"], "role_id": None}),
        ("step-started", {"step": {"id": 1, "effect": "", "more": 1}}, {"step": {"id": "1"}}),
        ("step-completed", {"metrics": {"Tokens": "5"}}, {"metrics": {"tokens": 5}}),
        ("step-failed", {"error": {"permanent": "yes"}}, {"error": {"permanent": True}}),
        ("uow-completed", {"status": " failed"}, {"status": "FAILED"}),
        ("conversation-turn", {"role": "User", "speaker": ""}, {"role": "user", "speaker": None}),
        ("procedure-voted", {"vote": -1.0}, {"vote": -1}),
    ],
)
def test_what_is_written_loosely_is_read_as_if_written_exactly(name, loose, exact):
    event = own_fields(EVENT_TYPES[name], SEEDS[name]) | {"type": name}
    assert outcome(json.dumps(event | loose).encode())[0] == repr(as_it_stands(event | exact))


@pytest.mark.parametrize(
    ("name", "fields", "detail"),
    [
        ("step-started", {"user_id": None}, "user_id: Field required"),
        ("step-failed", {"id": None, "error": None}, "id: Field required; error: Field required"),
        ("step-started", {"attempt": 0}, "attempt: Expected `int` >= 1"),
        ("tick", {"tenant": "x" * 101}, "tenant: String should have at most 100 characters"),
        (
            "step-started",
            {"step": {"id": "a", "callers": [{"id": "b"}, {}]}},
            "step.callers.1.id: Field required",
        ),
        (
            "step-started",
            {"step": {"id": "a", "effect": "secret - at `$.id`"}},
            "step.effect: Input should be one of 'read', 'idempotent', 'write'",
        ),
        (
            "uow-completed",
            {"insights": [{"key": "rule:a", "value": 1}]},
            "insights.0.key: the prefixes path:, when:, rule: are reserved",
        ),
        (
            "memories-compressed",
            {"merges": [{"places": [0], "digest": "d"}]},
            "merges.0.text: Field required",
        ),
    ],
)
def test_a_refusal_names_the_field_and_the_fault(name, fields, detail):
    assert outcome(json.dumps(SEEDS[name] | fields).encode()) == ("invalid_event", detail)


def test_a_time_that_stands_in_has_the_bounds_of_one_that_is_written():
    with pytest.raises(Refusal, match="time: outside the years"):
        decode_event(b'{"id": "t", "type": "tick"}', POLICY, time=2**62)


@pytest.mark.parametrize("model", MODELS)
def test_any_one_field_may_be_odd_or_missing(model):
    event = own_fields(model, FULL) | {"type": model.TYPE}
    for name in (*event, "Time", "specversion", "unknown"):
        assert_both_ways_agree({key: value for key, value in event.items() if key != name})
        for value in ODD:
            assert_both_ways_agree(event | {name: value}, topic_type="step-started")
            assert_both_ways_agree(event | {name: value})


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
    raw = b"{%s:%s,%s" % (name, value, json.dumps(own_fields(StepStarted, FULL)).encode()[1:])
    with patch("habitus.schemas.decode.is_plain", return_value=False):
        wanted = outcome(raw, topic_type="step-started")
    assert outcome(raw, topic_type="step-started") == wanted
