"""Recall and the nightly routes, through the API, Kafka and a worker."""

import pytest

from tests.support.recall_story import made_up_words

JOBS = ("digest", "compress", "evolve-playbook")
PLAYBOOK = "/v1/users/ada/playbook"


def say(live, text, **fields):
    return live.send("conversation-turn", conversation_id="c", role="user", text=text, **fields).id


def post(live, path, body=None):
    response = live.http.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def recall(live, query, **fields):
    return post(live, "/v1/recall", {"user_id": "ada", "query": query, **fields})


def test_the_jobs_answer_in_their_shapes_with_and_without_a_body(live):
    say(live, "Hello! I moved to Oslo.", time="2025-01-15T10:30:00Z")
    assert post(live, "/nightly/digest/ada", {"date": "2025-01-15"}) == {
        "userId": "ada",
        "date": "2025-01-15",
        "highlights": [
            {"role": "user", "text": "Hello! I moved to Oslo.", "createdAt": "2025-01-15T10:30:00Z"}
        ],
    }
    assert post(live, "/nightly/digest/ada")["highlights"] == []

    for body in ({"olderThanDays": 30, "dryRun": True}, None):
        reply = post(live, "/nightly/compress/ada", body)
        assert reply.pop("jobId").startswith("compress_")
        assert reply == {"status": "completed", "compressedCount": 1, "retainedCount": 0}
    assert recall(live, "Oslo")["memories"][0]["text"] == "I moved to Oslo."

    forced = {"dateRange": {"start": "2025-01-01", "end": "2025-01-15"}, "force": True}
    for body, status in ((None, "completed"), ({}, "skipped"), (forced, "completed")):
        assert post(live, "/nightly/evolve-playbook/ada", body) == {
            "status": status,
            "playbookId": live.http.get(PLAYBOOK).json()["playbookId"],
            "operations": {"added": 0, "updated": 0, "removed": 0},
            "newVersion": 0,
        }


@pytest.mark.parametrize(
    ("path", "body", "fault"),
    [
        ("/nightly/digest/ada", {"date": "2025-02-30"}, "date"),
        ("/nightly/digest/ada", {"date": 20250115}, "YYYY-MM-DD"),
        ("/nightly/digest/ada", {"timezone": "Europe"}, "timezone"),
        ("/nightly/compress/ada", {"olderThanDays": -1}, "olderThanDays"),
        ("/nightly/compress/ada", {"dry_run": True}, "dry_run"),
        (
            "/nightly/evolve-playbook/ada",
            {"dateRange": {"start": "2025-01-15", "end": "2025-01-01"}},
            "start is after end",
        ),
        ("/v1/recall", {"user_id": "ada", "query": "tea", "k": 0}, "k"),
    ],
)
def test_a_bad_request_is_told_its_fault(live, path, body, fault):
    response = live.http.post(path, json=body)
    assert response.status_code == 422
    assert fault in response.json()["detail"]


def test_an_unknown_user_is_not_found_and_odd_ids_are_users_like_any_other(live):
    for job in JOBS:
        response = live.http.post(f"/nightly/{job}/nobody")
        assert (response.status_code, "nobody" in response.json()["detail"]) == (404, True)
    said = say(live, "tea\x00time", user_id="a/b\x00")
    assert post(live, "/nightly/digest/a%2Fb\ufffd")["userId"] == "a/b\ufffd"
    assert recall(live, "tea\x00", user_id="a/b\x00")["memories"][0]["id"] == said
    assert recall(live, "tea")["memories"] == []


def test_feedback_becomes_a_playbook_that_changes_recall_until_it_is_rolled_back(live):
    said = {word: say(live, word) for word in made_up_words(20)}
    words = list(said)
    for n in range(0, 16, 2):
        asked = recall(live, words[n])
        live.send("recall-feedback", recall_id=asked["recall_id"], used=[said[words[n + 1]]])
    assert post(live, "/nightly/evolve-playbook/ada")["newVersion"] == 1

    reply = recall(live, words[18], k=2)
    assert set(reply) == {"recall_id", "memories", "bullets", "playbook_version"}
    assert said[words[19]] in [memory["id"] for memory in reply["memories"]]
    assert "ctx-00001" in live.command("playbook", "show", "ada").stdout
    assert {c["op"] for c in live.http.get(f"{PLAYBOOK}/diff").json()["changes"]} == {"ADD"}
    (version,) = live.http.get(f"{PLAYBOOK}/versions").json()["items"]
    assert version["evidence"]["score_after"] > version["evidence"]["score_before"]

    assert post(live, f"{PLAYBOOK}/rollback", {"version": 0})["metadata"]["version"] == 2
    assert [memory["text"] for memory in recall(live, words[18])["memories"]] == [words[18]]
    assert live.http.get(f"{PLAYBOOK}?version=1").json()["sections"]["context_engineering_rules"]
    assert live.http.get(f"{PLAYBOOK}?version=3").status_code == 404

    added = post(live, f"{PLAYBOOK}/proposals", {"proposals": [{"text": "Be brief"}]})
    assert added["operations"]["added"] >= 1
    assert live.http.delete(f"{PLAYBOOK}/bullets/ctx-00001").status_code == 404
