"""The official clients, and requests that are at fault, against a server that asks for keys."""

import gzip
import json
import math
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise

import pytest
from google.protobuf.json_format import Parse
from google.rpc.status_pb2 import Status
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
from openlineage.client.facet_v2 import error_message_run, parent_run, sql_job
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind

from habitus.schemas.clock import wall_clock
from habitus.schemas.times import DAY, format_time
from habitus.service.access.limits import Override, set_override
from tests.support.embedded import FileDeployment
from tests.support.keys import caller, make_key
from tests.support.producers_spans import (
    PACKERS,
    SECRET,
    agent,
    as_protobuf,
    field,
    flat,
    request,
    span,
    tool,
)

PROTOBUF, JSON = "application/x-protobuf", "application/json"
TRACES, LINEAGE, BATCH = "/v1/traces", "/api/v1/lineage", "/api/v1/lineage/batch"
LIMITS = {"small": Override(request_bytes=50_000), "slow": Override(rate=0.001, burst=5)}
EVENT = {
    "eventType": "START",
    "eventTime": "2026-03-02T10:00:00Z",
    "run": {"runId": "0195565e-1c00-7000-8000-000000000001"},
    "job": {"namespace": "etl", "name": "load"},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    async def limit(session):
        for tenant, override in LIMITS.items():
            await set_override(session.backend.store.database, tenant, override)

    with FileDeployment(tmp_path_factory.mktemp("traces")) as deployment:
        make_key(deployment, "default", "admin")
        deployment.connected(limit)
        process = deployment.start_api()
        yield deployment
    assert "Traceback" not in process.log.read_text()


def engine_of(server, tenant=None):
    tenant = tenant or uuid.uuid4().hex
    http = caller(server.api_url, key := make_key(server, tenant, "engine"))
    http.key, http.tenant = key, tenant
    return http


@pytest.fixture
def engine(server):
    with engine_of(server) as http:
        yield http


def post(http, body, path=TRACES, encoding=""):
    """Bytes go as protobuf, and anything else as JSON."""
    media_type = PROTOBUF if isinstance(body, bytes) else JSON
    raw = body if isinstance(body, bytes) else as_text(body).encode(errors="surrogateescape")
    packed = bytes(PACKERS[encoding](raw)) if encoding else raw
    headers = {"Content-Type": media_type, "Content-Encoding": encoding}
    return http.post(path, content=packed, headers=headers)


def as_text(body):
    return body if isinstance(body, str) else json.dumps(body)


def answer(response, kind):
    """It must be that message of OTLP's, in the encoding of the request."""
    assert response.headers["content-type"] == response.request.headers["content-type"]
    assert SECRET.encode() not in response.content
    if response.headers["content-type"] == PROTOBUF:
        return kind.FromString(response.content)
    return Parse(response.text, kind())


def refusal(response):
    is_otlp = response.request.url.path == TRACES
    cause = answer(response, Status).message if is_otlp else response.json()["detail"]
    return f"{response.status_code} {cause}"


def found(http):
    """Each UOW's workflow, user and status, and its steps."""
    told = ("name", "effect", "attempts", "errors", "status")
    return [
        (one["agent_id"], one["user_id"], one["status"], steps)
        for one in http.get(TRACES).json()["items"]
        if (steps := [tuple(map(step.get, told)) for step in one["steps"]])
    ]


def learned(server, http, workflow):
    """The hand-overs in its guidance, once its traces have settled."""
    for days in (1, 2):
        time = format_time(wall_clock() + days * DAY)
        server.apply([{"type": "tick", "id": f"t{days}", "tenant": http.tenant, "time": time}])
    assert SECRET.encode() not in server.stored_bytes() + server.processes[0].log.read_bytes()
    hand_overs = http.get("/v1/guidance", params={"agent_id": workflow}).json()["process_map"]
    return {(one["source"], one["target"]): one["runs"] for one in hand_overs["hand_overs"]}


@pytest.mark.parametrize("compression", ["none", "gzip", "deflate"])
def test_the_official_exporter_needs_an_address_and_a_key(server, engine, monkeypatch, compression):
    for name, value in {
        "ENDPOINT": server.api_url + TRACES,
        "HEADERS": f"Authorization=Bearer%20{engine.key}",
        "COMPRESSION": compression,
    }.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_TRACES_{name}", value)
    provider = TracerProvider(resource=Resource({"service.name": "shop", "command": SECRET}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_export_batch_size=3))
    tracer = provider.get_tracer("test")

    def work(operation, **said):
        attributes = {f"gen_ai.{name.replace('_', '.')}": value for name, value in said.items()}
        attributes |= {"gen_ai.operation.name": operation, "user.id": "ann"}
        return tracer.start_as_current_span(operation, attributes=attributes)

    def call(attributes):
        tracer.start_span(SECRET, kind=SpanKind.CLIENT, attributes=attributes).end()

    with work("invoke_agent", agent_name="support"):
        with work("chat", provider_name="openai", prompt=SECRET) as chat:
            chat.add_event("gen_ai.choice", {"content": SECRET})
        for status in (503, 200):
            search = work("execute_tool", tool_name="crm_search", tool_call_arguments=SECRET)
            with suppress(OSError), search:
                asked = {"http.request.method": "GET", "url.full": f"http://crm/{SECRET}?{SECRET}"}
                call(asked | {"http.response.status_code": status})
                if status != 200:
                    raise OSError(SECRET)
        call({"db.system.name": "postgresql", "db.query.text": f"INSERT INTO t VALUES ({SECRET})"})
    provider.shutdown()
    steps = [
        ("openai_chat", "read", 1, [], "COMPLETED"),
        ("crm_search", None, 2, ["503"], "COMPLETED"),
        ("postgresql_INSERT", "write", 1, [], "COMPLETED"),
    ]
    assert found(engine) == [("support", "ann", "COMPLETED", steps)]
    assert SECRET.encode() not in server.stored_bytes()
    path = [None, *(step[0] for step in steps), None]
    assert learned(server, engine, "support") == dict.fromkeys(pairwise(path), 1)


@pytest.mark.parametrize("is_packed", [False, True])
def test_openlineages_client_needs_an_address_and_a_key(server, engine, monkeypatch, is_packed):
    monkeypatch.setenv("OPENLINEAGE_URL", server.api_url)
    monkeypatch.setenv("OPENLINEAGE_API_KEY", engine.key)
    client = OpenLineageClient()
    if is_packed:
        transport = {"type": "http", "url": server.api_url, "compression": "gzip"}
        transport["auth"] = {"type": "api_key", "apiKey": engine.key}
        client = OpenLineageClient(config={"transport": transport})
    dag = str(uuid.uuid4())
    parent = parent_run.ParentRunFacet(parent_run.Run(dag), parent_run.Job("etl", "daily"))
    error = error_message_run.ErrorMessageRunFacet(f"HTTP 503: {SECRET}", "python", SECRET)

    def emit(state, name, run_id, **facets):
        job = Job("etl", name, {"sql": sql_job.SQLJobFacet(f"SELECT {SECRET}")})
        now = datetime.now(UTC).isoformat()
        client.emit(RunEvent(eventType=state, eventTime=now, run=Run(run_id, facets), job=job))

    emit(RunState.START, "daily", dag)
    for name, ending in (("extract", "FAIL"), ("extract", "COMPLETE"), ("load", "FAIL")):
        emit(RunState.START, name, task := str(uuid.uuid4()), parent=parent)
        emit(RunState(ending), name, task, **({"errorMessage": error} if ending == "FAIL" else {}))
    emit(RunState.FAIL, "daily", dag)
    client.close()
    steps = [("extract", None, 2, ["503"], "COMPLETED"), ("load", None, 1, ["503"], "FAILED")]
    assert found(engine) == [("daily", "etl", "FAILED", steps)]
    path = [None, "extract", "load", None]
    assert learned(server, engine, "daily") == dict.fromkeys(pairwise(path), 1)


def export(*numbers):
    traces = (flat(agent("support", tool("crm_search")), f"{number:032x}") for number in numbers)
    return request([one for spans in traces for one in spans])


def test_only_an_engines_key_may_send_and_only_for_its_tenant(server, engine):
    with (
        caller(server.api_url) as nobody,
        caller(server.api_url, engine.key[:-4] + "0000") as wrong,
        caller(server.api_url, make_key(server, engine.tenant, "user", "ann")) as user,
        caller(server.api_url, engine.key, **{"X-Tenant": "other"}) as elsewhere,
    ):
        sent = [
            (export(1), TRACES),
            (as_protobuf(export(1)), TRACES),
            (EVENT, LINEAGE),
            ([], BATCH),
        ]
        for http, status in ((nobody, "401"), (wrong, "401"), (user, "403"), (elsewhere, "403")):
            assert {refusal(post(http, *one))[:3] for one in sent} == {status}
        assert found(engine) == []
        assert post(engine, export(1)).json() == {}
        assert user.get(TRACES).status_code == 403
    with engine_of(server) as other:
        assert (len(found(engine)), found(other)) == (1, [])
        assert other.get(f"{TRACES}/{1:032x}").status_code == 404


def test_each_trace_counts_toward_the_rate(server):
    with engine_of(server, "slow") as http:
        assert refusal(post(http, export(*range(1, 7)))).startswith("413 a list of this tenant's")
        assert post(http, export(1, 2, 3)).status_code == 200
        response = post(http, as_protobuf(export(4, 5, 6)))
        assert refusal(response).startswith("429 this tenant may send")
        assert int(response.headers["retry-after"]) > 0
        assert len(found(http)) == 3


def in_a_scope(spans):
    return field(1, field(2, spans))


def test_a_request_that_is_malformed_or_too_large_gets_the_protocols_error(server, engine):
    nested = field(9, field(2, field(5, b"\n\0" * 400_000)))
    labels = {f"habitus.attribute.{n}".ljust(250, "x"): "y" * 99 for n in range(32)}
    for body, path, expected in [
        (SECRET.encode(), TRACES, "400 not an OTLP"),
        (as_protobuf(export(1))[:-3], TRACES, "400 not an OTLP"),
        (f'{{"resourceSpans": [{SECRET}', TRACES, "400 not JSON"),
        ({"resourceMetrics": []}, TRACES, "400 resourceSpans: required"),
        ({"resourceSpans": [{"scopeSpans": SECRET}]}, TRACES, "400 scopeSpans: must be a list"),
        (in_a_scope(b"\x12\0" * 50_001), TRACES, "413 a request may have 50,000 spans"),
        (request([{}] * 50_001), TRACES, "413 a request may have 50,000 spans"),
        (b"\n\0" * 100_001, TRACES, "413 a request may have 50,000 spans"),
        (in_a_scope(field(2, nested * 3)), TRACES, "413 a request may have 1,000,000 values"),
        (request(flat(tool("a")) * 3200, **labels), TRACES, "413 the names in a request"),
        (f"[{'0,' * 1_000_001}0]", TRACES, "413 a request may have 1,000,000 values"),
        ("[" * 5000, TRACES, "413 the JSON is nested too deeply"),
        ("[" * 5000, LINEAGE, "413 the JSON is nested too deeply"),
        ("", LINEAGE, "400 not JSON"),
        ([EVENT], LINEAGE, "400 one event goes to"),
        (EVENT | {"eventTime": SECRET}, LINEAGE, "400 eventTime: required"),
        (EVENT | {"run": {}}, LINEAGE, "400 run.runId: required"),
        ([{}] * 50_001, BATCH, "413 a request may have 50,000 events"),
    ]:
        assert refusal(post(engine, body, path)).startswith(expected)
    assert found(engine) == []
    for empty in (b"", {}, {"resourceSpans": []}):
        assert not answer(post(engine, empty), ExportTraceServiceResponse).ListFields()


def test_a_body_is_unpacked_no_further_than_the_tenants_limit(server):
    with engine_of(server, "small") as http:

        def sent(body, encoding, media_type=PROTOBUF):
            headers = {"Content-Type": media_type, "Content-Encoding": encoding}
            return http.post(TRACES, content=body, headers=headers)

        for number, encoding in enumerate(PACKERS, 1):
            assert post(http, export(number), TRACES, encoding).status_code == 200
            for path in (TRACES, LINEAGE, BATCH):
                bomb = post(http, " " * 500_000, path, encoding)
                assert refusal(bomb) == "413 a request may unpack to 50000 bytes"
            assert refusal(sent(b"\x05not packed", encoding)).startswith("400 the body is not")
        assert len(found(http)) == len(PACKERS)
        assert refusal(post(http, bytes(50_001))) == "413 a request may have 50000 bytes"
        assert refusal(sent(iter([bytes(30_000)] * 2), "")).startswith("413 a request may have")
        assert refusal(sent(gzip.compress(b"") * 1001, "gzip")).startswith("413 gzip data may")
        assert refusal(sent(b"", "br")).startswith("415 Content-Encoding: must be one of gzip")
        assert sent(b"", "", "text/plain").status_code == 415


def test_good_spans_beside_bad_ones_are_kept(engine):
    [good] = flat(tool("crm_search"))

    def holding(value):
        return {"attributes": [{"key": "user.id", "value": value}, *good["attributes"]]}

    deep = json.loads('{"arrayValue":{"values":[' * 250 + "]}}" * 250)
    bad = [
        *({"traceId": "0" * 32}, {"spanId": SECRET}, {"parentSpanId": good["spanId"]}),
        *({"startTimeUnixNano": math.nan}, {"endTimeUnixNano": 10**40}, {"kind": [1]}),
        *({"name": 5}, {"status": "ERROR"}, {"attributes": {"a": 1}}, holding({"intValue": "x"})),
    ]
    odd = [
        *(holding({"doubleValue": math.nan}), holding({"stringValue": "a\0\ud83d"}), holding(deep)),
        *(holding({"newValue": 1, "intValue": 7}), {"name": "BROKEN", "newField": 1}),
    ]
    kept = [good | one | {"traceId": f"{number:032X}"} for number, one in enumerate(odd, 1)]
    document = request([None, *(good | one for one in bad), *kept])
    document["resourceSpans"] += [{"resource": 5, "scopeSpans": [{"spans": [good]}]}]
    response = post(engine, json.dumps(document).replace("BROKEN", "\udcff"))
    assert answer(response, ExportTraceServiceResponse).partial_success.rejected_spans == 12
    assert [one[1] for one in found(engine)] == ["shop", "a\ufffd\ufffd", "shop", "7", "shop"]

    picture = span("tool", {"gen_ai.tool.name": "look", "input.value": "x" * (5 << 20)})
    body = as_protobuf(request(flat(picture)))
    body += in_a_scope(field(2, b"\xff") + field(2, field(5, b"\xff")) + field(2, b""))
    body += field(1, field(1, field(1, b"\xff")) + field(2, field(2, b"")))
    partly = answer(post(engine, body), ExportTraceServiceResponse).partial_success
    assert partly.rejected_spans == 4
    assert "2 for a span that is not protobuf" in partly.error_message
    assert found(engine)[-1][3] == [("look", None, 1, [], "COMPLETED")]


def test_a_batch_of_lineage_names_its_bad_events(engine):
    about_a_dataset = {"eventTime": EVENT["eventTime"], "dataset": {"name": "t"}}
    events = [5, EVENT | {"size": math.nan}, EVENT | {"eventType": SECRET}, about_a_dataset]
    response = post(engine, events, BATCH)
    assert SECRET not in response.text
    told = response.json()
    assert (response.status_code, told["status"]) == (200, "partial_success")
    counts = {"received": 4, "successful": 2, "failed": 2, "retriable": 0, "non_retriable": 2}
    assert told["summary"] == counts
    assert [(one["index"], one["retriable"]) for one in told["failed_events"]] == [
        (0, False),
        (2, False),
    ]
    assert found(engine) == [("load", "etl", None, [("load", None, 1, [], None)])]
    assert post(engine, [EVENT], BATCH).json()["status"] == "success"
