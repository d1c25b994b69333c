import gzip
import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import cramjam
import pytest
from google.protobuf.json_format import MessageToDict
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
from openlineage.client.facet_v2 import parent_run
from openlineage.client.transport.file import FileConfig, FileTransport
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode, set_span_in_context

from habitus.cli.main import run

LOGS = Path(__file__).parents[3] / "examples" / "logs"
SECOND, START = 10**9, 1_772_445_600 * 10**9
SECRET = "4111-1111"
RAN = [
    ("step-started", "crm_search", 1),
    ("step-failed", "crm_search", 1),
    ("step-started", "crm_search", 2),
    ("step-completed", "crm_search", 2),
    ("step-started", "mail_send", 1),
    ("step-completed", "mail_send", 1),
    ("uow-completed", "COMPLETED", None),
]


@pytest.fixture
def learn(capsys):
    def learn(*arguments, status=0):
        assert run(["learn", *map(str, arguments)]) == status
        output, learn.errors = capsys.readouterr()
        return learn.errors if status else output

    return learn


@pytest.fixture(scope="module")
def spans():
    exporter = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "desk"}), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}
    root = tracer.start_span("run", attributes=agent | {"customer": "bo"}, start_time=START)
    for at, (tool, code) in enumerate([("crm_search", "503"), ("crm_search", 0), ("mail_send", 0)]):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
        attributes["gen_ai.tool.call.arguments"] = json.dumps({"card": SECRET})
        began = START + (2 * at + 1) * SECOND
        span = tracer.start_span(
            tool, set_span_in_context(root), attributes=attributes, start_time=began
        )
        if code:
            span.set_attribute("error.type", code)
            span.set_status(StatusCode.ERROR, f"no card {SECRET}")
        span.end(began + SECOND)
    root.end(START + 9 * SECOND)
    return exporter.get_finished_spans()


def protobuf(spans):
    return encode_spans(spans).SerializeToString()


def framed(spans):
    requests = [protobuf([span]) for span in spans]
    return b"".join(len(request).to_bytes(4) + request for request in requests)


def as_json(spans, **options):
    return json.dumps(MessageToDict(encode_spans(spans), **options))


def packed(request):
    message = bytes(cramjam.zstd.compress(request))
    return len(message).to_bytes(4) + message


FORMS = {
    "protobuf": protobuf,
    "gzipped protobuf": lambda spans: gzip.compress(protobuf(spans)),
    "framed protobuf": framed,
    "zstd protobuf": lambda spans: packed(protobuf(spans)),
    "zstd json": lambda spans: packed(as_json(spans).encode()),
    "json": lambda spans: as_json(spans).encode(),
    "json after blank lines": lambda spans: b"\n\n\n" + as_json(spans).encode(),
    "utf-16": lambda spans: as_json(spans).encode("utf-16"),
    "own spelling": lambda spans: as_json(spans, preserving_proto_field_name=True).encode(),
    "wrapped": lambda spans: b'{"trace": %s}' % as_json(spans).encode(),
    "lines": lambda spans: "\r\n".join(as_json([span]) for span in spans).encode(),
    "console": lambda spans: "\n".join(span.to_json() for span in spans).encode(),
}


def saved(folder, content, name="traces"):
    (folder / name).write_bytes(content)
    return folder / name


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def what_ran(events):
    def name(step):
        return f"{step['plugin']}_{step['action']}" if "plugin" in step else step["id"]

    return [(e["type"], e.get("status") or name(e["step"]), e.get("attempt")) for e in events]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_steps_that_ran_and_none_of_their_arguments(
    learn, spans, tmp_path, form
):
    output = learn(saved(tmp_path, FORMS[form](spans)), "--emit")
    events = lines(output)
    assert what_ran(events) == RAN
    assert events[1]["error"] == {"code": "503"}
    assert {(e["uow_id"], e["user_id"], e["agent_id"], e["observed"]) for e in events} == {
        (f"{spans[0].context.trace_id:032x}", "desk", "support", True)
    }
    assert SECRET not in output


def test_a_trace_may_be_spread_over_files_in_any_order_and_twice(learn, spans, tmp_path):
    whole, shuffled = learn(saved(tmp_path, protobuf(spans)), "--emit"), [*spans, *spans]
    random.Random(1).shuffle(shuffled)
    first = saved(tmp_path, framed(shuffled[:3]), "first")
    assert learn(first, saved(tmp_path, FORMS["lines"](shuffled[3:])), "--emit") == whole


def test_options_name_attributes_and_the_workflow(learn, spans, tmp_path):
    file = saved(tmp_path, protobuf(spans))
    options = ("--actor", "customer", "--attribute", "customer", "--workflow", "w")
    checkout, *others = lines(learn(file, "--emit", *options))
    assert checkout["attributes"] == {"customer": "bo"}
    assert {(event["user_id"], event["agent_id"]) for event in others} == {("bo", "w")}
    assert "no span has the attribute 'who'" in learn(file, "--actor", "who", status=2)
    assert "--case" in learn(file, "--case", "customer", status=2)


def test_a_bad_span_is_counted_and_the_others_are_read(learn, spans, tmp_path):
    request = encode_spans(spans)
    request.resource_spans[0].scope_spans[0].spans.add(name="no ids")
    assert what_ran(lines(learn(saved(tmp_path, request.SerializeToString()), "--emit"))) == RAN
    assert "Skipped 1 event for a trace id" in learn.errors


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda spans: framed(spans)[:-5], "cut short"),
        (lambda spans: protobuf(spans)[:-5], "not an OTLP"),
        (lambda spans: b"\0\0\0\x09\x28\xb5\x2f\xfd-----", "zstd"),
        (lambda spans: b'{"resourceSpans": 5}', "must be a list"),
        (lambda spans: b'{"data": [{"traceID": "a", "spans": []}]}', "Jaeger's own format"),
        (lambda spans: b'[[{"traceId": "a", "id": "b"}]]', "Zipkin's own format"),
        (lambda spans: b"Starting\n" + FORMS["console"](spans), "line 1: not JSON"),
        (lambda spans: b"# Monday\n" + FORMS["lines"](spans), "line 1: not JSON"),
        (lambda spans: protobuf(spans[-1:]), "have no step"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(
    learn, spans, tmp_path, damage, cause
):
    assert cause in learn(saved(tmp_path, damage(spans)), status=2)


def test_only_a_last_line_that_is_still_being_written_is_passed_over(learn, spans, tmp_path):
    whole, cut = FORMS["lines"](spans), as_json(spans).encode()[:-9]
    assert what_ran(lines(learn(saved(tmp_path, whole + b"\n" + cut), "--emit"))) == RAN
    assert "its last line is cut short" in learn.errors
    for damaged in (cut, b"\n".join([whole, cut, whole])):
        assert "not JSON" in learn(saved(tmp_path, damaged), status=2)


def test_a_folder_stands_for_its_files_of_any_format(learn, spans, tmp_path):
    assert "no file to read" in learn(tmp_path, status=2)
    (tmp_path / "older").mkdir()
    saved(tmp_path, gzip.compress(protobuf(spans[:2])), "older/first.gz")
    saved(tmp_path, FORMS["lines"](spans[2:]), "second")
    saved(tmp_path, b"", "just-rotated")
    saved(tmp_path, b"\0\0\0\1Bud1", ".DS_Store")
    assert what_ran(lines(learn(tmp_path, "--emit"))) == RAN
    saved(tmp_path, (LOGS / "refunds.csv").read_bytes(), "refunds.csv")
    assert json.loads(learn(tmp_path, "--json"))["cases"] == 60 + 1


@pytest.mark.parametrize("form", ["lines", "a list", "a file each"])
def test_the_lineage_clients_own_files_give_a_uow_for_the_parent(learn, tmp_path, form):
    file = tmp_path / "lineage"
    config = FileConfig(str(file), append=form != "a file each")
    client = OpenLineageClient(transport=FileTransport(config))
    ids = [f"0195565e-1c00-7000-8000-00000000000{number}" for number in range(4)]
    parent = parent_run.ParentRunFacet(parent_run.Run(ids[0]), parent_run.Job("etl", "daily"))
    story = [(0, "daily", "START"), (1, "crm_search", "START"), (1, "crm_search", "FAIL")]
    story += [(2, "crm_search", "START"), (2, "crm_search", "COMPLETE")]
    story += [(3, "mail_send", "START"), (3, "mail_send", "COMPLETE"), (0, "daily", "COMPLETE")]
    for second, (number, job, state) in reversed(list(enumerate(story))):
        facets = {"parent": parent} if number and state == "START" else {}
        event = RunEvent(
            eventType=RunState[state],
            eventTime=f"2026-03-02T10:00:0{second}+00:00",
            run=Run(ids[number], facets),
            job=Job("etl", job),
            producer="https://example.com/test",
        )
        client.emit(event)
    if form == "a list":
        file.write_text(json.dumps(lines(file.read_text("utf-8")), indent=2), "utf-8")
    events = lines(learn(tmp_path if form == "a file each" else file, "--emit"))
    assert what_ran(events) == RAN
    assert {(e["uow_id"], e["user_id"], e["agent_id"]) for e in events} == {
        (ids[0], "etl", "daily")
    }


def test_the_example_shows_what_each_kind_of_rule_would_have_spared(learn):
    report = learn(LOGS / "support-agent.otlp.jsonl")
    assert "36 runs: 25 completed, 11 failed." in report
    for kind in ("Protection", "Retries", "Caching"):
        assert f"{kind} would have spared" in report


@pytest.mark.parametrize("log", ["refunds.csv", "support-agent.otlp.jsonl"])
def test_a_log_that_is_published_teaches_and_gets_no_command(learn, tmp_path, log, monkeypatch):
    monkeypatch.setenv("HABITUS_DATABASE", str(tmp_path / "habitus.db"))
    assert json.loads(learn(LOGS / log, "--publish", "--json"))["promoted"]
    with closing(sqlite3.connect(tmp_path / "habitus.db")) as file:
        topics = {topic for (topic,) in file.execute("SELECT DISTINCT topic FROM log")}
    assert any("memory" in topic for topic in topics)
    assert not any("command" in topic or "request" in topic for topic in topics)


def test_publishing_says_that_a_trace_teaches_its_own_workflow(learn, spans, tmp_path):
    file = saved(tmp_path, protobuf(spans))
    learn(file, "--attribute", "customer", "--database", tmp_path / "habitus.db")
    assert "checkouts with a trace's workflow as their agent_id" in learn.errors
