"""The Kafka and HTTP bindings of CloudEvents."""

import orjson
import pytest

from habitus.engine.ordering import read_record
from habitus.engine.records import LogRecord
from habitus.engine.topics import Topics
from habitus.schemas.cloud_events import from_http
from habitus.schemas.errors import Refusal
from habitus.schemas.policy import Policy

TOPICS = Topics("")
DATA = {"user_id": "ada", "uow_id": "u", "step": {"id": "a"}}
ATTRIBUTES = {"specversion": "1.0", "id": "e%41", "type": "org.step-started", "source": "/a"}
HEADERS = [(f"ce_{name}", value.encode()) for name, value in ATTRIBUTES.items()]


def read(body, headers, content_type=None):
    value = None if body is None else orjson.dumps(body)
    headers = [*headers, ("content-type", content_type)]
    return read_record(LogRecord("events", 0, 0, 5, value, None, headers), TOPICS, Policy())


@pytest.mark.parametrize(
    "content_type", [None, b"application/cloudevents+json", b"Application/CloudEvents+JSON; a=b"]
)
def test_a_structured_event_may_repeat_its_attributes_as_headers(content_type):
    binary = read(DATA, HEADERS, content_type).event
    assert binary.id == "e%41"  # Kafka's binding has no percent-encoding
    other_id = [*HEADERS, ("ce_id", b"other")]
    assert read({**ATTRIBUTES, "data": DATA}, other_id, content_type).event == binary


def test_binary_data_may_have_a_field_named_specversion():
    for content_type in (None, b"application/json"):
        assert read({**DATA, "specversion": "1.0"}, HEADERS, content_type).event.id == "e%41"
    assert read({**ATTRIBUTES, "data": DATA}, HEADERS, b"application/json").refusal


def test_a_binary_event_with_no_data_is_no_tombstone():
    assert "user_id" in read(None, HEADERS).refusal.detail
    assert read(None, [*HEADERS, ("ce_type", b"org.tick")]).event.TYPE == "tick"
    assert read(None, []) is None


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        (b"Euro%20%E2%82%AC %f0%9f%98%80", "Euro \u20ac \U0001f600"),
        (b"2026-03-02T10%3A00%3A00+01%3A00", "2026-03-02T10:00:00+01:00"),
        (b"%2541", "%41"),
        (b"100%", "100%"),
        (rb'"a \"b\" %22c%22"', 'a "b" "c"'),
    ],
)
def test_http_header_values_are_unquoted_and_decoded_once(sent, meant):
    assert from_http([(b"ce-specversion", b"1.0"), (b"ce-id", sent)])["ce_id"] == meant.encode()


def test_an_overlong_encoding_is_refused():
    with pytest.raises(Refusal, match="ce-id: is not UTF-8"):
        from_http([(b"ce-specversion", b"1.0"), (b"ce-id", b"%C0%A0")])
