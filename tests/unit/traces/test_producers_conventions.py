"""The steps that are found in each producer's spans are those that ran."""

import json

import pytest

from habitus.memory.traces.assembly import assemble_all
from habitus.schemas.steps import Error
from habitus.service.traces import lineage
from habitus.service.traces.reported import Reported
from tests.support.producers_spans import (
    CLIENT,
    PRODUCER,
    SECRET,
    SERVER,
    START,
    agent,
    http,
    run_of,
    span,
    tool,
)


def steps(run):
    """Each one's name and effect, and the code or else the status of each attempt."""
    return [
        (step.name, step.effect, *(one.error.code if one.error else one.status for one in tries))
        for step in run.steps
        if (tries := step.attempts)
    ]


def only_step(one):
    [step] = run_of(span("job", {}, one)).steps
    return step


def inferred(kind, name, attributes=None, *children, **more):
    return span(name, {"openinference.span.kind": kind, **(attributes or {})}, *children, **more)


DONE = "COMPLETED"


@pytest.mark.parametrize(
    "attributes, name, effect",
    [
        ({"db.system": "sqlite", "db.statement": f"insert {SECRET}"}, "sqlite_INSERT", "write"),
        ({"db.system.name": "pg", "db.query.text": f"/* {SECRET} */ (select"}, "pg_SELECT", "read"),
        ({"db.system": "pg", "db.statement": "with a as (select 1) update"}, "pg_WITH", "write"),
        ({"db.statement": f"{SECRET} 1"}, "db_query", "write"),
        ({"db.system": "redis", "db.statement": f"HGET {SECRET}"}, "redis_HGET", "read"),
        ({"db.system": "redis", "db.operation": "GETDEL"}, "redis_GETDEL", "write"),
        ({"db.system": "mongo", "db.operation": "findAndModify"}, "mongo_findAndModify", "write"),
        ({"db.system": "es", "db.operation": "search", "http.method": "POST"}, "es_search", "read"),
        ({"rpc.service": "S3", "rpc.method": "GetObject"}, "S3_GetObject", "read"),
        ({"rpc.service": "SQS", "rpc.method": "SendMessage"}, "SQS_SendMessage", "write"),
        ({"rpc.system.name": "grpc", "rpc.method": "a.Pay/Charge"}, "a.Pay_Charge", "write"),
        ({"messaging.system": "kafka"}, "kafka_send", "write"),
        ({"http.method": "PUT", "http.url": f"http://u:{SECRET}@a:81/"}, "a_PUT", "idempotent"),
        ({"http.request.method": "GET", "url.template": "/{id}"}, "http_GET /{id}", "read"),
        ({"gen_ai.request.model": "m", "gen_ai.system": "aws.bedrock"}, "aws.bedrock_chat", "read"),
        ({"llm.request.type": "embedding", "llm.system": "Cohere"}, "cohere_embeddings", "read"),
        ({"db.statement": f"select {SECRET}", "habitus.effect": "Write"}, "db_SELECT", "write"),
        ({}, "fetch", None),
    ],
)
def test_a_call_is_named_by_its_attributes(attributes, name, effect):
    for kind in (CLIENT, PRODUCER):
        step = only_step(span(f"fetch https://a.test/{SECRET}", attributes, kind=kind))
        assert (step.name, step.effect) == (name, effect)


AWS = {"rpc.system": "aws-api", "http.status_code": 400}
RETRY_AFTER = {"http.response.status_code": 503, "http.response.header.retry-after": ["2"]}


@pytest.mark.parametrize(
    "attributes, exception, error",
    [
        (RETRY_AFTER, "", Error(code="503", retry_after_ms=2000)),
        (AWS | {"retry_attempts": 4}, "botocore.ThrottlingException", Error(code="429", tries=5)),
        (AWS, "botocore.errorfactory.NoSuchKey", Error(code="NoSuchKey")),
        ({"rpc.grpc.status_code": 8}, "", Error(code="429", not_started=False)),
        ({"rpc.response.status_code": "UNAVAILABLE"}, "", Error(code="503", not_started=False)),
        ({"error.type": "insufficient_quota"}, "", Error(code="429", permanent=True)),
        ({"error.type": "_OTHER"}, "Net::ReadTimeout", Error(code="TIMEOUT")),
        ({"error.type": "ECONNREFUSED"}, "", Error(code="CONNECTION", not_started=True)),
        ({}, "httpx.ConnectError", Error(code="CONNECTION", not_started=True)),
        ({}, "kafka.DisconnectException", Error(code="CONNECTION")),
        ({}, "bank.PaymentRefused", Error(code="PaymentRefused")),
        ({}, "<class 'openai.RateLimitError'>", Error(code="429")),
        ({"error.type": "*github.com/a/b.Broken"}, "", Error(code="Broken")),
        ({"error.type": f"no card {SECRET}"}, "", Error()),
        ({"error.type": f"https://a.test/{SECRET}"}, "", Error()),
    ],
)
def test_a_failure_has_the_error_that_the_client_would_give(attributes, exception, error):
    assert only_step(span("call", attributes, fails=exception)).attempts[0].error == error


REFUSED = http("POST", fails="ECONNREFUSED")


@pytest.mark.parametrize(
    "inside, own, is_turned_away",
    [
        ([http("POST", 429)], "Failed", True),
        ([http("GET"), REFUSED], "Failed", True),
        ([REFUSED, REFUSED], "Failed", True),
        ([http("POST"), http("POST", 429)], "Failed", False),
        ([http("POST", 500), REFUSED], "Failed", False),
        ([http("POST"), http("GET", 429)], "Failed", False),
        ([http("POST")], "httpx.ConnectError", False),
        ([tool("mail_send", http("POST")), http("GET", 429)], "Failed", False),
        ([agent("a", tool("b", http("POST", 429), fails=""))], "RateLimitError", False),
    ],
)
def test_a_write_was_turned_away_only_if_all_of_it_was(inside, own, is_turned_away):
    step = run_of(agent("support", tool("pay_charge", *inside, fails=own))).steps[0]
    assert (step.effect, step.attempts[0].error.turned_away) == ("write", is_turned_away)


def test_only_the_repeats_of_its_last_request_are_a_calls_tries():
    paged = tool("crm_list", http("GET"), http("GET"), *[http("GET", 503)] * 2, fails="")
    assert only_step(paged).attempts[0].error == Error(code="503", tries=2)


def test_a_servers_steps_are_its_calls_and_its_own_spans():
    served = {"http.method": "POST", "http.route": "/orders/{id}", "http.target": f"/{SECRET}"}
    handler = span(
        "request handler",
        {"express.type": "request_handler"},
        span("validate"),
        span("price", {}, http("GET", 503), http("GET")),
        *(http("POST", 500, "/a"), http("POST", 503, "/b"), http("POST", 200, "/b")),
        span("chat", {"gen_ai.operation.name": "chat"}, http("POST")),
    )
    sent = span("POST http send", {"asgi.event.type": "http.response.body"})
    run = run_of(span("POST", served | {"http.status_code": 404}, handler, sent, kind=SERVER))
    assert (run.workflow, run.user_id, run.status) == ("shop POST /orders/{id}", "shop", DONE)
    assert steps(run) == [
        ("validate", None, DONE),
        ("api.test_GET", "read", "503", DONE),
        ("api.test_POST", "write", "500"),
        ("api.test_POST", "write", "503", DONE),
        ("model_chat", "read", DONE),
    ]


def test_openllmetry_has_requests_beside_their_model_and_ids_among_arguments():
    def task(*children):
        return span(SECRET, {"gen_ai.operation.name": "execute_task"}, *children)

    def search(number, **more):
        arguments = json.dumps({"input_str": SECRET, "metadata": {"langgraph_step": number}})
        return task(tool("crm_search", arguments=arguments, **more))

    chat = {"gen_ai.operation.name": "chat", "traceloop.association.properties.user_id": "ann"}
    slow = span("chat", chat, fails="APIError", endTimeUnixNano=str(START + 8 * 10**6))
    asked = task(slow, http("POST", 429), http("POST", 500))
    run = run_of(agent("support", asked, search(1, fails="KeyError"), task(), search(2)))
    assert (run.workflow, run.user_id) == ("support", "ann")
    assert steps(run) == [("model_chat", "read", "500"), ("crm_search", None, "KeyError", DONE)]


def test_openinference_names_a_graph_by_its_root_and_a_status_in_a_message():
    failed = inferred("TOOL", "crm_search", fails="HTTPError", message=f"503 Server Error {SECRET}")
    run = run_of(inferred("CHAIN", "support", {}, inferred("CHAIN", "tools", {}, failed)))
    assert (run.workflow, run.status) == ("support", DONE)
    assert steps(run) == [("crm_search", None, "503")]


def test_a_run_of_openais_sdk_has_the_name_and_the_failure_of_its_agent():
    model = inferred("LLM", "generation", {"llm.system": "openai"}, fails="")
    own = inferred("AGENT", "support", {}, inferred("CHAIN", "turn", {}, model), fails="")
    run = run_of(inferred("AGENT", "Agent workflow", {}, inferred("CHAIN", "task", {}, own)))
    assert (run.workflow, run.status, run.steps[0].role) == ("support", "FAILED", "support")


def test_vercels_spans():
    def of(operation, more, *children, **rest):
        shared = {"ai.telemetry.functionId": "support", "ai.telemetry.metadata.userId": "ann"}
        said = {"ai.operationId": operation, "ai.model.provider": "openai.chat"}
        return span(operation, shared | said | more, *children, **rest)

    asked = {"ai.prompt.messages": SECRET, "gen_ai.usage.input_tokens": 7}
    calls = [
        of("ai.streamText.doStream", asked, http("POST", 429), fails="AI_APICallError"),
        of("ai.streamText.doStream", asked, http("POST")),
        of("ai.toolCall", {"ai.toolCall.name": "refund"}, http("POST")),
    ]
    run = run_of(of("ai.streamText", {}, *calls))
    assert (run.workflow, run.user_id, run.steps[0].attempts[1].tokens) == ("support", "ann", 7)
    assert steps(run) == [("openai_chat", "read", "429", DONE), ("refund", "write", DONE)]


@pytest.mark.parametrize(
    "prompt",
    [
        {"input.value": "__REDACTED__"},
        {"input.value": '[{"role": "system", "content": "You are a'},
        {"gen_ai.input.messages": '[{"role": "user", "parts": [{"type": "text"}]}]'},
    ],
)
def test_a_prompt_that_is_hidden_or_cut_is_like_no_other(prompt):
    assert only_step(inferred("LLM", "chat", prompt)).digest is None


def test_a_model_that_failed_before_its_prompt_was_recorded_is_tried_again():
    failed = span("chat", {"gen_ai.operation.name": "chat"}, fails="RateLimitError")
    answered = span("chat", {"gen_ai.operation.name": "chat", "gen_ai.prompt": SECRET})
    assert steps(run_of(agent("a", failed, answered, failed, tool("b"), failed, answered))) == [
        ("model_chat", "read", "429", DONE),
        ("model_chat", "read", "429", "429", DONE),
        ("b", None, DONE),
    ]


def test_what_another_service_does_is_no_part_of_the_call_to_it():
    query = span("q", {"db.system": "pg"}, fails="Deadlock")
    asked, _ = http("GET", 503)
    run = run_of(agent("a", tool("find", (asked, [span("GET", {}, query, kind=SERVER)]), fails="")))
    assert steps(run) == [("find", None, "503"), ("pg_query", "write", "Deadlock")]
    assert run.steps[0].attempts[0].error == Error(code="503")


def test_the_order_of_arguments_does_not_count():
    written = ('{"a": 1, "b": 2}', '{"b":2,"a":1}', '{"a": 2, "b": 1}')
    one, same, other = (only_step(tool("find", arguments=text)).digest for text in written)
    assert one == same != other


def test_airflows_tries_share_a_span_id():
    def task(span_id, name, index, number, state, *inside):
        said = {"airflow.dag_id": "daily", "airflow.task_id": name}
        said |= {"airflow.task_instance.map_index": index}
        said |= {"airflow.task_instance.try_number": number}
        return span(
            f"task_run.{name}",
            said | {"airflow.task_instance.state": state},
            span(f"worker.{name}", said, *inside),
            fails=None if state == "success" else "",
            spanId=span_id * 16,
        )

    tasks = [
        task("a", "load", 0, 1, "up_for_retry", http("GET", 503)),
        task("b", "load", 1, 1, "success"),
        task("a", "load", 0, 2, "failed", http("GET", 404)),
        task("c", "maybe", -1, 1, "skipped"),
    ]
    run = run_of(span("dag_run.daily", {"airflow.dag_id": "daily"}, *tasks, fails=""))
    assert (run.workflow, run.status) == ("daily", "FAILED")
    assert steps(run) == [
        ("daily.load", None, "503", "404"),
        ("daily.load", None, DONE),
        ("daily.maybe", None, DONE),
    ]


def test_the_lineage_of_mapped_tasks_and_their_errors():
    traceback = f"Traceback (most recent call last):\nKeyError: 1\n\nValueError: {SECRET}\n"
    javas = "org.apache.spark.SparkException: aborted\nCaused by: java.io.IOException: x"
    tries = [
        (0, "FAIL", {"message": f"503 Server Error: for url: {SECRET}", "stackTrace": traceback}),
        (1, "FAIL", {"message": SECRET, "stackTrace": traceback}),
        (0, "COMPLETE", None),
        (1, "FAIL", {"message": SECRET, "stackTrace": javas}),
        (2, "ABORT", None),
    ]
    reported = Reported()
    for number, (index, ending, error) in enumerate(tries):
        facets = {"parent": {"run": {"runId": "DAG"}, "job": {"name": "daily"}}}
        facets |= {"airflow": {"taskInstance": {"map_index": index}}}
        for second, kind, said in ((0, "START", facets), (1, ending, {"errorMessage": error})):
            event = {"eventType": kind, "eventTime": f"2026-03-02T10:0{number}:0{second}.123456789"}
            event |= {"run": {"runId": f"r{number}", "facets": said}}
            assert lineage.add_event(
                reported, event | {"job": {"namespace": "etl", "name": "load"}}
            )
    about_a_job = {**event, "run": None, "job": {}, "schemaURL": "spec.json#/$defs/JobEvent"}
    assert not lineage.add_event(reported, about_a_job)
    [run] = filter(None, dict(assemble_all(reported.events("default", 1 << 20))).values())
    assert (run.id, run.workflow, run.user_id, run.status) == ("dag", "daily", "etl", "FAILED")
    assert steps(run) == [
        ("load", None, "503", DONE),
        ("load", None, "ValueError", "SparkException"),
        ("load", None, "CANCELLED"),
    ]
