"""Recall's stored index and vectors, on the full stack and on a file."""

import asyncio

import httpx
import orjson

from habitus.engine.simulator import Simulator
from habitus.memory.recall.queries import profile_of
from habitus.service.nightly.users import Offline, User
from habitus.service.nightly.vectors import embed_new
from tests.support import history
from tests.support.deployment import eventually, run
from tests.support.embedded import FileDeployment
from tests.support.maintenance import habitus, lose_the_database, publish, stop, until_reported
from tests.support.mixture import rows_of

TURNS = list(history.turns(400))


def simulated(embedded):
    simulator = Simulator()
    assert not any(map(simulator.send, TURNS))
    if embedded:
        run(embed(Offline(simulator)))
    return {address: orjson.loads(body) for address, body in history.rows_in(simulator)}


async def embed(access):
    await embed_new(User(access, "ada"), "words", asyncio.to_thread, history.START)


def test_a_flood_and_its_vectors_are_stored_replayed_restored_and_erased(deployment, monkeypatch):
    model = history.WordVectors()
    monkeypatch.setattr("habitus.service.nightly.embeddings.load", lambda _: model)
    worker = deployment.start_worker()
    assert publish(deployment, TURNS) == []
    deployment.connected(embed)
    expected = simulated(embedded=True)
    assert rows_of(deployment) == expected
    habitus(deployment, "replay", "--verify")

    until_reported(deployment)
    stop(worker)
    habitus(deployment, "backup", backup := deployment.folder / "index.backup")
    lose_the_database(deployment)
    habitus(deployment, "restore", backup)
    assert rows_of(deployment) == expected

    deployment.start_worker()
    publish(deployment, [{"id": "x", "type": "user-erased", "user_id": "ada"}])
    assert not [address for address in rows_of(deployment) if "ada" in address]


def test_a_server_indexes_a_files_earlier_history_and_the_next_answers_alike(tmp_path):
    def answer(server):
        asked = {"user_id": "ada", "query": TURNS[7]["text"]}
        return httpx.post(f"{server.url}/v1/recall", json=asked, timeout=60).json()["memories"]

    with FileDeployment(tmp_path) as file:
        file.apply(TURNS)
        kept = "'conversation_memory', 'conversation_place', 'conversation_profile'"
        file.sql(f"DELETE FROM state WHERE kind NOT IN ({kept})")
        file.sql("UPDATE state SET body = json_remove(body, '$.indexed')")
        server = file.start_api()
        eventually(lambda: file.read(lambda reader: profile_of(reader, "ada")).indexed == 400)
        assert rows_of(file) == simulated(embedded=False)
        before = answer(server)
        server.kill()
        assert before[0]["id"] == "m7" and answer(file.start_api()) == before
