"""Whatever is done to a request, it is refused, or all that is kept of it is a valid event."""

import json
import math
import random
from contextlib import suppress

import pytest

from habitus.memory.traces.assembly import assemble_all
from habitus.schemas.decode import decode_event
from habitus.schemas.errors import Refusal
from habitus.schemas.policy import Policy
from habitus.service.traces import intake, lineage
from habitus.service.traces.lenient_json import parse_leniently
from habitus.service.traces.reported import Rejected, Reported
from habitus.service.traces.unpacking import CODECS, unpack
from tests.support.producers_spans import (
    PACKERS,
    SERVER,
    agent,
    as_protobuf,
    flat,
    http,
    read,
    request,
    span,
    tool,
)

ROUNDS, POLICY = 120, Policy()
ODD = [
    *(None, True, 0, -1, 1.5, 2**63, 10**30, math.nan, math.inf, "", " ", "\0", "\ud83d", "_", "."),
    *("x" * 3000, "a_" * 300, "9" * 5000, "٥٠٣", "[", "http://[", "AA==", "NAME", "1e999", "1000"),
    *([], [[]], [1, "a"], {}, {"a": {}}, {"doubleValue": "NaN"}, {"boolValue": True}),
    *({"intValue": 2**62}, {"stringValue": {"a": [1]}}, {"kvlistValue": {"values": [{}]}}),
]
CALLS = [
    tool("crm_search", http("GET", 503), fails="KeyError"),
    span("chat", {"gen_ai.request.model": "m", "ai.model.provider": "a.b", "input.value": "[1]"}),
    span("chat", {"llm.request.type": "chat", "llm.token_count.prompt": 5, "user.id": "ann"}),
    span("q", {"db.system": "pg", "db.statement": "select", "habitus.attribute.tier": 1}),
    span("r", {"rpc.system": "aws-api", "rpc.method": "a/b", "retry_attempts": 2}, fails=""),
    span("t", {"airflow.dag_id": "d", "airflow.task_instance.state": "failed"}),
    span("h", {"http.status_code": 429, "http.response.header.retry-after": ["1"]}),
]
EXPORT = request(flat(span("s", {"http.route": "/"}, agent("a", *CALLS), kind=SERVER)))
PROTOBUF = as_protobuf(EXPORT)
FACETS = {
    "parent": {"run": {"runId": "p"}, "job": {"name": "daily"}},
    "errorMessage": {"message": "status 503", "stackTrace": "KeyError: 1"},
    "airflow_mappedTask": {"mapIndex": 1},
}
EVENT = {
    "eventType": "FAIL",
    "eventTime": "2026-03-02T10:00:00Z",
    "run": {"runId": "r", "facets": FACETS},
    "job": {"namespace": "etl", "name": "load"},
}


def places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key])


def with_odd_values(document, chance, most):
    document = json.loads(json.dumps(document))
    for holder, key in chance.sample(list(places(document)), chance.randint(1, most)):
        holder[key] = chance.choice(ODD)
    return parse_leniently(json.dumps(document).encode())


def with_odd_bytes(raw, chance):
    damaged = bytearray(raw)
    for _ in range(chance.randint(1, 3)):
        damaged[chance.randrange(len(damaged))] = chance.choice([0, 255, chance.randrange(256)])
    return bytes(damaged)


def read_lineage(event):
    with suppress(Rejected):
        lineage.add_event(reported := Reported(), event)
    return reported


@pytest.mark.parametrize(
    "damaged",
    [
        lambda chance: read(with_odd_values(EXPORT, chance, 6)),
        lambda chance: read(with_odd_bytes(PROTOBUF, chance)),
        lambda chance: read_lineage(with_odd_values(EVENT, chance, 2)),
    ],
    ids=["json", "protobuf", "lineage"],
)
def test_what_is_kept_can_be_decoded_and_assembled(damaged):
    runs = 0
    for seed in range(ROUNDS):
        try:
            reported = damaged(random.Random(seed))
        except Refusal:
            continue
        turns = intake._turns(reported, "default", POLICY.max_event_bytes)
        events = [decode_event(one.raw, POLICY, time=0) for turn in turns for one in turn]
        runs += any(run for _, run in assemble_all(events))
    assert ROUNDS / 4 < runs < ROUNDS


@pytest.mark.parametrize("encoding", CODECS)
def test_each_compression_is_unpacked_up_to_the_limit_and_no_further(encoding):
    body = as_protobuf(EXPORT)
    packed, chance = bytes(PACKERS[encoding](body)), random.Random(1)
    assert unpack(packed, encoding, len(body)) == body
    for given, most, reason in (
        (packed, len(body) - 1, "too_large"),
        (packed[:-9], 9999, "malformed"),
    ):
        with pytest.raises(Refusal) as raised:
            unpack(given, encoding, most)
        assert raised.value.reason == reason
    for _ in range(100):
        with suppress(Refusal):
            assert len(unpack(with_odd_bytes(packed, chance), encoding, 9999)) <= 9999
