"""Backups, and restoring them over a database in use or in place of one that was lost."""

import stat
from contextlib import contextmanager

import pytest

from habitus.storage.postgres import migrate
from habitus.streams.admin import reported_offsets
from tests.support.deployment import Deployment, run
from tests.support.maintenance import (
    drop_records,
    ends,
    habitus,
    lose_the_database,
    names,
    publish,
    refusing,
    renamed,
    sent,
    settled,
    state_of,
    stop,
    until_reported,
)
from tests.support.rules import on_step, written
from tests.support.story import Events
from tests.support.workload import by_id, workload

OFFSETS = (
    "SELECT lane, key, value::int FROM lanes, jsonb_each(offsets) WHERE value <> '0' ORDER BY 1, 2"
)
KEYS = "SELECT name FROM api_keys WHERE revoked_at IS NULL ORDER BY 1"


@pytest.fixture(scope="module")
def site(services, tmp_path_factory):
    """`backup` was taken midway, while the worker ran. Then erin shared a rule and was erased."""
    with Deployment(services, tmp_path_factory.mktemp("backup")) as site:
        site.worker = site.start_worker(HABITUS_BATCH_RECORDS="5", HABITUS_DECAY_DAYS="5")
        habitus(site, "keys", "create", "--scope", "admin", "--name", "old")
        story = Events()
        story.work("erin", "read", "tab\tand \\. é")
        publish(site, story.events)
        events = renamed(workload(60), "a")
        publish(site, events[:200], wait=False)
        site.backup = site.folder / "midway.backup"
        site.stamp = habitus(site, "backup", site.backup, "--json").json
        habitus(site, "keys", "create", "--scope", "admin", "--name", "new")
        rule = written("hers", "conditional_skip", on_step("none"), "stop") | {"scope": "tenant"}
        shares = {"id": "s", "type": "rule-saved", "user_id": "erin", "rule": rule}
        erased = {"id": "x", "type": "user-erased", "user_id": "erin"}
        publish(site, [*events[200:], shares, erased])
        until_reported(site)
        site.state, site.sent = state_of(site), sent(site)
        yield site


@contextmanager
def working(site):
    worker = site.start_worker(HABITUS_DECAY_DAYS="5")
    try:
        yield
    finally:
        stop(worker)


def test_a_backup_is_private_and_stamped_and_holds_every_table(site):
    assert stat.S_IMODE(site.backup.stat().st_mode) == 0o600
    tables = site.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    assert {*site.stamp["tables"], "migrations"} == {name for (name,) in tables}
    assert site.stamp["settings"]["decay_days"] == 5
    assert any(lane["offsets"] for lane in site.stamp["lanes"].values())
    assert habitus(site, "replay", "--snapshot", site.backup).stdout.startswith("No difference")


def test_over_its_own_database_it_follows_the_recorded_order_and_keeps_keys(site):
    site.sql("DELETE FROM state WHERE kind IN ('entry', 'rule')")
    assert "--replace" in habitus(site, "restore", site.backup, status=2).stderr
    done = habitus(site, "restore", site.backup, "--replace", "--json").json
    assert (done["order"], done["reasons"]) == ("recorded", []) and done["records"] > 100
    assert state_of(site) == site.state and sent(site) == site.sent
    assert site.sql(KEYS) == [("new",), ("old",)]
    habitus(site, "replay", "--drop", done["former"])


def test_in_place_of_a_lost_database_it_catches_up_and_sends_nothing_again(site):
    site.sql("ALTER TABLE installation RENAME TO aside")
    assert "stop the workers" in habitus(site, "restore", site.backup, "--replace", status=2).stderr
    stop(site.worker)
    assert ends(site).items() - run(reported_offsets(site.settings)).items() == set()
    offsets = site.sql(OFFSETS)
    lose_the_database(site)

    wrong = habitus(site, "restore", site.backup, status=2, HABITUS_HASH_KEY="another")
    assert "HABITUS_HASH_KEY" in wrong.stderr
    assert site.sql("SELECT FROM pg_tables WHERE schemaname = 'public'") == []

    done = habitus(site, "restore", site.backup, "--json").json
    assert (done["order"], done["reasons"]) == ("merged anew", []) and done["records"] > 100
    assert site.sql(OFFSETS) == offsets
    assert set(state_of(site)) == set(site.state) and not names(site, "erin")
    assert site.sql("SELECT body ->> 'id' FROM state WHERE kind = 'rule' AND owner = ''") == [
        ("hers",)
    ]
    assert site.sql(KEYS) == [("old",)]

    with working(site):
        answers = publish(site, renamed(workload(3), "b"))
    assert site.sql("SELECT lane, sink, batch FROM outbox") == []
    assert sent(site) == sorted(site.sent + answers, key=lambda output: output["id"])
    assert habitus(site, "replay", "--json").json["exact"]


def test_told_to_resend_the_workers_give_the_same_answers_under_the_same_ids(site):
    state, before = state_of(site), sent(site)
    lose_the_database(site)
    habitus(site, "migrate")
    assert habitus(site, "restore", site.backup, "--resend", "--json").json["records"] == 0
    with working(site):
        settled(site)
        until_reported(site)
    assert state_of(site) == state
    assert len(sent(site)) > len(before) and by_id(sent(site)) == by_id(before)


def test_a_record_that_postgres_refuses_costs_a_restore_that_record_alone(site):
    runs = "SELECT key FROM state WHERE kind = 'uow'"
    before = set(site.sql(runs))
    lose_the_database(site)
    habitus(site, "migrate")
    with refusing(site, "bu0"):
        habitus(site, "restore", site.backup)
    assert before - set(site.sql(runs)) == {("bu0",)}


def test_with_the_records_since_gone_it_must_be_told_and_the_erased_stay_erased(site):
    habitus(site, "backup", later := site.folder / "later.backup")
    drop_records(site)
    assert (
        "Kafka no longer has" in habitus(site, "restore", site.backup, "--replace", status=2).stderr
    )
    done = habitus(site, "restore", site.backup, "--replace", "--accept-loss", "--json").json
    assert done["reasons"] and names(site, "user") and not names(site, "erin")
    habitus(site, "replay", "--drop", done["former"])

    lose_the_database(site)
    assert "--accept-loss" in habitus(site, "restore", site.backup, status=2).stderr
    assert "Erase again" in habitus(site, "restore", site.backup, "--accept-loss").stdout
    assert names(site, "erin")
    assert "with a loss" in habitus(site, "replay", "--snapshot", site.backup, status=2).stderr

    lose_the_database(site)
    habitus(site, "restore", site.backup, "--accept-loss", "--erasures-from", later)
    assert not names(site, "erin")


def test_a_backup_from_before_a_migration_is_migrated_as_it_is_restored(site, monkeypatch):
    habitus(site, "backup", file := site.folder / "earlier.backup")
    state, audit = state_of(site), site.sql("SELECT count(*) FROM audit")[0][0]
    later = "CREATE TABLE later (n bigint); INSERT INTO later SELECT count(*) FROM state"
    migrations = migrate.known_migrations() | {"9999_later": later}
    for module in ("migrate", "backup.loading"):
        monkeypatch.setattr(
            f"habitus.storage.postgres.{module}.known_migrations", lambda: dict(migrations)
        )
    assert "later" in migrate.known_tables()
    lose_the_database(site)
    habitus(site, "restore", file)
    assert state_of(site) == state and site.sql("SELECT n FROM later") == [(len(state),)]
    assert site.sql("SELECT count(*) FROM audit") == [(audit + 1,)]

    # The earlier release backs up all of the newer database, but cannot restore that.
    monkeypatch.undo()
    assert "later" in habitus(site, "backup", file, "--json").json["tables"]
    assert "newer habitus" in habitus(site, "restore", file, "--replace", status=2).stderr
