import base64
import json

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from habitus.engine.simulator import Simulator
from habitus.schemas.catalog import EVENT_TYPES
from habitus.schemas.decode import decode_event
from habitus.schemas.errors import Refusal
from habitus.schemas.policy import Policy
from habitus.schemas.times import format_time, parse_time

NOON = 1_772_452_800_000  # 2026-03-02T12:00:00Z
STEP = {"id": "e1", "type": "step-started", "user_id": "ada", "uow_id": "u", "step": {"id": "a"}}


def decode(event, **options):
    raw = event if isinstance(event, bytes) else json.dumps(event).encode()
    return decode_event(raw, Policy(), **{"time": NOON, **options})


def refusal(event):
    with pytest.raises(Refusal) as caught:
        decode(event)
    return caught.value.reason, caught.value.detail


@pytest.mark.parametrize(
    "time",
    [
        "2026-03-02T12:00:00Z",
        "2026-03-02t12:00:00z",
        "2026-03-02 12:00:00",
        "2026-03-02T13:00:00.000000123+01:00",
        NOON,
        NOON // 1000,
        NOON / 1000,
        str(NOON),
        None,
        "",
    ],
)
def test_every_spelling_of_a_time_is_the_same_time(time):
    assert decode({**STEP, "time": time}).time == NOON


@pytest.mark.parametrize("time", ["soon", "02/03/2026", True, [], 1e300, "2026-13-01T00:00:00Z"])
def test_a_bad_time_is_named(time):
    reason, detail = refusal({**STEP, "time": time})
    assert reason == "invalid_event" and detail.startswith("time: ")


@given(st.integers(-62_000_000_000_000, 221_000_000_000_000))
def test_a_time_survives_being_written(time):
    assert parse_time(format_time(time)) == time


@pytest.mark.parametrize("name", ["step_started", "StepStarted", "STEP-STARTED"])
def test_types_ignore_case_and_punctuation(name):
    assert decode({**STEP, "type": name}).TYPE == "step-started"


def test_a_topic_supplies_the_type_but_does_not_override_it():
    untyped = {name: value for name, value in STEP.items() if name != "type"}
    assert decode(untyped, topic_type="step-completed").TYPE == "step-completed"
    assert decode(STEP, topic_type="step-completed").TYPE == "step-started"
    assert refusal(untyped) == ("invalid_event", "type: required")


def test_the_names_of_fields_ignore_case_but_those_within_data_do_not():
    event = {**STEP, "time": 7, "step": {"id": "a", "plugin": "p"}, "data": {"Key": 1}}
    shouted = {name.upper(): value for name, value in event.items()} | {
        "STEP": {"Id": "a", "Plugin": "p"}
    }
    assert decode(shouted) == decode(event) == decode({**event, "ID": "another"})
    assert decode(shouted).data == {"Key": 1}


def test_numeric_ids_are_read_as_their_exact_text():
    event = decode({**STEP, "id": 10**30 + 1, "user_id": 7, "step": {"id": 2**63}})
    assert (event.id, event.user_id, event.step.id) == (str(10**30 + 1), "7", str(2**63))


def test_nul_and_lone_surrogates_are_replaced_and_pairs_are_kept():
    event = decode({**STEP, "user_id": "a\0b\ud800c\U0001f600", "data": {"k\0": ["\udfff"]}})
    assert event.user_id == "a\ufffdb\ufffdc\U0001f600"
    assert event.data == {"k\ufffd": ["\ufffd"]}


def test_cloud_events_of_each_mode_are_the_same_event():
    fields = {"user_id": "ada", "uow_id": "u", "step": {"id": "a"}, "data": {"n": 1}}
    cloud = {
        "specversion": "1.0",
        "id": "e1",
        "type": "com.example.StepStarted",
        "time": "2026-01-01T00:00:00Z",
    }
    packed = base64.b64encode(orjson.dumps(fields)).decode()
    headers = {f"ce_{name}": value.encode() for name, value in cloud.items()}
    plain = decode({**STEP, **fields, "time": cloud["time"]})
    assert decode({**cloud, "data": fields}) == plain
    assert decode({**cloud, "data_base64": packed}) == plain
    assert decode(fields, headers=headers) == plain


@pytest.mark.parametrize("raw", [b"{", b"[]", b"7", b"\xff\xfe", b'{"a": NaN}', b'{"a": 1e999}'])
def test_what_is_no_json_object_is_malformed(raw):
    assert refusal(raw)[0] == "malformed"


def nested(levels):
    return (
        json.dumps(STEP)[:-1].encode()
        + b', "data": '
        + b"[" * (levels - 1)
        + b"]" * (levels - 1)
        + b"}"
    )


def test_the_limits_on_depth_and_size_are_exact():
    decode(nested(64))
    assert (
        refusal(nested(65))
        == refusal(nested(100_000))
        == ("too_large", "nested deeper than 64 levels")
    )
    raw = orjson.dumps(STEP)
    decode(raw.ljust(1024 * 1024))
    assert refusal(raw.ljust(1024 * 1024 + 1))[0] == "too_large"


def test_a_dead_letter_says_what_and_where_and_its_id_may_be_used_again():
    simulator = Simulator()
    raw = orjson.dumps({**STEP, "tenant": "acme", "step": {"plugin": "secret"}})
    (letter,) = simulator.feed(raw, 12)
    assert letter["detail"] == "step.id: Field required"
    assert (letter["caused_by"], letter["tenant"], letter["source"]) == ("e1", "acme", {"line": 12})
    assert letter["original"] == raw.decode()
    assert simulator.send({**STEP, "tenant": "acme"})[0]["verdict"] == "proceed"


def test_an_original_is_kept_exactly_or_cut_to_what_kafka_clients_take():
    (binary,) = Simulator().feed(b"\xff\x00", 1)
    assert (binary["caused_by"], base64.b64decode(binary["original"])) == (None, b"\xff\x00")
    (huge,) = Simulator().feed(b"\x01" * 2_000_000, 1)
    assert huge["truncated"] and len(orjson.dumps(huge)) < 1_000_000


def test_a_repeat_is_known_by_tenant_user_and_id():
    simulator = Simulator()
    sent = [STEP, {**STEP, "uow_id": "other"}, {**STEP, "user_id": "bo"}, {**STEP, "tenant": "t"}]
    outputs = [simulator.send(event) for event in sent]
    assert [len(some) for some in outputs] == [1, 0, 1, 1]
    assert len({output["id"] for some in outputs for output in some}) == 3


def test_in_a_file_an_event_with_no_time_has_the_one_before():
    simulator = Simulator()
    simulator.send({**STEP, "time": NOON})
    assert simulator.send({**STEP, "id": "e2"})[0]["time"] == "2026-03-02T12:00:00.000Z"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)
FIELDS = sorted(
    {name for model in EVENT_TYPES.values() for name in model.__struct_fields__} | {"specversion"}
)


@given(
    st.sampled_from(sorted(EVENT_TYPES)), st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=5)
)
def test_no_value_in_any_field_gets_past_the_checks_and_breaks_the_core(event_type, fields):
    outputs = Simulator().feed(json.dumps({**STEP, "type": event_type, **fields}).encode(), 1)
    assert "internal_error" not in [
        output.get("reason") for output in orjson.loads(orjson.dumps(outputs))
    ]
