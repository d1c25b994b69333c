"""The routes that engines call."""

import socket
from urllib.parse import quote

import httpx
import redis

from habitus.schemas.ids import derive
from tests.support.deployment import eventually
from tests.support.story import Events
from tests.support.workload import by_id

SKIP = ("skip", "conditional_skip", {"step_pattern": "a"}, "skip")


def decide(http, caused):
    response = http.post("/v1/decide", json=caused.event)
    assert response.status_code == 200, response.text
    return response.json()


def test_a_list_is_accepted_and_its_bad_events_are_named(live):
    good = {"id": 1, "type": "step-started", "user_id": "ada", "uow_id": "u", "step": {"id": "a"}}
    response = live.http.post("/v1/events", json=[good, {**good, "id": 2, "step": {}}])
    assert response.status_code == 202
    refused = {"index": 1, "reason": "invalid_event", "detail": "step.id: Field required"}
    assert response.json() == {"accepted": 1, "refused": [refused]}
    assert live.http.post("/v1/events?wait=true", json=good).json() == {"outputs": []}


def test_a_binary_cloud_event_is_an_event(live):
    headers = {"ce-specversion": "1.0", "ce-id": "c1", "ce-type": "org.example.step-failed"}
    body = {"user_id": "ada", "uow_id": "u", "step": {"id": "a"}, "error": {}}
    (command,) = live.http.post("/v1/events?wait=true", json=body, headers=headers).json()[
        "outputs"
    ]
    assert (command["event_id"], command["tenant"], command["verdict"]) == (
        "c1",
        live.tenant,
        "fail",
    )


def test_cloud_events_over_http_follow_their_binding(live):
    def post(body, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return live.http.post("/v1/events?wait=true", json=body, headers=headers)

    def answered(body, **headers):
        return [(c["event_id"], c["time"]) for c in post(body, **headers).json()["outputs"]]

    data, time = {"user_id": "ada", "uow_id": "u", "step": {"id": "a"}}, "2026-03-02T10:00:00.000Z"
    binary = {"ce_specversion": "1.0", "ce_type": "org.step-started", "ce_time": quote(time)}
    assert answered(data, **binary, ce_id="%E2%82%AC%201") == [("\u20ac 1", time)]
    assert answered(data, **binary, ce_id="%E2%82%AC 1", ce_source="/another") == []
    assert post(data, **binary, ce_id="%C0%A0").status_code == 400
    assert post([data, data], **binary, ce_id="list").status_code == 422
    of_two_users = [data, data | {"user_id": "bo"}]
    assert answered(of_two_users, **binary, ce_id="list") == [("list", time)] * 2
    assert "user_id" in post(None, **binary, ce_id="no-data").json()["outputs"][0]["detail"]

    cloud = {"specversion": "1.0", "type": "org.step-started", "time": time, "data": data}
    also = {**binary, "ce_id": "s", "content_type": "application/cloudevents+json; charset=UTF-8"}
    assert answered(cloud | {"id": "s"}, **also) == [("s", time)]
    also["content_type"] = "application/cloudevents-batch+json"
    assert answered([cloud | {"id": n} for n in "tu"], **also) == [("t", time), ("u", time)]


def test_errors_are_problem_documents(live):
    event = Events(live.tenant).end("u").event
    for response, status, cause in [
        (live.http.post("/v1/events", content=b"{"), 400, "not JSON"),
        (live.http.post("/v1/events", json={"type": "step-started"}), 422, "user_id"),
        (live.http.post("/v1/events", json={**event, "tenant": "other"}), 422, "X-Tenant"),
        (live.http.post("/v1/events?wait=perhaps", json=event), 422, "wait"),
        (live.http.post("/v1/decide", json=event), 422, "only step events"),
        (live.http.post("/v1/decide", json={**event, "data": "x" * 2**20}), 413, "limit"),
        (live.http.get("/v1/nothing"), 404, "Not Found"),
        (live.http.get("/openapi.json", headers={"Host": "rebound.example"}), 403, "Host"),
        (live.http.post("/v1/events", json=event, headers={"Origin": "null"}), 403, "Origin"),
    ]:
        assert response.headers["content-type"] == "application/problem+json"
        assert response.status_code == response.json()["status"] == status
        assert cause in response.json()["detail"]


def test_an_id_always_gets_its_first_command_and_is_recorded_once(live):
    story = Events(live.tenant)
    story.events = live.events
    asked, plain = story.empty(), story.started("a")
    first = [decide(live.http, asked), decide(live.http, plain)]
    assert [command["verdict"] for command in first] == ["ask", "proceed"]
    live.answer(asked, "stop")
    live.rule(*SKIP)
    assert [decide(live.http, asked), decide(live.http, plain)] == first
    assert decide(live.http, story.started("a"))["verdict"] == "skip"
    published = [c for c in live.deployment.outputs("rule-commands") if c["tenant"] == live.tenant]
    assert published[:2] == first


def test_an_event_that_came_another_way_keeps_its_command(live):
    first = live.started("a")
    live.rule(*SKIP)
    assert decide(live.http, first) == first.command


def test_a_bad_cloud_event_does_not_spoil_its_list(live):
    good = Events(live.tenant).started("a").event
    response = live.http.post("/v1/events", json=[{"specversion": "1.0", "data": [1]}, good])
    assert (response.status_code, response.json()["accepted"]) == (202, 1)


def test_the_mirror_answers_with_no_worker_and_the_stream_adopts_its_answer(deployment):
    deployment.start_api()
    worker, story = deployment.start_worker(), Events()
    deployment.command("publish", "-", "--wait", input=[story.rule(*SKIP).event])
    worker.terminate()
    worker.wait()
    cache = redis.Redis.from_url(deployment.settings.redis_url)
    own = f"habitus:{deployment.sql('SELECT id::text FROM installation')[0][0][:8]}:*"
    key = own.replace("*", derive("rule", "default", "ada", ""))
    assert b"conditional_skip" in cache.hget(key, "rows")

    deployment.command("publish", "-", input=[story.send("rule-deleted", rule_id="skip").event])
    with httpx.Client(base_url=deployment.api_url, timeout=60) as http:
        served = [decide(http, story.started("a"))]
        cache.delete(*cache.keys(own))
        served.append(decide(http, story.started("a")))
        assert [command["verdict"] for command in served] == ["skip", "skip"]
        assert cache.exists(key)

        deployment.start_worker()
        eventually(lambda: len(deployment.outputs("rule-commands")) == 2)
        assert by_id(deployment.outputs("rule-commands")) == by_id(served)
        assert decide(http, story.started("a"))["verdict"] == "proceed"


def test_without_redis_every_answer_takes_the_stream(deployment):
    with socket.socket() as closed:  # bound and never listening, so it refuses
        closed.bind(("127.0.0.1", 0))
        away = {"HABITUS_REDIS_URL": f"redis://127.0.0.1:{closed.getsockname()[1]}"}
        deployment.start_api(**away)
        deployment.start_worker(**away)
        with deployment.as_new_tenant() as live:
            live.rule(*SKIP)
            step = Events(live.tenant).started("a", id="s")
            assert decide(live.http, step)["verdict"] == "skip"
            assert live.http.get("/readyz").json()["status"] == "degraded"
    assert deployment.sql("SELECT sink FROM outbox WHERE sink = 'redis'") == [("redis",)]
