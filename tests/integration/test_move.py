"""`habitus move`, to real Kafka, Postgres and Redis."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from itertools import count
from unittest.mock import patch

import httpx
import orjson
import pytest

from habitus.schemas.errors import Misconfigured, Unavailable
from habitus.service.webhook_kept import Delivery, keep
from habitus.storage.postgres.connection import Pinned
from tests.integration.test_repartition import misplaced, teaching
from tests.support.deployment import as_lines
from tests.support.embedded import FileDeployment
from tests.support.file_commands import File, busy_day
from tests.support.maintenance import habitus, lose_the_database, publish, renamed, state_of
from tests.support.story import Events
from tests.support.workload import by_id, parse_lines

DAY = busy_day(520)
KEY = "k" * 40
NOTIFICATION = {"id": "n", "type": "notification", "tenant": "default", "user_id": "ada"}


def question():
    story = Events()
    story.empty("attic", user_id="quentin", uow_id="waits", id="asks", time=DAY[400]["time"])
    return story.events[0]


def owned(rows):
    """Those that are one row however many lanes there are, less their lanes."""
    return sorted((r[:5] + r[6:] for r in rows if r[2] != r[5]), key=repr)


@pytest.fixture
def file(tmp_path):
    with File(tmp_path / "habitus.db") as own:
        yield own


def test_a_running_stack_goes_on_exactly_as_the_file_would_have(deployment, file):
    story = Events()
    story.work("zenobia", "read", "pay")
    file.send(*renamed(story.events, "z"), *teaching(), *DAY[:400])
    file.run("erase", "zenobia", "--yes")
    first = file.send(question())[0]
    secret = file.run("keys", "create", "--scope", "admin", "--json").json["key"]
    file.run("keys", "create", "--scope", "user", "--user", "ada", "--actor", "bot")
    file.run("keys", "create", "--scope", "engine", "--relays-answers")
    file.run("limits", "set", "--rate", "500")
    file.sql("INSERT INTO nightly_schedule VALUES (1, 86400000)")
    file.sql("INSERT INTO nightly_queue VALUES ('default', 'ada', 86400000, 1, 0)")
    kept = Delivery.of(orjson.dumps(NOTIFICATION), 5)._replace(attempts=3, status="400", tried_at=9)
    FileDeployment(file.folder).connected(lambda session: keep(session.backend.store, kept, 5))
    file.run("backup", backup := file.folder / "habitus.backup")
    kinds = {row[1] for row in file.state()}
    assert kinds >= {"rule", "role_rule", "teacher", "waiter", "entry", "erasure", "uow"}, kinds

    deployment.start_worker()
    deployment.start_api()
    publish(deployment, [{"id": "bad", "type": "no-such-type"}])  # a batch, under the stack's key
    done = habitus(deployment, "move", file.path, "--json", HABITUS_DATABASE=str(file.path)).json

    assert (done["partitions"], done["tables"]["state"]) == (3, len(file.state()))
    assert owned(state_of(deployment)) == owned(file.state()) and not misplaced(deployment, 3)
    for command in (["keys", "list"], ["limits", "list"], ["deliveries"]):
        assert habitus(deployment, *command, "--json").json == file.run(*command, "--json").json
    trail = (
        "SELECT tenant, actor, action, user_id, target, outcome, decided_by FROM audit ORDER BY id"
    )
    assert deployment.sql(trail)[1:-1] == file.sql(trail)  # between the stack's own two
    assert deployment.sql("SELECT night FROM nightly_schedule") == [(86400000,)]
    assert deployment.sql("SELECT user_id, attempts FROM nightly_queue") == [("ada", 1)]
    waiting = "SELECT people FROM kept_deliveries JOIN delivery_lines USING (line)"
    assert deployment.sql(waiting) == [(["ada"],)]
    with pytest.raises(Misconfigured, match="was moved"):
        file.send(DAY[400])
    assert "moved" in file.run("restore", backup, "--replace", status=2).stderr
    assert "moved here from a file" in habitus(deployment, "replay", status=2).stderr
    assert "no longer holds" in habitus(deployment, "explain", "asks", status=2).stderr
    habitus(deployment, "backup", after := file.folder / "after.backup")

    with File(file.folder / "twin.db") as twin:
        twin.run("restore", backup)
        headers = {"Authorization": f"Bearer {secret}"}
        with httpx.Client(base_url=deployment.api_url, headers=headers, timeout=40) as http:
            assert http.post("/v1/decide", json=question()).json() == first
            assert first["verdict"] == "ask"
            (listed,) = http.get("/v1/users/quentin/decisions").json()["items"]
            wanted = {"uow_id": "waits", "event_id": "asks", "wait": 30}
            with ThreadPoolExecutor(1) as pool:
                waiting = pool.submit(http.get, "/v1/users/quentin/commands", params=wanted)
                path = f"/v1/users/quentin/decisions/{listed['request_id']}"
                http.post(path, json={"choice": "stop"}).raise_for_status()
                assert waiting.result().json()["verdict"] == "stop"
            newcomer = Events().empty(user_id="newcomer", role_id="clerk", time=None, id="n").event
            assert http.post("/v1/decide", json=newcomer).json()["verdict"] == "proceed"
            twin.send(newcomer)

        later = [*DAY[390:], renamed(story.events, "again")[0]]  # repeats first
        expected = twin.send(*later)
    (events := file.folder / "later.jsonl").write_bytes(as_lines(later))
    outputs = parse_lines(habitus(deployment, "publish", events, "--wait", "--lockstep").stdout)
    assert comparable(outputs) == comparable(expected)
    assert "was erased" in outputs[-1]["detail"]  # so the worker has the file's hash key
    assert habitus(deployment, "replay", "--snapshot", after, "--json").json["exact"]


def comparable(outputs):
    """A dead letter says where its event was, and when it came."""
    refusals = [(o["reason"], o["detail"]) for o in outputs if o["type"] == "dead-letter"]
    return by_id(o for o in outputs if o["type"] != "dead-letter"), refusals


def test_a_move_that_is_refused_or_cut_short_loses_nothing(deployment, file):
    def move(**options):
        return habitus(deployment, "move", "--database", file.path, **options)

    lose_the_database(deployment)
    file.send(*DAY[:50])
    assert "HABITUS_HASH_KEY" in move(status=2, HABITUS_HASH_KEY=KEY).stderr

    with patch("habitus.drivers.embedded.move.leave_mark", side_effect=Unavailable("away")):
        move(status=1)
    assert not state_of(deployment)
    first = file.send(question())[0]

    deployment.sql("""INSERT INTO policies VALUES ('a', '{"hash_key_id": "another"}')""")
    assert "workers have another" in move(status=2).stderr
    deployment.sql("DELETE FROM policies")

    with failing_to_commit():
        move(status=1)
    assert not state_of(deployment) and file.sql("SELECT moved_at FROM installation") != [(None,)]
    with patch("habitus.drivers.embedded.move.FRESH_SECONDS", 0):
        with patch("habitus.drivers.embedded.move.Outbox.recover", side_effect=Unavailable("away")):
            assert "running this again" in move(status=1).stderr
        assert "Nothing is left to do" in move().stdout
    assert owned(state_of(deployment)) == owned(file.state())
    assert first in deployment.outputs("rule-commands")

    with File(file.folder / "other.db") as other:
        other.send(*DAY[:10])
        before = state_of(deployment)
        assert "already holds state" in habitus(deployment, "move", other.path, status=2).stderr
        assert state_of(deployment) == before and other.send(*DAY[10:50])


def test_a_program_that_writes_throughout_loses_no_event_and_no_webhook(deployment, file):
    def write_until_refused():
        with pytest.raises(Misconfigured, match="was moved"):
            for number in count():
                file.send(DAY[0] | {"id": f"n{number}", "user_id": f"user{number}"})
                time.sleep(0.002)

    file.send(question())
    file.sql("UPDATE webhook SET holder = 'one', position = (SELECT max(position) FROM log)")
    asked = file.send(question() | {"user_id": "undelivered"})
    with ThreadPoolExecutor(1) as pool, patch("habitus.drivers.embedded.move.FRESH_SECONDS", 0):
        writing = pool.submit(write_until_refused)
        try:
            habitus(deployment, "move", file.path)
        finally:
            file.sql("UPDATE installation SET moved_at = 1 WHERE moved_at IS NULL")
        writing.result()
    assert owned(state_of(deployment)) == owned(file.state())
    requests = [output for output in asked if output["type"] == "decision-request"]
    assert requests and deployment.outputs("decision-requests") == requests


def failing_to_commit():
    transaction = Pinned.transaction

    @asynccontextmanager
    async def lost(self):
        async with transaction(self):
            yield
            raise Unavailable("away")

    return patch.object(Pinned, "transaction", lost)
