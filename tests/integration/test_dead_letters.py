import orjson
import pytest

from habitus.engine.outbox import Send, pack
from habitus.engine.publishing import Outgoing
from habitus.service import resending

LETTERS = "/v1/dead-letters"


def listed(live, **filters):
    response = live.http.get(LETTERS, params=filters)
    assert response.status_code == 200, response.text
    return response.json()["items"]


def resent(live, letter, **body):
    response = live.http.post(f"{LETTERS}/{letter['id']}/resend", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def early_answer(live, request_id, **fields):
    answer = {"request_id": request_id, "choice": "continue", **fields}
    return live.send("decision-made", refusable=True, **answer).refusal


def test_filters(live):
    early = early_answer(live, "q")["id"]
    bad = live.send("step_started", user_id="bo", refusable=True).refusal["id"]
    for filters, expected in [
        ({"reason": "unknown_request"}, [early]),
        ({"user_id": "bo"}, [bad]),
        ({"event_type": "StepStarted"}, [bad]),
        ({"text": "FIELD REQUIRED", "since": "1h"}, [bad]),
        ({"since": "2999-01-01"}, []),
        ({"limit": 1}, [bad]),
        ({}, [bad, early]),
    ]:
        assert [letter["id"] for letter in listed(live, **filters)] == expected, filters
    for filters in ({"reason": "x"}, {"event_type": "x"}, {"since": "x"}):
        assert next(iter(filters)) in live.http.get(LETTERS, params=filters).json()["detail"]


def test_a_letter_is_found_behind_a_flood_of_another_tenants(live):
    letter = early_answer(live, "q")
    with live.deployment.as_new_tenant() as noisy:
        flood = [{"id": str(n), "user_id": "ada", "type": "nonsense"} for n in range(700)]
        assert noisy.http.post("/v1/events?wait=true", json=flood).is_success
        assert len(listed(noisy, limit=1000)) == 700
        assert noisy.http.get(f"{LETTERS}/{letter['id']}").status_code == 404
        assert noisy.http.post(f"{LETTERS}/{letter['id']}/resend").status_code == 404
    assert [one["id"] for one in listed(live)] == [letter["id"]]


def test_an_event_is_applied_once_however_often_it_is_sent(live):
    letter = early_answer(live, "q")
    again = resent(live, letter)
    assert (again["outcome"], again["reason"]) == ("refused", "unknown_request")
    live.empty(id="q")
    results = live.http.post(f"{LETTERS}/resend", json={"matching": {}}).json()["items"]
    assert [result["outcome"] for result in results] == ["applied", "repeat"]
    (command,) = [o for o in results[0]["outputs"] if o["type"] == "rule-command"]
    assert (command["event_id"], command["verdict"]) == ("q", "proceed")
    assert resent(live, letter)["outcome"] == "repeat"
    assert [one["applied"] for one in listed(live)] == [True, True]
    trail = live.http.get("/v1/audit", params={"action": "dead-letter-resent"}).json()["items"]
    assert len(trail) == 3


def test_an_event_too_long_for_its_letter_is_sent_whole_from_kafka(live):
    letter = early_answer(live, "q", padding="x" * 950_000)
    assert letter["truncated"] and len(listed(live)[0]["original"]) == 4000
    whole = live.http.get(f"{LETTERS}/{letter['id']}").json()
    assert len(orjson.loads(whole["original"])["padding"]) == 950_000
    live.empty(id="q")
    assert resent(live, letter)["outcome"] == "applied"


def test_a_correction_stays_in_its_tenant(live):
    refused = live.send("step-started", uow_id="u", refusable=True)
    mended = {k: v for k, v in refused.event.items() if k != "tenant"} | {"step": {"id": "a"}}
    assert resent(live, refused.refusal)["outcome"] == "refused"
    assert "tenant" in resent(live, refused.refusal, event={**mended, "tenant": "x"})["detail"]
    assert len(listed(live)) == 1
    (command,) = resent(live, refused.refusal, event=mended)["outputs"]
    assert (command["tenant"], command["verdict"]) == (live.tenant, "proceed")


def test_an_event_keeps_what_its_topic_its_headers_and_the_broker_said_of_it(live):
    fields = {"tenant": live.tenant, "user_id": "ada", "request_id": "q", "choice": "continue"}
    headers = {"ce_specversion": b"1.0", "ce_id": b"cloud"}
    sent = Outgoing(orjson.dumps(fields), "ada", "decision-made", headers)
    (outcome,) = live.deployment.connected(lambda session: session.backend.publisher.apply([sent]))
    (letter,) = outcome.outputs
    live.empty(id="q")
    outputs = resent(live, letter)["outputs"]
    assert {(output["caused_by"], output["time"]) for output in outputs} == {
        ("cloud", letter["time"])
    }


@pytest.mark.parametrize(
    ("change", "outcome"),
    [({}, "applied"), ({"truncated": True}, "lost"), ({"source": {"row": []}}, "not_an_event")],
)
def test_a_letter_whose_record_has_gone(live, monkeypatch, change, outcome):
    letter = early_answer(live, "q") | change
    live.empty(id="q")

    async def nothing(*_):
        return {}

    async def the_same(*_):
        return [letter]

    monkeypatch.setattr("habitus.streams.reader.KafkaReader.read_positions", nothing)
    monkeypatch.setattr(resending, "with_ids", the_same)
    (result,) = live.deployment.connected(lambda s: resending.resend(s, [letter]), live.tenant)
    assert result.outcome == outcome


@pytest.mark.parametrize("body", [{}, {"ids": ["a"], "matching": {}}, {"matching": {"usr": "bo"}}])
def test_an_unclear_selection_sends_nothing(live, body):
    assert live.http.post(f"{LETTERS}/resend", json=body).status_code == 422


def test_the_commands(live, tmp_path, command):
    def run(*arguments, **options):
        arguments = "dead-letters", *map(str, arguments), f"--tenant={live.tenant}"
        return command(live.deployment, *arguments, **options).out

    letter = live.send("step-started", uow_id="u", refusable=True).refusal
    assert letter["id"] in run("list", "--type", "step-started")
    assert "step: Field required" in run("resend", "--all", status=1)
    event = orjson.loads(run("show", letter["id"], "--original"))
    (tmp_path / "event").write_bytes(orjson.dumps({**event, "step": {"id": "a"}}))
    done = run("resend", letter["id"], "--body", tmp_path / "event", "--json")
    assert [result["outcome"] for result in orjson.loads(done)] == ["applied"]


def test_parked_outputs_are_listed_for_their_own_tenant(live):
    for tenant in (live.tenant, "another"):
        output = {"tenant": tenant, "type": "memory-view", "user_id": "bo", "caused_by": "e1"}
        item = pack(Send("replies", "bo", orjson.dumps(output)))
        live.deployment.sql("INSERT INTO parked (topic, error, item) VALUES ('r', 'Big', $1)", item)
    (found,) = live.http.get("/v1/parked").json()["items"]
    assert (found["type"], found["caused_by"], found["error"]) == ("memory-view", "e1", "Big")
    live.deployment.sql("DELETE FROM parked WHERE error = 'Big'")
