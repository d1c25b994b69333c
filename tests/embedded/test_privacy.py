"""Where an event's values rest in a file and for how long, and what an erasure leaves of it."""

import base64
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import orjson
import pytest

from habitus.client import Habitus, Stopped
from habitus.drivers.embedded import retention, writer
from habitus.engine.publishing import Outgoing
from habitus.memory.rules.queries import list_questions
from habitus.schemas.errors import Unavailable
from habitus.schemas.times import DAY, HOUR
from habitus.storage.sqlite.file import SqliteFile
from tests.integration.test_rules_privacy import CANARY, MARKER, send_private_values_everywhere
from tests.support.deployment import Live, eventually
from tests.support.embedded import FileDeployment, Written
from tests.support.keys import make_key
from tests.support.marked import MARK, PERSON, POLICY, live_a_life, work_with_colleagues
from tests.support.mixture import rows_of

MINUTE = HOUR // 60


def keep_up(story):
    while story.writer.keep_up():
        pass


def wait_until_gone(deployment, text):
    """Each opening of the file does its upkeep, which a server's read may put off for a moment."""

    def is_gone():
        deployment.connected(lambda session: session.backend.states())
        return text.encode() not in deployment.stored_bytes()

    eventually(is_gone, 10)


def tables_with(deployment, text):
    names = [
        name for (name,) in deployment.sql("SELECT name FROM sqlite_master WHERE type='table'")
    ]
    return {name for name in names if text in str(deployment.sql(f"SELECT * FROM {name}"))}


def test_an_events_values_rest_in_the_log_alone_and_then_nowhere(live, clock):
    deployment = live.deployment
    assert CANARY in repr(send_private_values_everywhere(live))
    assert tables_with(deployment, MARKER) == {"log"}
    assert MARKER not in deployment.processes[0].log.read_text()

    clock.now += 7 * DAY - MINUTE
    assert deployment.outputs("events") and MARKER.encode() in deployment.stored_bytes()
    clock.now += 2 * MINUTE
    assert deployment.outputs("events") == []
    wait_until_gone(deployment, MARKER)
    assert CANARY.encode() in deployment.stored_bytes()


def test_each_value_goes_when_its_own_time_is_over(deployment, open_story, clock):
    story, dice = open_story(retention_days=2), random.Random(1)
    for hour in range(120):
        clock.now += HOUR
        story.started("a", data={"note": f"<{hour}>{'x' * dice.choice([9, 300, 5000])}"})
        if hour % 7 == 0:
            keep_up(story)
            held = {int(n) for n in re.findall(rb"<(\d+)>xxxx", deployment.stored_bytes())}
            assert min(held) == max(0, hour - 48)


def test_a_process_that_is_given_no_retention_keeps_to_the_files(deployment, open_story, clock):
    story = open_story(retention_days=30)
    story.started("a", data={"note": MARKER})
    keep_up(story)
    clock.now += 29 * DAY
    keep_up(open_story())
    assert tables_with(deployment, MARKER) == {"log"}
    clock.now += 2 * DAY
    keep_up(open_story())
    assert tables_with(deployment, MARKER) == set()


def test_a_backlog_is_trimmed_in_turns_and_even_by_a_short_program(
    deployment, open_story, clock, monkeypatch
):
    monkeypatch.setattr(retention, "_TRIMMED_AT_ONCE", 2)
    story = open_story()
    for _ in range(60):
        clock.now += 1
        story.started("a", data={"note": MARKER})
    clock.now += 8 * DAY
    assert story.writer.keep_up() and deployment.sql("SELECT count(*) FROM log") == [(116,)]
    with Habitus("ada", database=deployment.path) as habitus:
        habitus.publish({"type": "shadow-mode-set", "enabled": False})
    assert MARKER.encode() not in deployment.stored_bytes()
    assert deployment.sql("SELECT count(*) FROM seen") == [(1,)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with FileDeployment(tmp_path_factory.mktemp("erasure"), **POLICY, page_size=9) as deployment:
        deployment.start_api()
        yield deployment


def by_route(live, key, command):
    path = f"/v1/users/{quote(PERSON, safe='')}"
    assert live.http.delete(path, headers={"Authorization": f"Bearer {key}"}).is_success


def by_command(live, key, command):
    command(live.deployment, "erase", PERSON, "--yes", f"--tenant={live.tenant}")


def by_event(live, key, command):
    with Habitus(PERSON, database=live.deployment.path, tenant=live.tenant) as habitus:
        habitus.publish({"type": "user-erased"})


@pytest.mark.parametrize("erase", [by_route, by_command, by_event])
def test_an_erasure_leaves_nothing_in_the_bytes_while_others_have_the_file_open(
    server, command, clock, monkeypatch, erase
):
    monkeypatch.setenv("HABITUS_CLOCK_ENABLED", "false")
    file = SqliteFile(server.path)
    story = Written(writer.Writer(file, server.settings))
    story.tenant = tenant = erase.__name__
    waiting = live_a_life(story)
    work_with_colleagues(story, long_run=12)
    story.send("step-started", user_id=PERSON, refusable=True)
    key = make_key(server, tenant, "user", PERSON, name=MARK)
    server.sql("INSERT INTO nightly_queue VALUES (?, ?, 1, 0, 0)", tenant, PERSON)
    change = {"type": "rule-deleted", "user_id": PERSON, "rule_id": "loud"}
    server.connected(lambda session: session.write(change), tenant)
    assert tables_with(server, MARK) >= {"state", "log", "api_keys", "audit", "nightly_queue"}

    def of_others():
        rows = rows_of(server).items()
        logged = server.sql("SELECT * FROM log WHERE key IN (X'6379', X'6469') ORDER BY position")
        return {at: row for at, row in rows if at[2] in ("cy", "di", "ed")}, logged

    before = of_others()
    with Live(server, tenant) as live:
        erase(live, key, command)

    (stop,) = [orjson.loads(v) for (v,) in server.sql("SELECT value FROM log WHERE expires_at")]
    assert (stop["event_id"], stop["verdict"]) == (waiting.id, "stop")
    ((stop_bytes,),) = server.sql("SELECT key || value FROM log WHERE expires_at")
    assert server.stored_bytes().count(MARK.encode()) <= stop_bytes.count(MARK) + 1  # its index
    assert of_others()[0] == before[0] != {}
    assert set(of_others()[1]) >= {row for row in before[1] if MARK not in str(row)} != set()

    theirs = [event for event in story.events if event.get("user_id") == PERSON][:-1]
    assert all(outcome.repeat for outcome in server.apply(theirs))
    clock.now += 11 * MINUTE
    wait_until_gone(server, MARK)
    file.close()


def test_no_copy_that_a_row_left_behind_outlasts_an_erasure(deployment, open_story):
    """Rows move between pages as their neighbours come and go."""
    story, dice = open_story(), random.Random(1)
    users = [f"{MARK}{number:02}" for number in range(30)]
    steps = [
        {"id": str(n), "type": "step-started", "user_id": dice.choice(users), "uow_id": f"u{n}"}
        | {"step": {"id": f"s{dice.randrange(9)}"}}
        for n in range(1200)
    ]
    story.writer.apply([Outgoing.of(orjson.dumps(step)) for step in steps])
    for user in users[:20]:
        story.send("user-erased", user_id=user)
        assert user.encode() not in deployment.stored_bytes()


def test_a_name_is_found_however_an_event_spelt_it(deployment, open_story):
    story, step = open_story(), {"type": "step-started", "uow_id": "u", "step": {"id": "a"}}
    own = {**step, "user_id": PERSON, "data": MARKER}
    cloud = {"specversion": "1.0", "id": "cloud", "type": "step-started"}
    raws = [
        json.dumps({**own, "id": "escaped"}),
        json.dumps({**own, "id": "cut"})[:-1],
        json.dumps({**own, "id": "helping", "user_id": "bo", "actor_id": PERSON}),
        json.dumps({**cloud, "data_base64": base64.b64encode(orjson.dumps(own)).decode()}),
    ]
    story.writer.apply([Outgoing.of(raw.encode()) for raw in raws])
    story.send("user-erased", user_id=PERSON)
    assert deployment.outputs("events", "dead-letters") == []
    assert not re.search(f"{MARK}|{MARKER}".encode(), deployment.stored_bytes())


def test_what_an_erasure_could_not_overwrite_the_next_process_does(
    deployment, open_story, monkeypatch
):
    def no_room(file):
        raise Unavailable("the disk is full")

    story = open_story()
    story.started("a", user_id=MARK)
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="not yet overwritten"):
        patch.setattr(SqliteFile, "vacuum", no_room)
        story.send("user-erased", user_id=MARK)
    assert tables_with(deployment, MARK) == set() and MARK.encode() in deployment.stored_bytes()
    keep_up(open_story())
    assert MARK.encode() not in deployment.stored_bytes()
    assert deployment.sql("SELECT erasures, vacuumed FROM installation") == [(1, 1)]


def test_a_namesake_in_another_tenant_or_among_the_roles_loses_nothing(deployment, open_story):
    story = open_story()
    story.started("a", user_id="ada", tenant="other")
    story.end("u", user_id="bo", role_id="ada", insights=[{"key": "tax", "value": "Y"}])
    story.send("memory-quarantined", user_id="bo", role_id="ada", key="tax")
    before = deployment.sql("SELECT * FROM log")
    story.send("user-erased", user_id="ada")
    assert deployment.sql("SELECT * FROM log") == before


def test_a_waiting_step_hears_stop_and_an_old_event_is_not_applied(deployment, command):
    with Habitus("ada", database=deployment.path) as habitus, ThreadPoolExecutor() as pool:
        waiting = pool.submit(habitus.step("bank", "pay", approval=True)(pytest.fail))
        eventually(lambda: deployment.read(lambda reader: list_questions(reader, "ada")))
        assert "Stopped 1 waiting step" in command(deployment, "erase", "ada", "--yes").out
        with pytest.raises(Stopped):
            waiting.result(30)
        old = {"type": "step-started", "uow_id": "u", "step": {"id": "a"}}
        earlier = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
        assert habitus.decide({**old, "time": earlier}) is None and habitus.decide(old)
