"""Replay: verifying, copies and switching. The tests go on from each other, as one history does."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import orjson
import pytest
from confluent_kafka import Producer

from habitus.schemas.ids import fingerprint
from habitus.schemas.partitions import partition_of
from tests.support.deployment import Deployment, eventually
from tests.support.maintenance import (
    decide,
    drop_records,
    ends,
    habitus,
    names,
    publish,
    refusing,
    renamed,
    sent,
    settled,
    state_of,
    stop,
)
from tests.support.shared_ids import outcome, sharing_ids, simulated, spans_of
from tests.support.story import Events
from tests.support.workload import workload

TICKING = {"HABITUS_CLOCK_ENABLED": "true", "HABITUS_TICK_SECONDS": "0.2"}
ADAS_RULE = "kind = 'rule' AND owner = 'ada'"


def survey(event_id):
    return Events().started("survey").event | {"id": event_id, "uow_id": event_id}


def publish_awkwardly(deployment):
    """On the wrong partition, twice, between transaction markers, and with what is no event."""
    producer = Producer(
        {"bootstrap.servers": deployment.settings.kafka, "transactional.id": deployment.name}
    )
    topic, own = deployment.topic("step-started"), partition_of("ada", 3)
    producer.init_transactions()
    for event_id, ending in [
        ("aborted", producer.abort_transaction),
        ("kept", producer.commit_transaction),
    ]:
        producer.begin_transaction()
        for value in (orjson.dumps(survey(event_id)), b"{", None):
            for partition in (own, (own + 1) % 3):
                producer.produce(topic, value, key="ada", partition=partition)
        producer.flush()
        ending()


@pytest.fixture(scope="module")
def site(services, tmp_path_factory):
    """A mixed history under two policies, of which the first had the clock on."""
    with Deployment(services, tmp_path_factory.mktemp("replay")) as deployment:
        brief = {"HABITUS_QUESTION_DAYS": str(0.3 / 86400), "HABITUS_BATCH_RECORDS": "7"}
        first = deployment.start_worker(**TICKING, **brief)
        story = Events()
        story.rule("no-surveys", "conditional_skip", {"step_pattern": "survey"}, "skip")
        story.work("erin", "read", "pay")
        unanswered = story.empty(user_id="cy")
        story.send("decision-made", request_id="nothing", choice="stop")
        publish(deployment, story.events + renamed(workload(45), "a"))
        eventually(
            lambda: any(
                (command["event_id"], command["verdict"]) == (unanswered.id, "stop")
                for command in deployment.outputs("rule-commands")
            )
        )
        stop(first)
        publish_awkwardly(deployment)
        deployment.start_worker(wait=False, HABITUS_PROMOTION_ACTORS="2", HABITUS_DECAY_DAYS="5")
        deployment.start_api()
        publish(deployment, renamed(workload(45, seed=2), "b") + story.events)
        yield deployment


def test_a_mixed_history_verifies_and_nothing_is_sent(site):
    before = settled(site), ends(site)
    assert site.sql("SELECT count(DISTINCT policy) FROM merges") == [(2,)]
    assert {o["reason"] for o in site.outputs("dead-letters")} == {"malformed", "unknown_request"}

    done = site.command("replay", "--verify", "--json")
    found = orjson.loads(done.stdout)
    assert (found["differences"], found["checked"], found["exact"]) == ([], True, True)
    assert found["rows"] == len(state_of(site)) > 200 and found["records"] > 500
    assert "Replaying" in done.stderr
    assert (sent(site), ends(site)) == before


def test_it_verifies_while_the_workers_commit(site):
    batches = "SELECT sum(batch) FROM lanes"

    def keep_busy():
        for event in renamed(workload(200, seed=3), "c"):
            if finished:
                break
            client.post("/v1/events", json=event).raise_for_status()

    finished = False
    with httpx.Client(base_url=site.api_url) as client, ThreadPoolExecutor(1) as pool:
        busy, before = pool.submit(keep_busy), site.sql(batches)
        try:
            eventually(lambda: site.sql(batches) != before)
            assert habitus(site, "replay").stdout.startswith("No difference in")
        finally:
            finished = True
        busy.result()
    settled(site)


def test_events_that_share_an_id_end_as_in_the_simulator_and_replay_as_they_went(site):
    events = sharing_ids(random.Random(1), 12)
    outputs = publish(site, events)
    assert outcome(outputs, [row[1:3] for row in state_of(site)]) == simulated(events)
    settled(site)
    assert habitus(site, "replay", "--into", "shared", "--json").json["exact"]
    assert habitus(site, "replay", "--switch", "shared", "--json").json["changed_rows"] == 0
    habitus(site, "replay", "--drop", "former-1")
    site.sql("DELETE FROM audit")
    habitus(site, "replay")


def test_fingerprints_that_are_wrong_and_what_they_led_to_are_named(site):
    def identity(event_id):
        return fingerprint("default", "ada", event_id)

    publish(site, [survey(name) for name in ("lost", "altered", "doubled")])
    settled(site)
    habitus(site, "backup", sound := site.folder / "sound.backup")
    lane, wrong = f"user/{partition_of('ada', 3)}", "UPDATE seen SET at = at + 1"
    site.sql(
        "DELETE FROM seen WHERE fingerprint = ANY ($1)", [identity("lost"), identity("doubled")]
    )
    site.sql(f"{wrong} WHERE fingerprint = $1", identity("altered"))
    for name in ("extra", "unheard", "unheard-spans"):
        made_up = "INSERT INTO seen VALUES ($1, $2, 0, $3, 'nowhere')"
        site.sql(made_up, identity(name), time.time_ns() // 10**6, lane)
    spans = {"id": "unheard-spans", "user_id": "ada"} | spans_of("unheard")
    outputs = publish(site, [survey("doubled"), survey("unheard"), spans])
    assert [output["caused_by"] for output in outputs] == ["doubled"]
    settled(site)

    found = habitus(site, "replay", "--snapshot", sound, "--json", status=1).json["differences"]
    assert {d["key"]: (d["fault"], *d["fields"]) for d in found if d["kind"] == "seen"} == {
        identity("lost").hex(): ("missing",),
        identity("altered").hex(): ("differs", "at"),
        identity("extra").hex(): ("extra",),
        identity("doubled").hex(): ("twice",),
        identity("unheard").hex(): ("differs", "at", "offset", "topic"),
        identity("unheard-spans").hex(): ("dropped",),
    }
    assert ("missing", "uow", "unheard") in {(d["fault"], d["kind"], d["key"]) for d in found}
    habitus(site, "replay", "--into", "whole", "--snapshot", sound)
    habitus(site, "replay", "--switch", "whole")
    habitus(site, "replay", "--drop", "former-1")
    site.sql("DELETE FROM audit")
    assert site.sql("SELECT FROM seen WHERE fingerprint = $1", identity("lost"))
    habitus(site, "backup", later := site.folder / "later.backup")
    site.start = "--snapshot", later


def test_a_record_that_postgres_refused_and_an_id_that_was_forgotten_replay_as_they_went(site):
    with refusing(site, "poison"):
        outputs = publish(site, [survey("before"), survey("poison"), survey("after")])
    assert [o["caused_by"] for o in outputs if o["type"] == "dead-letter"] == ["poison"]

    publish(site, [survey("reborn")])
    habitus(site, "replay", *site.start)
    (newest,) = site.sql("SELECT * FROM seen WHERE topic LIKE '%started' ORDER BY at DESC LIMIT 1")
    site.sql("UPDATE seen SET at = 1 WHERE fingerprint = $1", newest[0])  # long ago
    habitus(site, "backup", snapshot := site.folder / "seen.backup")
    assert not publish(site, [survey("reborn") | {"uow_id": "too-soon"}])
    site.sql("DELETE FROM seen WHERE fingerprint = $1", newest[0])
    assert publish(site, [survey("reborn") | {"uow_id": "another"}])
    habitus(site, "replay", "--snapshot", snapshot)
    site.snapshot = snapshot


def test_rows_changed_by_hand_are_named_and_a_switch_mends_them_under_running_workers(site):
    start = "--snapshot", site.snapshot
    assert decide(site, survey("s1")) == "skip"
    settled(site)
    sound = state_of(site)
    site.sql(f"DELETE FROM state WHERE {ADAS_RULE}")
    site.sql(
        "UPDATE state SET body = (body::jsonb || '{\"successes\": 99}')::json "
        "WHERE kind = 'entry' AND grp = 'erin'"
    )
    site.sql("UPDATE state SET due = 7 WHERE kind = 'uow' AND key = 'after'")
    site.sql("INSERT INTO state VALUES ('t', 'spared', 'zed', '', 'k', 'user/0', NULL, '{}')")
    spoilt = state_of(site)

    found = habitus(site, "replay", *start, "--json", status=1).json["differences"]
    assert [(d["fault"], d["kind"], d["owner"], d["fields"]) for d in found] == [
        ("differs", "entry", "buyer", ["successes"]),
        ("missing", "rule", "ada", []),
        ("differs", "uow", "ada", ["due"]),
        ("extra", "spared", "zed", []),
    ]
    assert (
        'missing rule tenant="default" owner="ada"'
        in habitus(site, "replay", *start, status=1).stdout
    )

    before = settled(site)
    assert habitus(site, "replay", "--into", "mended", *start, "--json").json["exact"]
    assert "--drop mended" in habitus(site, "replay", "--into", "mended", status=2).stderr
    assert state_of(site) == spoilt
    switched = habitus(site, "replay", "--switch", "mended", "--json").json
    assert (switched["changed_rows"], switched["reasons"]) == (4, [])
    assert state_of(site) == sound and sent(site) == before

    # Redis, the server and the worker all hold the rule, and must lose it and find it again.
    assert decide(site, survey("s2")) == "skip"
    habitus(site, "replay", "--switch", switched["former"])
    assert decide(site, survey("s3")) == "proceed"
    assert publish(site, [survey("s4")])[0]["verdict"] == "proceed"
    (former,) = habitus(site, "replay", "--list", "--json").json
    assert site.sql("SELECT FROM behavior_rules WHERE user_id = 'ada'") == []
    habitus(site, "replay", "--switch", former["name"])
    assert decide(site, survey("s5")) == "skip"
    assert publish(site, [survey("s6")])[0]["verdict"] == "skip"
    habitus(site, "replay", *start)

    (former,) = habitus(site, "replay", "--list", "--json").json
    habitus(site, "replay", "--drop", former["name"])
    assert habitus(site, "replay", "--list").stdout == "No copies.\n"
    trail = site.sql("SELECT action, outcome FROM audit WHERE action ^@ 'replay' ORDER BY id")
    assert trail == [("replay-switched", "applied")] * 3 + [("replay-dropped", "applied")]


def test_another_hash_key_or_release_is_said(site):
    start = "--snapshot", site.snapshot
    refused = habitus(site, "replay", *start, "--json", status=2, HABITUS_HASH_KEY="another")
    assert refused.json["checked"] is False and "HABITUS_HASH_KEY" in refused.stderr

    building = "replay", "--into", "other", "--accept-loss"
    assert "last used" in habitus(site, *building, status=2, HABITUS_HASH_KEY="another").stderr

    kept = site.sql("SELECT digest, policy FROM policies")
    site.sql('UPDATE policies SET policy = policy || \'{"release": "0.0.1"}\'')
    found = habitus(site, "replay", *start, "--json").json
    for digest, policy in kept:
        site.sql("UPDATE policies SET policy = $2 WHERE digest = $1", digest, policy)
    assert not found["exact"] and "release 0.0.1" in found["reasons"][0]


def test_past_the_retention_it_starts_from_a_backup_or_a_time_and_the_erased_stay_erased(site):
    habitus(site, "replay", "--into", "older", "--snapshot", site.snapshot)
    assert names(site, "erin")
    erasure = {"id": "x", "type": "user-erased", "user_id": "erin"}
    publish(site, [erasure])
    habitus(site, "replay", "--snapshot", site.snapshot)

    settled(site)
    habitus(site, "backup", recent := site.folder / "recent.backup")
    drop_records(site)
    since = time.time_ns() // 1_000_000
    publish(site, renamed(workload(6, seed=4), "d"))
    refused = habitus(site, "replay", "--verify", status=2)
    assert refused.stdout == "" and "Kafka no longer has" in refused.stderr
    assert "--accept-loss" in habitus(site, "replay", "--into", "all", status=2).stderr
    assert habitus(site, "replay", "--snapshot", recent).stdout.startswith("No difference")

    late = habitus(site, "replay", "--into", "late", "--since", since, "--json").json
    assert not late["exact"] and "leave out the records before" in late["gaps"][0]
    runs = site.sql(f"SELECT key FROM {late['schema']}.state WHERE kind = 'uow'")
    assert runs and all(key.startswith("d") for (key,) in runs)
    assert site.sql(f"SELECT FROM {late['schema']}.state WHERE kind = 'erasure'")

    for name in ("late", "older"):
        assert "--accept-loss" in habitus(site, "replay", "--switch", name, status=2).stderr
    habitus(site, "replay", "--switch", "older", "--accept-loss")
    assert names(site, "ada") and not names(site, "erin")
    checked = habitus(site, "replay", "--snapshot", recent, status=1)
    assert "switched to older, which was not exact" in checked.stdout

    site.sql("DELETE FROM merges")
    assert "forgotten" in habitus(site, "replay", "--snapshot", recent, status=2).stderr
